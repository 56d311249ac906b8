import type { Buffer } from "node:buffer";
import { HoldfastError } from "../../errors.ts";
import {
  LETTER_COST,
  PAGE_BYTES,
  VALKEY_LETTER_BYTES,
  VALKEY_MAIL_SHARE,
  VALKEY_STEP,
} from "../../server_limits.ts";
import type { MailLimits, MailLogs, MailUpdate, OverdueLetter } from "../logs/types.ts";
import { ValkeyLogs } from "./logs.ts";
import { AGAIN, DUE, type Due, EVICT, JOIN, LEASE, POST, READ, UPDATE } from "./mail_scripts.ts";
import { type Argument, finite, type Script } from "./script.ts";

/** Mailboxes in Valkey. `mail_scripts.ts` describes the keys. */
export class ValkeyMailboxes extends ValkeyLogs implements MailLogs {
  protected readonly kind = "m";
  protected readonly parts = ["log", "senders", "letters", "acknowledged", "members"];

  async post(
    ...[user, letters, limits]: Parameters<MailLogs["post"]>
  ): ReturnType<MailLogs["post"]> {
    const most = this.#limitsOf(limits);
    const results = await this.run<Buffer>(POST, user, [
      ...[user, this.sender, ++this.writes, ...most],
      ...letters.flatMap(({ bytes, ttlMs }) => [ttlMs, bytes]),
    ]);
    const noRoom = most[1] < finite(limits.maxTotalBytes) ? "store-full" : "all-full";
    const fates = { s: "stored", m: "mailbox-full", a: noRoom } as const;
    return Array.from(String(results), (result) => fates[result as keyof typeof fates]);
  }

  async join(user: string, member: string): Promise<void> {
    await this.run(JOIN, user, [user, member]);
  }

  async read(
    user: string,
    member: string,
    after: number,
    maxBytes: number,
  ): ReturnType<MailLogs["read"]> {
    const args = [user, member, after, finite(maxBytes)];
    const reply = await this.run<[Buffer, Buffer[][]] | null>(READ, user, args);
    if (!reply) return "not-a-member";
    const letters = reply[1].map(([number, bytes]) => (
      { number: Number(String(number)), bytes: new Uint8Array(bytes) }
    ));
    return { letters, through: Number(String(reply[0])) };
  }

  async update(
    user: string,
    { expired, cursors, left, acknowledged }: MailUpdate,
    limits: MailLimits,
  ): Promise<void> {
    const pairs = cursors.map(([member, cursor]) => [cursor, member]);
    const kinds: (Argument | Argument[])[][] = [[...expired], pairs, [...left], [...acknowledged]];
    const most = this.#limitsOf(limits);
    do {
      const steps: typeof kinds = [];
      for (const kind of kinds) steps.push(kind.splice(0, VALKEY_STEP - steps.flat().length));
      const args = [user, ...most, ...steps.map(({ length }) => length), ...steps.flat(2)];
      for (let name = await this.run<Buffer | null>(UPDATE, user, args); name;) {
        const [number, owner] = parseName(name);
        name = await this.run<Buffer | null>(EVICT, owner, [owner, ...most, number]);
      }
    } while (kinds.some(({ length }) => length > 0));
  }

  async takeOverdue(aheadMs: number): ReturnType<MailLogs["takeOverdue"]> {
    const keys = ["mail:all", "mail:due", "leases"].map((key) => this.route.prefix + key);
    const reply = await this.route.run<Due>(DUE, [], () => [...keys, this.sender, aheadMs], keys);
    const [lost, nextMs = Infinity, names = []] = reply;
    if (lost < 0) {
      throw new HoldfastError(
        "the store has lost its index of letters, so onUndelivered will miss those of users who stay away",
      );
    }
    const letters: OverdueLetter[] = [];
    let room = PAGE_BYTES;
    for (const name of names) {
      const [number, user] = parseName(name);
      const bytes = await this.run<Buffer | null>(LEASE, user, [user, number, aheadMs]);
      if (bytes) letters.push({ user, number: Number(number), bytes: new Uint8Array(bytes) });
      if ((room -= bytes?.length ?? 0) <= 0) break;
    }
    return { letters, nextMs, lost };
  }

  protected override async run<T>(script: Script, user: string, args: Argument[]): Promise<T> {
    const others = ["due", "all", "acknowledged"].map((key) => `${this.route.prefix}mail:${key}`);
    while (true) {
      const reply = await this.route.run<T>(script, this.keysOf(user), () => args, others);
      if (reply !== AGAIN) return reply;
    }
  }

  /**
   * For one mailbox and for all, and what each letter adds to the second beyond its cost. Where that
   * could matter, mail has to leave Valkey room for the sessions that would deliver it.
   */
  #limitsOf({ maxBytes, maxTotalBytes }: MailLimits): number[] {
    const room = Math.floor(VALKEY_MAIL_SHARE * this.route.maxBytes);
    const isTight = room < maxTotalBytes * (1 + VALKEY_LETTER_BYTES / LETTER_COST);
    return [maxBytes, Math.min(maxTotalBytes, room), isTight ? VALKEY_LETTER_BYTES : 0].map(finite);
  }
}

function parseName(name: Buffer): [number: string, user: string] {
  const [, number, user] = /^(\d+):(.*)$/s.exec(String(name))!;
  return [number, user];
}
