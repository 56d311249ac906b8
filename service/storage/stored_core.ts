import type { Port } from "../../session/link/attachment.ts";
import { type Outcome, SessionCore } from "../../session/lifecycle.ts";
import type { StoredLanes } from "./stored_lanes.ts";

/** A session that tells its peer of a close or an end only once a restart would remember it. */
export class StoredCore extends SessionCore {
  declare readonly lanes: StoredLanes;

  override end(outcome: Outcome): void {
    if (this.state !== "closed" && outcome.reason !== "suspended") {
      for (const receiver of this.lanes.receivers.values()) receiver.assumeCommitted();
    }
    super.end(outcome);
  }

  protected override signal(type: number): void {
    const { link } = this;
    this.lanes.journal.afterCommit(() => link === this.link && super.signal(type));
  }

  protected override sendFarewell(port: Port | undefined, farewell: Uint8Array): void {
    this.lanes.journal.afterCommit(() => port?.finish(farewell));
  }
}
