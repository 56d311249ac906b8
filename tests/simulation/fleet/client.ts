/**
 * One client of a fleet. A "plain" or "stored" one uses `connect`, and connects again after each
 * session. A "replacing" one leaves that to `createClient`.
 */
import assert from "node:assert/strict";
import { ConnectError, SessionLostError } from "../../../mod.ts";
import { createClientOn } from "../../../client/client.ts";
import { connectOn } from "../../../client/connect.ts";
import { Disk } from "../disk.ts";
import { Party } from "./party.ts";

/** How long `createClient` has to wait for a session's own server before it may try another. */
const OWNER_AWAY_MS = 2_000;
/** Far longer than a commit takes. */
const SPOOL_MS = 500;

export class FleetClient extends Party {
  isServer = false;
  /** The end of its newest session. */
  end;
  /** Calls that have not settled in the current process. */
  calling = 0;
  #urls;
  #client;
  #leaving = false;
  /** Resolves when every `onLost` so far has finished. */
  #handingBack;

  constructor(story, name, kind, urls) {
    super(story, name, kind === "stored" ? new Disk(story.world) : undefined);
    this.replacesSessions = kind === "replacing";
    this.#urls = urls;
  }

  /** The sessions that its store holds. */
  get storedKeys() {
    return [...this.disk?.keys.keys() ?? []].filter((key) => key !== "client/default");
  }

  start() {
    const options = { ...this.boot(), credentials: this.name }, { process } = this;
    Object.assign(this, { end: undefined, calling: 0 });
    if (!this.replacesSessions) return void this.task(() => this.#keepConnecting(options, process));
    this.#client = createClientOn(process.runtime, this.#urls, {
      ...options,
      onSession: (session) => {
        if (this.end) this.world.note("session replaced", this.name);
        this.task(() => this.#use(session, process));
      },
    });
    this.#call(this.#client, process, 12);
  }

  /** Suspends a stored client's session, which it then opens again. */
  suspend() {
    const session = this.end?.liveRun?.session;
    if (!session) return;
    this.world.note("client suspend", this.name);
    this.task(() => session.suspend());
  }

  /** Closes its session, and deals with whatever its store still holds. */
  leave() {
    this.#leaving = true;
    const session = this.end?.liveRun?.session;
    if (!this.replacesSessions) return session && this.close(session);
    // With no link at that moment, `close` may give up on the server.
    for (const { id, liveRun } of this.ends) {
      liveRun?.session.addEventListener("statechange", () => {
        if (liveRun.session.state === "reconnecting") this.story.ledger.allow(id, "leave");
      });
    }
    this.task(() => this.#client.close().catch(ignoreLoss));
  }

  lost(loss, session, process) {
    return this.#handingBack = Promise.all([this.#handingBack, super.lost(loss, session, process)]);
  }

  async #keepConnecting(options, process) {
    const { chance } = this.world;
    this.#handingBack = undefined;
    while (!this.#leaving || this.storedKeys.length > 0) {
      const session = await this.#connect({ ...options, startOffline: chance.hit(0.7) }, process);
      if (session) {
        if (this.#leaving && session.state !== "closed") this.close(session);
        else if (this.story.isStormy) this.#call(session, process, 4);
        await this.#use(session, process);
        await session.closed;
        await this.#handingBack;
        await session[Symbol.asyncDispose]().catch(ignoreLoss);
      }
      await process.sleep(1 + chance.scale(1_000));
      await this.#handingBack;
    }
  }

  async #connect(options, process) {
    try {
      return await connectOn(process.runtime, this.#urls, options);
    } catch (error) {
      if (!(error instanceof ConnectError || this.explains(error))) throw error;
      this.world.note("connect failed", this.name, error.message);
    }
  }

  async #use(session, process) {
    const end = this.end = this.enter(session, process);
    this.#watchOutages(end, session, process);
    await Promise.all([
      this.talk(end, session, process),
      this.story.broadcasts.read(end, session, process),
    ]);
  }

  #watchOutages(end, session, process) {
    const { world, story } = this;
    let offlineSince, timer;
    const watch = () => {
      timer?.cancel();
      if (session.state === "connected") offlineSince = undefined;
      else if (session.state === "closed") {
        const waited = world.now - offlineSince >= OWNER_AWAY_MS;
        if (waited && this.replacesSessions && story.hasStrangers) {
          story.ledger.allow(end.id, "server given up");
        }
      } else {
        offlineSince ??= world.now;
        timer = this.disk && process.after(SPOOL_MS, () => {
          this.task(() => this.#checkSpooling(end));
          watch();
        });
      }
    };
    watch();
    session.addEventListener("statechange", watch);
  }

  #checkSpooling({ outbox, name }) {
    const waitedMs = this.world.now - (outbox.waitingSince ?? Infinity);
    assert.ok(
      waitedMs < SPOOL_MS,
      `an offline send at ${name} waits instead of going to the spool`,
    );
  }

  #call(caller, process, most) {
    for (let left = this.world.chance.scale(most); left > 0; left--) {
      this.calling++;
      this.task(async () => {
        const { lost } = await this.story.calls.make(caller, process);
        this.calling--;
        this.world.note(lost ? `call lost, ${lost}` : "call settled", this.name);
        assert.ok(
          !this.replacesSessions || lost !== "not-started",
          "createClient gave up on a call that had not started",
        );
      });
    }
  }
}

/** `onLost` gets the same error. */
function ignoreLoss(error) {
  if (!(error instanceof SessionLostError)) throw error;
}
