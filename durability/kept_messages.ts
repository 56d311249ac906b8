import { HoldfastError, type Unacknowledged, type UnacknowledgedMessage } from "../errors.ts";
import { frameOf, readDataHeader } from "../codec/frame.ts";
import { PAGE_BYTES } from "../server_limits.ts";
import { COPY, returnsOf, Unpacker } from "../session/lanes/hand_back.ts";
import { costOf } from "../session/lanes/lane.ts";
import type { Sender } from "../session/lanes/sender.ts";
import type { Claim } from "../store/store.ts";
import { SerialQueue } from "../endpoint/promises.ts";
import type { Committer } from "./committer.ts";
import { SENDER_PREFIX } from "./records.ts";
import { claimOptions, type StorageContext } from "./storage_context.ts";

/** One use of a key at a time, because each may have to claim it. */
const uses = new SerialQueue<KeptMessages>();

/**
 * Reaches a session's key on behalf of its `SessionLostError`, which the application may keep for
 * longer than the session keeps the key.
 */
export class KeptMessages {
  readonly #context: StorageContext;
  readonly #key: string;
  readonly #committer: Committer;

  constructor(context: StorageContext, key: string, committer: Committer) {
    this.#context = context;
    this.#key = key;
    this.#committer = committer;
  }

  /** The undelivered messages, one channel after another, read a page at a time. */
  handBack(senders: Sender[]): Unacknowledged {
    const lanes = senders.filter((sender) => sender.returnable > 0).map((sender) => (
      { ...returnsOf(sender), log: SENDER_PREFIX + sender.lane, count: sender.returnable }
    ));
    const read = (log: string, from: number) =>
      this.use((claim) => claim.read(log, from, PAGE_BYTES));
    const committed = () => this.#committer.committed();
    return {
      length: lanes.reduce((sum, lane) => sum + lane.count, 0),
      async *[Symbol.asyncIterator](): AsyncGenerator<UnacknowledgedMessage> {
        await committed();
        for (const lane of lanes) {
          const { channel, log } = lane;
          const unpacker = new Unpacker(lane);
          for (let from = 0, left = lane.count; left > 0;) {
            const entries = await read(log, from);
            if (entries.length === 0) {
              throw new HoldfastError(`${left} undelivered messages are no longer in the store`);
            }
            for (const frame of entries.map(frameOf)) {
              const header = readDataHeader(frame);
              from = header.offset + costOf(frame);
              for (const value of unpacker.unpack(header, frame)) {
                if (value !== COPY && left-- > 0) yield { channel, value };
              }
            }
          }
        }
      },
    };
  }

  use<T>(action: (claim: Claim) => Promise<T>): Promise<T> {
    const committer = this.#committer;
    return uses.run(this, () => committer.active ? action(committer.claim) : this.#borrow(action));
  }

  async #borrow<T>(action: (claim: Claim) => Promise<T>): Promise<T> {
    await this.#committer.stopped;
    const { settings } = this.#context.endpoint;
    const store = await settings.store!.open();
    try {
      const claim = await store.claim(
        this.#key,
        claimOptions(this.#context.endpoint, false, () => {}),
      );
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
