import assert from "node:assert/strict";
import { inspect } from "node:util";
import fc from "npm:fast-check@^4.3.0";
import { FrameReader } from "../../codec/frame_reader.ts";
import { connect, serve } from "../../mod.ts";
import { showUrl } from "../../transport/urls.ts";
import { rejection } from "../support/pair.ts";

Deno.test("a URL is shown with all that is not secret", () => {
  for (
    const [text, shown = text] of [
      ["tcp://[::1]:7000"],
      ["localhost:7000"],
      ["unix:///run/user@1000/app.sock"],
      ["wss://host/@room?email=a@b#top", "wss://host/@room"],
      ["htp://me:secret@host/", "htp://…@host/"],
      ["me:secret@host:7000?token=secret", "…@host:7000"],
      ["ws://host:99999/live?token=secret", "ws://host:99999/live"],
    ]
  ) assert.equal(showUrl(text), shown);
});

Deno.test("no password or query value is shown, however the URL is mistyped", () => {
  const start = fc.constantFrom(
    "ws://",
    "htp://",
    "tcp:/",
    "tcp//",
    "",
    "//",
    " wss://",
    "unix://",
  );
  const host = fc.constantFrom("host", "host:1/path", "host:99999", "[::1", "", "ho st");
  const unit = fc.constantFrom("Z", "Z", ..."@/?#:=% \n\\");
  const secret = fc.string({ unit }).map((text) => `Z${text}Z`);
  fc.assert(
    fc.property(start, host, secret, (start, host, secret) => {
      assert.doesNotMatch(showUrl(`${start}me:${secret}@${host}`), /Z/i);
      assert.doesNotMatch(showUrl(`${start}${host}?token=${secret}`), /Z/i);
      assert.doesNotMatch(showUrl(`${start}me:${secret}@${host}?token=${secret}`), /Z/i);
    }),
    { seed: 1, numRuns: 3_000 },
  );
  for (const password of ["12/Z", "/Z==", "12?Z", "12#Z"]) {
    assert.doesNotMatch(showUrl(`ws://me:${password}@host/`), /Z|12/);
  }
});

Deno.test("the errors of connect and serve, and their causes, quote no secret", async () => {
  await using server = await serve("ws://127.0.0.1:0/live");
  const { host } = new URL(server.url);
  const attempts = [
    () => serve(`wss://127.0.0.1:0/?token=hunter2`),
    () => serve([], { origins: ["https://me:hunter2@host/path"] }),
  ];
  for (
    const url of [
      `htp://me:hunter2@${host}/`,
      `ws://me:a@hunter2/b@${host}/`,
      `ws://${host}/?token=hunter2`,
      `ws://${host}/?token=hunter2#top`,
      "tcp://127.0.0.1?token=hunter2",
      "unix:///app.sock?token=hunter2",
    ]
  ) attempts.push(() => connect(url), () => serve(url));
  for (const attempt of attempts) {
    assert.doesNotMatch(inspect(await rejection(attempt()), { depth: 9 }), /hunter2/);
  }
});

Deno.test("a WebSocket request to a TCP port is described without its query", () => {
  const bytes = new TextEncoder().encode("GET /?t=hunter2 HTTP/1.1");
  assert.throws(() => new FrameReader().read(bytes, bytes.length), {
    message: /it sent "GET \/\?…"$/,
  });
});
