import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";

function soak(...denoFlags) {
  const flags = ["-q", "-A", "--v8-flags=--expose-gc", ...denoFlags];
  return spawnSync(Deno.execPath(), ["run", ...flags, "tests/soak/main.ts", "--minutes=0.05"], {
    cwd: new URL("../../", import.meta.url),
    encoding: "utf8",
    timeout: 300_000,
  });
}

Deno.test("a short soak delivers everything, leaks nothing and exits by itself", () => {
  const { status, stdout, stderr } = soak();
  assert.equal(status, 0, stderr);
  assert.match(stdout, /^ok: /m);
});

Deno.test("the soak catches planted leaks of memory, timers and sockets", () => {
  const { status, stderr } = soak("--preload=./tests/fixtures/planted_leaks.ts");
  assert.equal(status, 1);
  assert.match(stderr, /heap grew/);
  assert.match(stderr, /timers left after shutdown/);
  assert.match(stderr, /descriptors left after shutdown/);
});
