/** A sum for each user. All clients with no user share one, since nothing tells them apart. */
export class UserTotals {
  readonly #sums = new Map<string | undefined, number>();

  of(user: string | undefined): number {
    return this.#sums.get(user) ?? 0;
  }

  add(user: string | undefined, amount: number): void {
    const sum = this.of(user) + amount;
    if (sum > 0) this.#sums.set(user, sum);
    else this.#sums.delete(user);
  }
}
