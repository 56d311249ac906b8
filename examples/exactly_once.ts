/**
 * Exactly-once effects. The client places numbered orders, the server answers each with a receipt,
 * and both write what they get into a `ledger` table of their own. Kill either one at any moment
 * and start it again: each ledger ends with every message once, in order.
 *
 *     deno run -A examples/exactly_once.ts server tcp://127.0.0.1:7000 /tmp/shop
 *     deno run -A examples/exactly_once.ts client tcp://127.0.0.1:7000 /tmp/shop 100000
 */
import { mkdirSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { connect, serve, type Session } from "../mod.ts";
import { sqliteStore } from "../store/sqlite.ts";

interface Shop {
  toServer: { order: number };
  toClient: { order: number };
}

const BATCH = 250;

const [role, url, folder, count = "100000"] = process.argv.slice(2);
if ((role !== "server" && role !== "client") || !folder || !/^\d+$/.test(count)) {
  console.error("usage: exactly_once.ts server|client <url> <folder> [number of orders]");
  process.exit(2);
}

mkdirSync(folder, { recursive: true });
const database = new DatabaseSync(`${folder}/${role}-ledger.db`);
// NORMAL survives a killed process. To survive a power cut as well, the ledger needs FULL.
database.exec(`
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = NORMAL;
  CREATE TABLE IF NOT EXISTS ledger (order_number INTEGER NOT NULL);
  CREATE TABLE IF NOT EXISTS progress (source TEXT PRIMARY KEY, received INTEGER NOT NULL);
`);
const addToLedger = database.prepare("INSERT INTO ledger VALUES (?)");
const saveProgress = database.prepare(
  `INSERT INTO progress VALUES (?, ?) ON CONFLICT (source)
   DO UPDATE SET received = excluded.received WHERE received < excluded.received`,
);

/** A message that comes again after a crash has the same `receivedCount`, and so is skipped. */
function record(source: string, receivedCount: number, order: number): void {
  database.exec("BEGIN");
  try {
    if (saveProgress.run(source, receivedCount).changes > 0) addToLedger.run(order);
    database.exec("COMMIT");
  } catch (error) {
    if (database.isTransaction) database.exec("ROLLBACK");
    throw error;
  }
  if (receivedCount % BATCH === 0) console.log(`recorded ${receivedCount}`);
}

async function takeOrders(session: Session<Shop, "server">): Promise<void> {
  for await (const { order } of session) {
    record(session.id, session.receivedCount, order);
    // The receipt may have been sent before a crash.
    if (session.sentCount >= session.receivedCount) continue;
    // The store commits a send no later than it marks this order finished, so waiting is only for
    // back-pressure, and the sends in between share a commit.
    const sent = session.send({ order });
    if (order % BATCH === 0) await sent;
  }
  await session.close();
}

async function placeOrders(session: Session<Shop>): Promise<void> {
  for (let order = session.sentCount + 1; order <= Number(count); order++) {
    session.send({ order });
    if (order % BATCH === 0) await session.flush();
  }
  await session.end();
}

async function takeReceipts(session: Session<Shop>): Promise<void> {
  // A client's count carries on from one session to the next, so it needs only one row.
  for await (const { order } of session) record("server", session.receivedCount, order);
}

// The small window keeps the client from placing every order before the first is recorded.
const options = { store: sqliteStore(`${folder}/${role}-sessions.db`), windowBytes: 16 * 1024 };
if (role === "server") {
  const server = await serve<Shop>(url, { ...options, onSession: takeOrders });
  console.log(`listening on ${server.url}`);
} else {
  await using session = await connect<Shop>(url, { ...options, startOffline: true });
  await Promise.all([placeOrders(session), takeReceipts(session)]);
  await session.close();
  console.log(`${session.sentCount} orders placed, ${session.receivedCount} receipts recorded`);
}
