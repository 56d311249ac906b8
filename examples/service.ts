/**
 * A typed service: calls, streams in both directions, a channel and middleware on one session.
 *
 *     deno run --allow-net examples/service.ts
 */
import { connect, RefusedError, RemoteError, serve } from "../mod.ts";

/** Both sides share this type, so a wrong name, input or message does not compile. */
interface Warehouse {
  identity: { role: "clerk" | "visitor" };
  serverMethods: {
    restock(deliveries: AsyncIterable<{ item: string; count: number }>): number;
    take(item: string): number;
    list(): AsyncIterable<[item: string, count: number]>;
  };
  channels: { alerts: { toClient: string } };
}

const stock = new Map<string, number>();

await using server = await serve<Warehouse>("tcp://127.0.0.1:0", {
  authenticate(credentials) {
    if (credentials === undefined) return { role: "visitor" };
    if (credentials === "example key") return { role: "clerk" };
    throw new RefusedError("unknown key");
  },
  middleware: [
    ({ session, method }, next) => {
      if (method === "list" || session.identity.role === "clerk") return next();
      throw new RemoteError(`only a clerk may ${method}`, "forbidden");
    },
  ],
  methods: {
    async restock(deliveries) {
      for await (const { item, count } of deliveries) {
        stock.set(item, (stock.get(item) ?? 0) + count);
      }
      return stock.size;
    },
    async take(item, { session }) {
      const left = (stock.get(item) ?? 0) - 1;
      if (left < 0) throw new RemoteError(`there is no ${item}`, "out-of-stock");
      stock.set(item, left);
      if (left === 0) await session.channel("alerts").send(`out of ${item}`);
      return left;
    },
    async *list() {
      yield* stock;
    },
  },
});

await using clerk = await connect<Warehouse>(server.url, { credentials: "example key" });
const deliveries = ReadableStream.from([{ item: "rope", count: 1 }, { item: "tar", count: 4 }]);
console.log(`${await clerk.call("restock", deliveries)} kinds in stock`);
console.log(`${await clerk.call("take", "rope", { timeoutMs: 5000 })} rope left`);
for await (const alert of clerk.channel("alerts")) {
  console.log(`alert: ${alert}`);
  break;
}

await using visitor = await connect<Warehouse>(server.url);
for await (const [item, count] of visitor.stream("list")) console.log(`${item}: ${count}`);
try {
  await visitor.call("take", "tar");
} catch (error) {
  if (!(error instanceof RemoteError)) throw error;
  console.log(`${error.code}: ${error.message}`);
}
