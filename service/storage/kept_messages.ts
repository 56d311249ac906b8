import { HoldfastError, type Unacknowledged, type UnacknowledgedMessage } from "../../errors.ts";
import { readDataHeader } from "../../codec/frame.ts";
import { PAGE_BYTES } from "../../limits.ts";
import { Unpacker } from "../../session/lanes/hand_back.ts";
import { costOf } from "../../session/lanes/lane.ts";
import type { StoredSender } from "./stored_sender.ts";
import type { Claim, Store } from "../../store/store.ts";
import type { Keeper } from "./committer.ts";

/**
 * Reaches a session's key on behalf of its `SessionLostError`, which the application may keep for
 * longer than the session keeps the key.
 */
export class Shelf {
  readonly #store: Store;
  readonly #key: string;
  readonly #keeper: Keeper;
  readonly #keepMs: number;
  /** One use at a time, because each may have to claim the key. */
  #turn: Promise<unknown> = Promise.resolve();

  constructor(store: Store, key: string, keeper: Keeper, keepMs: number) {
    this.#store = store;
    this.#key = key;
    this.#keeper = keeper;
    this.#keepMs = keepMs;
  }

  /** The undelivered messages, one channel after another, read a page at a time. */
  handBack(senders: StoredSender[]): Unacknowledged {
    const lanes = senders.filter((sender) => sender.undelivered > 0).map((
      { name, log, acknowledged, undelivered },
    ) => ({ channel: name as string, log, acknowledged, undelivered }));
    const read = (log: string, from: number) =>
      this.use((claim) => claim.read(log, from, PAGE_BYTES));
    const committed = () => this.#keeper.committed();
    return {
      length: lanes.reduce((sum, lane) => sum + lane.undelivered, 0),
      async *[Symbol.asyncIterator](): AsyncGenerator<UnacknowledgedMessage> {
        await committed();
        for (const { channel, log, acknowledged, undelivered } of lanes) {
          const unpacker = new Unpacker(acknowledged);
          for (let from = 0, left = undelivered; left > 0;) {
            const entries = await read(log, from);
            if (entries.length === 0) {
              throw new HoldfastError(`${left} undelivered messages are no longer in the store`);
            }
            for (const bytes of entries) {
              const frame = { bytes, start: 0, end: bytes.length };
              const header = readDataHeader(frame);
              from = header.offset + costOf(frame);
              for (const value of unpacker.unpack(header, frame)) {
                if (left-- > 0) yield { channel, value };
              }
            }
          }
        }
      },
    };
  }

  use<T>(action: (claim: Claim) => Promise<T>): Promise<T> {
    const result = this.#turn.then(() =>
      this.#keeper.active ? action(this.#keeper.claim) : this.#borrow(action)
    );
    this.#turn = result.catch(() => {});
    return result;
  }

  async #borrow<T>(action: (claim: Claim) => Promise<T>): Promise<T> {
    await this.#keeper.stopped;
    const store = await this.#store.open();
    try {
      const claim = await store.claim(this.#key, {
        takeOver: false,
        keepMs: this.#keepMs,
        onEnded() {},
      });
      if (!claim) {
        throw new HoldfastError(
          "the lost session has another owner now, whose onLost has its messages",
        );
      }
      return await action(claim);
    } finally {
      await store.close();
    }
  }
}
