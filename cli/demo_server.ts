/** `holdfast demo server`: an echo server that logs its sessions, and a page that uses it. */
import {
  type Protocol,
  serve,
  type Session,
  SessionClosedError,
  SessionLostError,
} from "../mod.ts";
import { showUrl } from "../transport/urls.ts";
import type { Command } from "./arguments.ts";
import { servePage } from "./demo_page.ts";
import { opening } from "./failure.ts";
import { plural } from "./format.ts";
import { aborted } from "./interrupt.ts";
import { serverOptions } from "./options.ts";
import { print } from "./terminal.ts";

const PAGE_URL = "ws://127.0.0.1:0/";

export async function demoServerCommand(command: Command, signal: AbortSignal): Promise<void> {
  const options = serverOptions(command);
  const [url] = command.urls;
  // A WebSocket URL shares its port with the page. Any other leaves the page to a port of its own.
  const shared = /^wss?:/i.test(url);
  await using server = await opening(() =>
    serve(shared ? [] : url, {
      ...options,
      // Stored sessions are not aborted. Leaving this function suspends them.
      signal: options.store ? undefined : signal,
      onSession: echo,
      onLost: (error) => error.discard(),
    })
  );
  using page = await opening(() => servePage(server, shared ? url : PAGE_URL, options.tls));
  print(`echo server on ${showUrl(shared ? page.socketUrl : server.url)}`);
  print(`live page on ${showUrl(page.url)}`);
  // Being stopped is how a server is meant to end.
  await aborted(signal).catch(() => {});
}

async function echo(session: Session<Protocol, "server">): Promise<void> {
  const log = (event: string) =>
    print(`${new Date().toTimeString().slice(0, 8)} session ${session.id.slice(0, 8)} ${event}`);
  log(session.state === "reconnecting" ? "restored" : "opened");
  session.addEventListener("statechange", () => {
    if (session.state === "reconnecting") log("dropped");
    if (session.state === "connected") log("resumed");
  });
  try {
    for await (const message of session) {
      // After a crash, a message may come again whose echo is already in the store.
      if (session.sentCount < session.receivedCount) await session.send(message).catch(unlessEnded);
    }
    await session.close();
  } catch (error) {
    if (session.state !== "closed") session.abort(error);
  }
  const lost = await session.closed;
  if (lost?.reason === "suspended") return log("suspended");
  log(`closed after ${plural(session.receivedCount, "message")}${lost ? `: ${lost.message}` : ""}`);
}

/** A store keeps an ended session until its messages are read, though none can be echoed now. */
function unlessEnded(error: unknown): void {
  const hasEnded = error instanceof SessionClosedError ||
    (error instanceof SessionLostError && error.reason !== "suspended");
  if (!hasEnded) throw error;
}
