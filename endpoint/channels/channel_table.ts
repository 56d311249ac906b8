import { UNREAD_ENDS_KEPT } from "../../limits.ts";
import type { ChannelLanes } from "../../session/lanes/lanes.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import { checkName } from "../api/checks.ts";
import { checkOptions } from "../api/option_names.ts";
import { OpenChannel } from "./channel.ts";
import type { SessionHost } from "../session_host.ts";
import type { Close } from "./inbox.ts";
import type { SessionReport } from "../api/report_types.ts";
import type { ChannelOptions } from "../api/session_types.ts";

/** The channels of one session that the application has named. */
export class ChannelTable {
  readonly main: OpenChannel;
  readonly #host: SessionHost;
  #named: Map<ChannelLanes, OpenChannel> | undefined;
  /** Without these, naming a channel just after it finished would wait on a new one for ever. */
  #finished: Map<string, OpenChannel> | undefined;
  #interrupted: Close | undefined;

  constructor(host: SessionHost) {
    this.#host = host;
    this.main = new OpenChannel(host.life.lanes.main, host);
  }

  get(name: string, options?: ChannelOptions): OpenChannel {
    checkName(name);
    if (options !== undefined) checkOptions("channel", options, ["overflow"]);
    const overflow = options?.overflow;
    if (overflow !== undefined && overflow !== "wait" && overflow !== "drop-oldest") {
      throw new TypeError(`overflow is "${overflow}"; it must be "wait" or "drop-oldest"`);
    }
    const table = this.#host.life.lanes;
    const finished = this.#finished?.get(name);
    if (finished && !finished.sawEnd && !table.channels.has(name)) return finished;
    const lanes = table.channel(name);
    if (overflow === "drop-oldest" && !lanes.sender.lossy) lanes.sender.dropOldest();
    if (overflow === "wait" && lanes.sender.lossy) {
      throw new TypeError(`channel "${name}" is "drop-oldest" already, and cannot change back`);
    }
    if (name === "") return this.main;
    const channel = this.#named?.get(lanes) ?? new OpenChannel(lanes, this.#host);
    (this.#named ??= new Map()).set(lanes, channel);
    if (this.#interrupted) channel.interrupt(this.#interrupted);
    return channel;
  }

  list(): SessionReport["channels"] {
    const { lanes: { channels }, state } = this.#host.life;
    return Array.from(channels.values(), (lanes) => {
      const { name, sender, receiver } = lanes;
      const { undelivered, buffered } = sender;
      const obstacle = state === "connected" ? sender.obstacle : "link";
      return {
        name,
        undelivered,
        undeliveredBytes: buffered,
        waitsFor: undelivered > 0 ? obstacle : undefined,
        unread: receiver?.hasUnread ? receiver.arrivals.arrived - receiver.position : 0,
        unreadBytes: receiver?.unreadBytes ?? 0,
        hasReader: (name === "" ? this.main : this.#named?.get(lanes))?.hasReader ?? false,
      };
    });
  }

  opened(receiver: Receiver, name: string): void {
    this.#named?.get(this.#host.life.lanes.channels.get(name)!)?.attach(receiver);
  }

  finished(lanes: ChannelLanes): void {
    const channel = this.#named?.get(lanes);
    this.#named?.delete(lanes);
    this.#finished?.delete(lanes.name);
    if (!channel || channel.sawEnd) return;
    this.#finished ??= new Map();
    this.#finished.set(lanes.name, channel);
    if (this.#finished.size > UNREAD_ENDS_KEPT) {
      this.#finished.delete(this.#finished.keys().next().value!);
    }
  }

  /** Ends every loop now, and those that start later. */
  interrupt(close: Close): void {
    this.#interrupted ??= close;
    for (const channel of this.#all) channel.interrupt(close);
  }

  handlerFailed(): void {
    for (const channel of this.#all) channel.handlerFailed();
  }

  refresh(): void {
    this.main.refresh();
    for (const channel of this.#named?.values() ?? []) channel.refresh();
  }

  get #all(): OpenChannel[] {
    return [this.main, ...this.#named?.values() ?? []];
  }
}
