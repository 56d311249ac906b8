/** What a fleet's servers and clients share: a process that can restart, and its use of a session. */
import assert from "node:assert/strict";
import { HoldfastError } from "../../../mod.ts";
import { DiskFullError } from "../disk.ts";
import { StoreClosedError } from "../store_line.ts";
import { Process } from "../world.ts";
import { isCutShort } from "../../support/reports.ts";
import { NEWS } from "./broadcasts.ts";

export class Party {
  process;
  starts = 0;
  /** Whether it has begun to stop, and has not started again. */
  stopping = false;
  #tasks;

  constructor(story, name, disk) {
    const { world } = story, { chance } = world;
    Object.assign(this, { story, world, name, disk });
    this.readPauseMs = chance.pick([0, 5, 400]);
    this.settings = {
      heartbeatMs: chance.pick([300, 1_000, 5_000]),
      windowBytes: chance.pick([600, 8_000, 100_000, 4_000_000]),
      resumeTimeoutMs: story.resumeTimeoutMs,
      closeTimeoutMs: 200_000,
      handshakeTimeoutMs: 2_000,
    };
  }

  /** Whether the application has nothing running in its current process. */
  get isIdle() {
    return this.#tasks.size === 0;
  }

  /** The ends that have a run in the current process. */
  get ends() {
    return this.story.ledger.ends.filter(({ runs }) =>
      runs.some(({ process }) => process === this.process)
    );
  }

  /** Starts a process, and returns the options that both sides have. */
  boot() {
    const { story } = this;
    const process = this.process = new Process(this.world, story.network);
    this.#tasks = new Set();
    this.starts++;
    this.stopping = false;
    return {
      ...this.settings,
      store: this.disk?.storeFor(process),
      onError: (error) => this.explains(error) || isCutShort(error) || story.failure.reject(error),
      onLost: (error, session) => void this.task(() => this.lost(error, session, process)),
    };
  }

  /** Runs application code. A throw fails the story, where the library might have caught it. */
  task(run) {
    const tasks = this.#tasks;
    const task = (async () => await run())().catch(this.story.failure.reject);
    tasks.add(task);
    return task.then(() => tasks.delete(task));
  }

  /** Whether this error is a fault that the story put there. The application has now heard of it. */
  explains(error) {
    if (error instanceof DiskFullError) return error.heard = true;
    return error instanceof Error && this.explains(error.cause);
  }

  crash() {
    const { ledger } = this.story;
    this.world.note(`${this.isServer ? "server" : "client"} crash`, this.name);
    for (const end of this.disk ? [] : this.ends) {
      end.vanished = true;
      ledger.allow(end.id, this.isServer ? "server crash" : "client crash");
    }
    this.stopping = true;
    this.process.crash();
  }

  /** Closes or aborts one of its open sessions. */
  endOne() {
    const { chance } = this.world;
    const run = chance.pick(this.ends.flatMap(({ liveRun }) => liveRun ?? []));
    if (run?.process !== this.process || this.stopping) return;
    const { session } = run, how = chance.pick(["close", "abort"]);
    this.world.note(how, this.name, session.id);
    if (how === "close") return this.close(session);
    this.story.ledger.allow(session.id, "abort");
    session.abort();
  }

  close(session) {
    this.story.ledger.allow(session.id, session.state === "connecting" ? "leave" : "close");
    // `onLost` gets the same error.
    session.close().catch(() => {});
  }

  /** Starts a run of a session. */
  enter(session, process) {
    const end = this.story.ledger.endOf(session, this, process);
    this.world.note("run", end.name, "on", this.name, session.state);
    end.runs.push({ session, process, party: this });
    return end;
  }

  /** Sends and reads on the default channel until the run ends. */
  talk(end, session, process) {
    return Promise.all([
      end.outbox.write(session, process),
      end.receipts.read(session, process, (message) => this.story.ledger.deliver(end, message)),
    ]);
  }

  async lost(loss, session, process) {
    const { ledger, broadcasts } = this.story;
    const end = ledger.endOf(session, this, process);
    end.losses.push(loss);
    this.world.note(`lost as ${loss.reason}`, end.name, loss.message);
    try {
      const messages = await Array.fromAsync(loss.unacknowledged);
      assert.equal(messages.length, loss.unacknowledged.length);
      const on = (name) =>
        messages.filter(({ channel }) => channel === name).map(({ value }) => value);
      end.outbox.takeBack(on(""), session);
      broadcasts.takeBack(end, on(NEWS));
      await loss.discard();
    } catch (error) {
      // The messages stay in the store then, and the ledger still expects them from a later run.
      const keyIsGone = (error instanceof HoldfastError || error instanceof StoreClosedError) &&
        this.disk && (end.wasUpset || this.stopping);
      if (!this.explains(error) && !keyIsGone) throw error;
      this.world.note("hand-back put off", end.name, error.message);
    }
  }
}
