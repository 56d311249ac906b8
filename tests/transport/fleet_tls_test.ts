/** Client certificates, and certificates that change while a server runs. */
import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect as connectPlain } from "node:net";
import { connect as connectSecurely } from "node:tls";
import { connect, serve } from "../../mod.ts";
import { makeCertificates } from "../support/certificates.ts";
import { Running } from "../support/cli.ts";
import { range, test } from "../support/pair.ts";
import { RUN, tempFolder } from "../support/runtime.ts";
import { ca, cert, CLIENT, freeUrl, key, startSite } from "../support/transports.ts";
import { hello } from "../support/wire.ts";

const [device, stranger] = await Promise.all(
  ["sensor-7", "stranger"].map((name) => makeCertificates({ hosts: [name] })),
);
const expired = await makeCertificates({ hosts: ["sensor-0"], expired: true });
const renewed = await makeCertificates();

const FLEET = { cert, key, clientCaCerts: [device.ca, expired.ca] };
const OPTIONS = {
  authenticate: (_, { certificate }) =>
    certificate instanceof X509Certificate && certificate.subject,
  methods: { whoAmI: (_, { session }) => session.identity },
};
const as = ({ cert, key }, caCerts = [ca]) => ({ tls: { caCerts, cert, key } });

async function nameAt(url, options) {
  await using client = await connect(url, options);
  return await client.call("whoAmI");
}

for (const scheme of ["tls", "wss"]) {
  test(`${scheme}: only a client whose certificate is trusted reaches authenticate`, async () => {
    let asked = 0;
    const authenticate = (...args) => (asked++, OPTIONS.authenticate(...args));
    await using server = await serve(freeUrl(scheme), { ...OPTIONS, authenticate, tls: FLEET });
    for (const options of [CLIENT, as(stranger), as(expired)]) {
      await assert.rejects(connect(server.url, options), {
        name: "ConnectError",
        message: /client certificate/,
      });
    }
    assert.equal(await nameAt(server.url, as(device)), "CN=sensor-7");
    assert.equal(asked, 1);
    await assert.rejects(connect(server.url, as(expired)), /certificate CN=sensor-0 expired on /);
  });

  test(`${scheme}: with no authenticate, a plain port is no way round the demand`, async () => {
    const urls = [freeUrl(scheme), freeUrl("ws")];
    await using server = await serve(urls, { methods: OPTIONS.methods, tls: FLEET });
    await nameAt(server.urls[0], as(device));
    await assert.rejects(connect(server.urls[1]), /refused: it takes only clients that show a/);
  });

  test(`${scheme}: a client with a certificate still checks the server's`, async () => {
    await using server = await serve(freeUrl(scheme), { ...OPTIONS, tls: FLEET });
    await assert.rejects(connect(server.url, as(device, [renewed.ca])), /no trusted authority/);
  });

  test(`${scheme}: setTls applies to new links, drops none, and keeps the demand`, async () => {
    await using server = await serve(freeUrl(scheme), { ...OPTIONS, tls: FLEET });
    await using before = await connect(server.url, as(device));
    assert.throws(
      () => server.setTls({ cert, key: renewed.key }),
      /cannot use the TLS cert and key/,
    );
    assert.equal(await nameAt(server.url, as(device)), "CN=sensor-7");

    server.setTls({ cert: renewed.cert, key: renewed.key });
    await assert.rejects(connect(server.url, as(device)), /no trusted authority/);
    await assert.rejects(connect(server.url, as({}, [renewed.ca])), /client certificate/);
    assert.equal(await nameAt(server.url, as(device, [renewed.ca])), "CN=sensor-7");

    server.setTls({ cert, key, clientCaCerts: [stranger.ca] });
    await assert.rejects(connect(server.url, as(device)), /client certificate/);
    assert.equal(await nameAt(server.url, as(stranger)), "CN=stranger");
    server.setTls({ clientCaCerts: [device.ca] });
    assert.equal(await nameAt(server.url, as(device)), "CN=sensor-7");
    assert.throws(
      () => server.setTls({ cert, key, clientCaCerts: undefined }),
      /clientCaCerts is undefined/,
    );
    assert.throws(() => server.setTls({}), /needs the option tls: \{ cert, key \}/);
    assert.deepEqual([await before.call("whoAmI"), before.stats.reconnects], ["CN=sensor-7", 0]);
  });

  test(`${scheme}: setTls begins to demand certificates, or says that it cannot`, async () => {
    await using server = await serve(freeUrl(scheme), { ...OPTIONS, tls: { cert, key } });
    if (process.versions.bun) return assert.throws(() => server.setTls(FLEET), /on Bun/);
    server.setTls(FLEET);
    await assert.rejects(connect(server.url, CLIENT), /client certificate/);
    assert.equal(await nameAt(server.url, as(device)), "CN=sensor-7");
  });

  test(`${scheme}: stalled handshakes give their descriptors back`, async () => {
    using folder = tempFolder();
    const main = `${folder.path}/main.mjs`;
    writeFileSync(
      main,
      `import { serve } from "${import.meta.resolve("../../mod.ts")}";
      const options = { tls: ${JSON.stringify({ cert, key })}, handshakeTimeoutMs: 500 };
      const server = await serve("${freeUrl(scheme)}", { ...options, onError() {} });
      // Any Deno program panics if its descriptors run out in its first half second.
      setTimeout(() => console.log("listening on", server.url), 1000);`,
    );
    const line = 'ulimit -n 256; exec "$@"';
    await using server = new Running("sh", ["-c", line, "sh", process.execPath, ...RUN, main]);
    const url = await server.url();
    await Promise.all(
      range(300).map((index) => {
        const socket = connectPlain(new URL(url).port, "127.0.0.1").resume();
        if (index % 2) socket.write(Uint8Array.of(0x16, 3, 1));
        return once(socket, "close").catch(() => {});
      }),
    );
    await (await connect(url, CLIENT)).close();
  });
}

test("a mistake in a demand for certificates is refused", async () => {
  const url = freeUrl("tls");
  await assert.rejects(serve(url, { tls: { ...FLEET, clientCaCerts: [] } }), /is empty/);
  await assert.rejects(serve(url, { tls: { ...FLEET, clientCaCerts: ca } }), /must be an array/);
  await assert.rejects(serve(freeUrl("ws"), { tls: FLEET }), /needs a tls:\/\/ or wss:\/\/ URL/);
  await using server = await serve(freeUrl("tcp"));
  assert.throws(() => server.setTls(FLEET), /needs a server on tls:/);
  await assert.rejects(connect(url, as({ cert })), /key is not PEM text/);
});

test("an attached server sees a certificate only if the HTTPS server trusts it", async () => {
  const tls = { cert, key, ca: device.ca, requestCert: true, rejectUnauthorized: false };
  await using site = await startSite("wss://127.0.0.1:0/", () => {}, { tls });
  await using server = await serve([], OPTIONS);
  server.attach(site.http);
  assert.equal(await nameAt(site.url, as(device)), "CN=sensor-7");
  await assert.rejects(connect(site.url, as(stranger)), { name: "ConnectError" });
});

/** Dials with the TLS session that it was last given, and resolves to whether it was welcomed. */
function resumingClient(identity) {
  let session;
  return async ({ url }) => {
    const { cert, key } = identity;
    const socket = connectSecurely({
      host: "127.0.0.1",
      port: Number(new URL(url).port),
      ca,
      cert,
      key,
      session,
    });
    socket.on("session", (next) => session = next).on("error", () => {});
    socket.write(hello({ id: crypto.randomUUID() }));
    const closed = new Promise((resolve) => socket.on("close", () => resolve(false)));
    return await Promise.race([
      new Promise((resolve) => socket.once("data", () => resolve(true))),
      closed,
    ])
      .finally(() => socket.destroy());
  };
}

test("resuming a TLS session gets nobody past a server's own authorities", async () => {
  const a = await serve(freeUrl("tls"), { tls: FLEET });
  const b = await serve(freeUrl("tls"), { tls: { cert, key, clientCaCerts: [stranger.ca] } });
  const isWelcomeAt = resumingClient(device);
  const verdicts = [
    await isWelcomeAt(a),
    await isWelcomeAt(a),
    await isWelcomeAt(b),
    await isWelcomeAt(a),
  ];
  a.setTls({ cert, key, clientCaCerts: [stranger.ca] });
  verdicts.push(await isWelcomeAt(a));
  await Promise.all([a, b].map((server) => server.shutdown({ timeoutMs: 0 })));
  assert.deepEqual(verdicts, [true, true, false, true, false]);
});

test("a client that hangs up in its handshake, or before it, is let go of at once", async () => {
  const errors = [];
  const options = { handshakeTimeoutMs: 600_000, onError: (error) => errors.push(error) };
  await using server = await serve(freeUrl("tls"), { ...options, tls: { cert, key } });
  const dial = () => connectPlain({ port: Number(new URL(server.url).port), host: "127.0.0.1" });
  await Promise.all(
    range(20).map(async (index) => {
      const socket = dial().on("error", () => {}).resume();
      await once(socket, "connect");
      if (index % 2) socket.resetAndDestroy();
      else socket.end(Uint8Array.of(0x16, 3, 1));
      await new Promise((resolve) => socket.on("close", resolve));
    }),
  );
  await (await connect(server.url, CLIENT)).close();
  assert.deepEqual(errors, []);
});

test("an intermediate authority is enough to trust its clients", async () => {
  const issued = await makeCertificates({ hosts: ["sensor-8"], intermediate: true });
  const tls = { cert, key, clientCaCerts: [issued.ca] };
  await using server = await serve(freeUrl("tls"), { ...OPTIONS, tls });
  assert.equal(await nameAt(server.url, as(issued)), "CN=sensor-8");
  server.setTls(tls);
  assert.equal(await nameAt(server.url, as(issued)), "CN=sensor-8");
});
