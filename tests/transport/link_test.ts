/** What every link promises, whatever carries it. */
import assert from "node:assert/strict";
import { parseUrl } from "../../transport/network.ts";
import { hasSettled } from "../support/barriers.ts";
import { onDeno } from "../support/runtime.ts";
import {
  carryOnAnotherLink,
  dial,
  freeUrl,
  HOSTS,
  linkPair,
  listen,
  noise,
  readExactly,
  readToEnd,
  SCHEMES,
  tempFolder,
  writeAll,
} from "../support/transports.ts";

const KINDS = {
  ...Object.fromEntries(SCHEMES.map((scheme) => [scheme, { scheme }])),
  ...Object.fromEntries(
    HOSTS.flatMap((inside) =>
      ["ws", "wss"].map((scheme) => [`${scheme} inside ${inside}`, { scheme, inside }])
    ),
  ),
  memory: { scheme: "memory" },
  "ws from a built-in WebSocket": { scheme: "ws", builtinClient: true },
  ...Object.fromEntries([undefined, ...HOSTS].flatMap((inside) =>
    Object.entries({
      http: { scheme: "ws" },
      https: { scheme: "wss" },
      "http with long polls": { scheme: "ws", polls: "long" },
      "http with short polls": { scheme: "ws", polls: "short" },
    }).map(([name, kind]) => [
      inside ? `${name} inside ${inside}` : name,
      { ...kind, inside, overHttp: true },
    ])
  )),
};

for (const [name, kind] of Object.entries(KINDS)) {
  Deno.test(`${name}: writes of every size arrive intact, both ways at once`, async () => {
    await using pair = await linkPair(kind);
    const sizes = [1, 2, 125, 126, 127, 129, 65535, 65536, 65537, 330_000, 3_000_001];
    const bytes = noise(sizes.reduce((sum, size) => sum + size));
    const carry = async (from, to, step) => {
      const reading = readExactly(to, bytes.length, step);
      let at = 0;
      for (const size of sizes) await writeAll(from, bytes.subarray(at, at += size));
      assert.equal(Buffer.compare(await reading, bytes), 0);
    };
    await Promise.all([carry(pair.client, pair.server, 4099), carry(pair.server, pair.client)]);
  });

  Deno.test(`${name}: each end knows its peer`, async () => {
    await using pair = await linkPair(kind);
    for (const { peer } of [pair.client, pair.server]) {
      assert.equal(peer.transport, kind.overHttp ? kind.scheme.replace("ws", "http") : kind.scheme);
      const local = { unix: /test\.sock$/, memory: /^[\w-]{36}$/ }[kind.scheme];
      assert.match(peer.address, local ?? /^127\.0\.0\.1:\d+$/);
    }
  });

  Deno.test(`${name}: only the client of a TLS server is asked to reply to every read`, async () => {
    await using pair = await linkPair(kind);
    assert.equal(pair.client.needsReplies, ["tls", "wss"].includes(kind.scheme) && !kind.overHttp);
    assert.equal(pair.server.needsReplies, false);
  });

  for (const [closer, other] of [["client", "server"], ["server", "client"]]) {
    // Between two polls, only missed heartbeats show that a client has gone.
    if (kind.polls && closer === "client") continue;
    Deno.test(`${name}: a ${closer}'s close settles its read and follows its last write`, async () => {
      await using pair = await linkPair(kind);
      const pending = readToEnd(pair[closer]);
      const heard = readToEnd(pair[other]);
      await writeAll(pair[closer], new TextEncoder().encode("goodbye"));
      pair[closer].close();
      pair[closer].close();
      assert.equal(await pending, "");
      assert.equal(await heard, "goodbye");
      await assert.rejects(async () => await pair[closer].write(Uint8Array.of(1)));
    });
  }
}

for (const name of [...SCHEMES, "http", ...HOSTS.map((host) => `http inside ${host}`)]) {
  for (const writer of ["client", "server"]) {
    Deno.test(`${name}: a ${writer}'s writes wait for a reader, until it closes`, async () => {
      await using pair = await linkPair({ ...KINDS[name], hasRelay: true });
      pair.relay.pause();
      const bytes = new Uint8Array(64 * 2 ** 20);
      const writing = writeAll(pair[writer], bytes);
      await carryOnAnotherLink(KINDS[name], writer, bytes.length);
      assert.equal(await hasSettled(writing), false);
      pair[writer].close();
      await assert.rejects(writing);
    });
  }
}

for (const scheme of SCHEMES) {
  Deno.test(`${scheme}: a closed listener refuses dials, and its links go on`, async () => {
    await using pair = await linkPair({ scheme });
    await pair.listener.close();
    await assert.rejects(dial(pair.listener.url), /refused|No such file|ENOENT/i);
    await pair.client.write(Uint8Array.of(7));
    assert.deepEqual(await readExactly(pair.server, 1), Uint8Array.of(7));
  });

  Deno.test(`${scheme}: an address that is in use rejects`, async () => {
    using folder = tempFolder();
    await using first = await listen(freeUrl(scheme, folder));
    await assert.rejects(listen(first.url), /in use/);
  });

  Deno.test(`${scheme}: a dial that is already aborted rejects with the reason`, async () => {
    using folder = tempFolder();
    await using listener = await listen(freeUrl(scheme, folder));
    await assert.rejects(dial(listener.url, {}, AbortSignal.abort(new Error("stop"))), /stop/);
  });
}

for (const scheme of ["tls", "ws", "wss"]) {
  // Deno's client lets go of a socket in the middle of a TLS handshake only once the peer closes it.
  const hangsUp = scheme === "ws" || !onDeno;

  Deno.test(`${scheme}: aborting a dial to a silent server rejects it`, async () => {
    await using silent = await listen(freeUrl("tcp"));
    const controller = new AbortController();
    const dialling = dial(silent.url.replace("tcp", scheme), {}, controller.signal);
    const link = await silent.next();
    await readExactly(link, 1);
    controller.abort(new Error("too slow"));
    await assert.rejects(dialling, /too slow/);
    if (hangsUp) await readToEnd(link);
  });

  Deno.test(`${scheme}: a silent client is handed over at once, so it can be dropped`, async () => {
    await using listener = await listen(freeUrl(scheme));
    using silent = await Deno.connect({ port: Number(new URL(listener.url).port) });
    const link = await listener.next();
    const reading = link.read(new Uint8Array(1));
    link.close();
    await assert.rejects(reading);
    assert.equal(await readToEnd(silent), "");
  });
}

Deno.test("a URL that cannot work is refused with the cause", () => {
  for (
    const [url, cause] of [
      ["http://example.com", /starts with one of tcp:\/\/, tls:/],
      ["localhost:7000", /not a valid URL/],
      ["tcp://localhost:99999", /not a valid URL/],
      ["tls://localhost", /has no port/],
      ["unix://app.sock", /not an absolute path/],
      ["unix:///", /not an absolute path/],
      ["unix:///tmp/100%.sock", /stray %/],
      ["ws://localhost/#top", /# part/],
      ["wss://me:hunter2@localhost/", /^(?!.*hunter2).*pass credentials/],
    ]
  ) assert.throws(() => parseUrl(url), { name: "TypeError", message: cause });
  assert.equal(parseUrl(" WSS://Example.com/a?b=c\r\n").href, "wss://example.com/a?b=c");
});
