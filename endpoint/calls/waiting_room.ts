import type { Clock } from "../../session/clock.ts";
import { sessionBytes } from "../../session/lanes/budget.ts";
import type { Settings } from "../api/settings.ts";
import { waitingCost } from "./caller.ts";
import type { CallOwner, OutgoingCall, Surroundings } from "./outgoing_call.ts";

/** Holds a client's calls, in order, while it has no session to give them to. */
export class WaitingRoom implements CallOwner {
  readonly surroundings: Surroundings;
  bytes = 0;
  readonly #calls = new Set<OutgoingCall>();

  constructor(settings: Settings, clock: Clock) {
    this.surroundings = { settings, life: { clock } };
  }

  submit(call: OutgoingCall): void {
    const { settings } = this.surroundings;
    call.capture(settings.maxMessageBytes, settings.useToJSON);
    call.share = waitingCost(call, this.#calls.size, this.bytes, sessionBytes(settings));
    this.bytes += call.share;
    call.owner = this;
    this.#calls.add(call);
  }

  withdraw(call: OutgoingCall): void {
    if (this.#calls.delete(call)) this.bytes -= call.share;
  }

  moveTo(next: CallOwner): void {
    for (const call of [...this.#calls]) {
      this.withdraw(call);
      try {
        if (!call.settled) next.submit(call);
      } catch (error) {
        call.fail(error);
      }
    }
  }

  abortAll(error: unknown): void {
    for (const call of [...this.#calls]) call.abort(error);
  }
}
