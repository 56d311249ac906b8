/**
 * On HTTP/1.1 a browser has six connections to a host, for all of its tabs. Requests that stay open
 * would take them all, so each needs one of a few places.
 */
import { HTTP_PLACES } from "../../limits.ts";

type Locks = {
  request(name: string, options: object, use: (lock: unknown) => unknown): Promise<unknown>;
};

/** A page that is not secure has no locks, and so never a place. */
export async function takePlace(host: string): Promise<(() => void) | undefined> {
  const locks: Locks | undefined = Reflect.get(navigator, "locks");
  for (let place = 0; locks && place < HTTP_PLACES; place++) {
    const leave = await new Promise<(() => void) | undefined>((taken) =>
      locks.request(
        `holdfast ${place} ${host}`,
        { ifAvailable: true },
        (lock) => lock ? new Promise<void>(taken) : taken(undefined),
      ).catch(() => taken(undefined))
    );
    if (leave) return leave;
  }
}
