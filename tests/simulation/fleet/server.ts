/** One server of a fleet. It talks to every session, has most of them join the group, and broadcasts. */
import assert from "node:assert/strict";
import { serveOn } from "../../../server/serve.ts";
import { Party } from "./party.ts";

class TryAgainError extends Error {}

export class FleetServer extends Party {
  isServer = true;
  /** What `serve` has resolved to in the current process. */
  server;
  /** Whether `authenticate` throws for now. */
  directoryIsDown = false;
  #controller;
  #started;

  get host() {
    return `${this.name}:1`;
  }

  get url() {
    return `tcp://${this.host}`;
  }

  start() {
    const { story } = this;
    const options = this.boot(), { process } = this;
    this.server = undefined;
    this.#controller = new AbortController();
    this.#started = this.task(async () => {
      this.server = await serveOn(process.runtime, this.url, {
        ...options,
        signal: this.#controller.signal,
        maxBacklogBytes: story.maxBacklogBytes,
        methods: story.calls.methods(process),
        authenticate: (name) => this.#authenticate(name, process),
        onSession: (session) => this.task(() => this.#use(session, process)),
      });
      this.task(() => this.#keepBroadcasting(process));
    });
    return this.#started;
  }

  /** `how` is "graceful", "hurried" or "by signal". Resolves once the application has finished. */
  async shutDown(how) {
    const { world, disk, story: { ledger } } = this;
    await this.#started;
    world.note(
      `shutdown ${this.story.isStormy ? "in the storm" : "in the calm"}, ${how}`,
      this.name,
    );
    this.stopping = true;
    const allowEnds = () => {
      for (const { id } of this.ends) {
        if (!disk) ledger.allow(id, "shutdown");
        // `createClient` closes a session whose server declines its calls.
        else if (ledger.clientEndOf(id)?.party.replacesSessions) ledger.allow(id, "close");
      }
    };
    allowEnds();
    const timeoutMs = { graceful: 10_000, hurried: world.chance.scale(100), "by signal": 0 }[how];
    const runOutOfTime = () => disk?.upset(this.process);
    const timer = world.after(timeoutMs, runOutOfTime);
    if (how === "by signal") {
      runOutOfTime();
      this.#controller.abort(new Error("the operator said so"));
    }
    await this.server.shutdown({ timeoutMs });
    timer.cancel();
    allowEnds();
    await world.until(() => this.isIdle, 50);
  }

  crash() {
    // A server holds its reports until `serve` has resolved, so a crash before that takes them along.
    for (const { error, process } of this.server ? [] : this.disk?.refusals ?? []) {
      if (process === this.process) error.isNews = false;
    }
    super.crash();
  }

  broadcast() {
    return this.task(() => this.story.broadcasts.send(this, this));
  }

  explains(error) {
    return error instanceof TryAgainError || super.explains(error);
  }

  lost(loss, session, process) {
    this.#checkServing("onLost");
    if (this.story.maxBacklogBytes && /maxBacklogBytes/.test(loss.message)) {
      this.world.note("member fell behind", session.id);
      this.story.ledger.allow(session.id, "abort");
    }
    return super.lost(loss, session, process);
  }

  async #authenticate(name, process) {
    const { chance } = this.world;
    if (chance.hit(0.3)) await process.sleep(chance.scale(100));
    if (this.directoryIsDown) {
      this.world.note("authenticate threw", this.name);
      throw new TryAgainError("the directory of users is down");
    }
    return name;
  }

  #checkServing(handler) {
    assert.ok(
      this.server,
      `${handler} ran before serve had resolved`,
    );
  }

  async #use(session, process) {
    this.#checkServing("onSession");
    const end = this.enter(session, process);
    const last = end.runs.at(-2);
    if (last) {
      this.world.note(
        last.party === this ? "session back from a store" : "session moved",
        end.name,
      );
    }
    await Promise.all([this.talk(end, session, process), this.#belong(end, session, process)]);
  }

  async #belong(end, session, process) {
    const { chance } = this.world, { broadcasts, hasGroup } = this.story;
    end.joins ??= hasGroup && chance.hit(0.9);
    end.leaves ??= chance.hit(0.15);
    if (!end.joins) return;
    await broadcasts.join(end, session);
    if (!end.leaves) return;
    await process.sleep(chance.scale(3_000));
    await broadcasts.leave(end, session);
  }

  async #keepBroadcasting(process) {
    const { story, world: { chance } } = this;
    while (story.hasGroup && story.isStormy && !this.stopping) {
      const burst = Array.from({ length: 1 + chance.scale(4) }, () => this.broadcast());
      if (chance.hit(0.7)) await Promise.all(burst);
      await process.sleep(chance.below(800));
    }
  }
}
