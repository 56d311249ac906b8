/** What a session promises, over every transport. */
import assert from "node:assert/strict";
import { connect, ConnectError, serve } from "../../mod.ts";
import { Running } from "../support/cli.ts";
import { reaches } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { onDeno } from "../support/runtime.ts";
import {
  CLIENT,
  dial,
  freeUrl,
  host,
  HOSTS,
  noise,
  readToEnd,
  SCHEMES,
  SERVER,
  tempFolder,
  writeAll,
} from "../support/transports.ts";
import { impostor } from "../support/wire.ts";

const KINDS = [
  ...[...SCHEMES, "http", "https", "memory"],
  ...HOSTS.flatMap((host) => ["ws", "wss", "http"].map((scheme) => `${scheme} inside ${host}`)),
];

async function echo(session) {
  for await (const message of session) await session.send(message);
}

async function echoServer(kind, options = {}) {
  const stack = new AsyncDisposableStack();
  // Proxies close after the server, which waits to hear its clients confirm the end.
  const proxies = stack.use(new AsyncDisposableStack());
  const [scheme, inside] = kind.split(" inside ");
  const url = freeUrl(scheme.replace("http", "ws"), stack.use(tempFolder()));
  const onSession = (session) => echo(session).then(() => session.close());
  const server = await serve(inside ? [] : url, { ...SERVER, onSession, ...options });
  const http = inside && stack.use(await host(inside, url, SERVER, server));
  stack.use(server);
  const bound = (http || server).url;
  return {
    url: bound,
    proxy: (options) => proxies.use(startProxy(bound, options)),
    [Symbol.asyncDispose]: () => stack.disposeAsync(),
  };
}

async function assertEchoes(session, messages) {
  const sending = (async () => {
    for (const message of messages) await session.send(message);
    await session.end();
  })();
  const [echoed] = await Promise.all([Array.fromAsync(session), sending]);
  assert.deepEqual(echoed, messages);
  assert.equal(await session.closed, undefined);
}

const mixed = () =>
  Array.from({ length: 2000 }, (_, i) => i % 500 === 7 ? noise(700_000, i) : { i });

for (const kind of KINDS) {
  const client = kind.startsWith("http") ? { ...CLIENT, transports: ["http"] } : CLIENT;

  Deno.test(`${kind}: small and large messages come back once and in order`, async () => {
    await using server = await echoServer(kind);
    await assertEchoes(await connect(server.url, client), mixed());
  });

  // The proxy is TCP only. The last test cuts a session over to a Unix socket.
  if (kind !== "unix" && kind !== "memory") {
    Deno.test(`${kind}: nothing is lost or repeated when the link keeps being cut`, async () => {
      await using server = await echoServer(kind);
      const proxy = server.proxy({ cutAfterBytes: [200_000, 500_000] });
      await assertEchoes(await connect(proxy.url, client), mixed());
      // HTTP spreads its bytes over more connections, and each has its own allowance.
      assert.ok(proxy.cuts >= (kind.startsWith("http") ? 5 : 10), `only ${proxy.cuts} cuts`);
    });

    Deno.test(`${kind}: a link that goes silent is replaced`, async () => {
      await using server = await echoServer(kind, { heartbeatMs: 100 });
      const proxy = server.proxy();
      // So short a heartbeat gives a dial only a second, which a plain `connect` would not repeat.
      const session = await connect(proxy.url, { ...client, heartbeatMs: 100, startOffline: true });
      await reaches(session, "connected");
      proxy.silence();
      await assertEchoes(session, ["anyone there?"]);
      assert.ok(session.stats.reconnects >= 1);
    });
  }

  Deno.test(`${kind}: a peer that floods it with noise is dropped, and others go on`, async () => {
    await using server = await echoServer(kind);
    const session = await connect(server.url, client);
    const flooder = await dial(server.url, client);
    const flooding = writeAll(flooder, noise(8_000_000)).catch(() => {});
    await readToEnd(flooder);
    flooder.close();
    await flooding;
    await assertEchoes(session, ["still here"]);
  });

  Deno.test(`${kind}: authenticate is told how the client came`, async () => {
    const peers = [];
    await using server = await echoServer(kind, {
      authenticate: (_, peer) => (peers.push(peer), true),
    });
    await assertEchoes(await connect(server.url, client), []);
    assert.deepEqual(peers.map(({ transport }) => transport), [kind.split(" ")[0]]);
    const authority = /^(ws|http)/.test(kind) ? new URL(server.url).host : undefined;
    assert.equal(peers[0].headers?.get("host"), authority);
  });
}

const OVER_TCP = ["tcp", "tls", "ws", "wss"];
for (const listening of OVER_TCP) {
  Deno.test(`${listening}: a client of another kind gets a ConnectError, not a wait`, async () => {
    await using server = await echoServer(listening, { handshakeTimeoutMs: 600_000 });
    for (const scheme of OVER_TCP.filter((scheme) => scheme !== listening)) {
      const url = server.url.replace(listening, scheme);
      await assert.rejects(connect(url, CLIENT), (error) => {
        assert.ok(error instanceof ConnectError && error.message.includes(url), error);
        return !/no answer in/.test(error.message);
      });
    }
  });
}

Deno.test("a bad certificate is a ConnectError that says why", async () => {
  await using server = await echoServer("tls");
  await assert.rejects(connect(server.url), {
    name: "ConnectError",
    message: /no trusted authority(?!.*startOffline)/,
  });
});

Deno.test("a hang-up in the TLS handshake may pass, and the error says how to wait", async () => {
  await using server = impostor(() => {});
  await assert.rejects(connect(server.url.replace("tcp:", "tls:")), /hung up.*startOffline/);
});

Deno.test("ws: a client that never finishes its request is dropped in time", async () => {
  await using server = await echoServer("ws", { handshakeTimeoutMs: 50 });
  using conn = await Deno.connect({ port: Number(new URL(server.url).port) });
  await conn.write(new TextEncoder().encode("GET /link HTTP/1.1\r\n"));
  assert.equal(await readToEnd(conn), "");
});

Deno.test("ws: both sides need only net permission, and the process exits by itself", {
  ignore: !onDeno,
}, async () => {
  const input = `
    import { connect, serve } from "${import.meta.resolve("../../mod.ts")}";
    await using server = await serve("ws://127.0.0.1:0", { onSession: (s) => s.send("hi") });
    await using session = await connect(server.url);
    for await (const message of session) { console.log(message); break; }`;
  await using program = new Running(Deno.execPath(), ["run", "-q", "--allow-net=127.0.0.1", "-"], {
    input,
  });
  const { code, stdout, stderr } = await program.done;
  assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: "hi\n", stderr: "" });
});

Deno.test("one session moves across every transport in turn", async () => {
  using folder = tempFolder();
  const used = [];
  await using server = await serve([...OVER_TCP, "unix"].map((scheme) => freeUrl(scheme, folder)), {
    ...SERVER,
    authenticate: (_, peer) => (used.push(peer.transport), true),
    onSession: (session) => echo(session).then(() => session.close()),
  });
  await using stack = new AsyncDisposableStack();
  const proxies = server.urls.slice(0, -1).map((url) => stack.use(startProxy(url)));
  const session = await connect([...proxies.map(({ url }) => url), server.urls.at(-1)], CLIENT);
  const breaking = (async () => {
    for (const proxy of proxies) {
      await proxy.until(() => proxy.bytes > 500_000);
      proxy.refuse();
      proxy.cut();
    }
  })();
  await Promise.all([assertEchoes(session, mixed()), breaking]);
  assert.deepEqual(used, [...OVER_TCP, "unix"]);
});
