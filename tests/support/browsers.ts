/** Real browsers. `CHROMIUM` names one that is not on the PATH. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { findProgram, Running } from "./cli.ts";
import { tempFolder } from "./runtime.ts";

export const CHROMIUM = process.env.CHROMIUM
  ? { path: process.env.CHROMIUM, ignore: false }
  : findProgram("chromium", "chromium-browser", "google-chrome");
export const FIREFOX = findProgram("firefox-esr", "firefox");

/** Firefox never uses a proxy for loopback, so these keep it from reaching anything else. */
const LOOPBACK_ONLY = {
  "network.proxy.type": 1,
  "network.proxy.socks": "127.0.0.1",
  "network.proxy.socks_port": 1,
  "network.proxy.socks_remote_dns": true,
  "network.proxy.failover_direct": false,
  "network.proxy.allow_bypass": false,
  "network.connectivity-service.enabled": false,
  "network.captive-portal-service.enabled": false,
  "network.dns.disablePrefetch": true,
};

/** Resolves to the script that `deno bundle` makes of the file at this URL. */
export async function bundleForBrowser(entry, ...flags) {
  const args = ["bundle", "-q", "--platform=browser", ...flags, fileURLToPath(entry)];
  await using bundler = new Running(Deno.execPath(), args);
  const { code, stdout, stderr } = await bundler.done;
  assert.equal(code, 0, stderr);
  return stdout;
}

export async function startChromium() {
  const { chromium } = await import("npm:playwright-core@^1.56.0");
  return await chromium.launch({ executablePath: CHROMIUM.path, args: ["--disable-quic"] });
}

/** A host name for 127.0.0.1 that browsers do not count as secure. */
export const INSECURE_HOST = "insecure.test";

const FIREFOX_SETTINGS = {
  ...LOOPBACK_ONLY,
  "network.dns.localDomains": INSECURE_HOST,
  "network.proxy.no_proxies_on": INSECURE_HOST,
  "dom.disable_open_during_load": false,
  "dom.popup_maximum": -1,
  "dom.min_background_timeout_value": 4,
  "dom.timeout.enable_budget_timer_throttling": false,
  "browser.sessionstore.resume_from_crash": false,
  "toolkit.startup.max_resumed_crashes": -1,
};
const CHROMIUM_FLAGS = [
  ...["--headless", "--no-sandbox", "--no-first-run", "--disable-gpu", "--disable-quic"],
  ...["--disable-background-networking", "--disable-component-update", "--no-proxy-server"],
  ...["--disable-popup-blocking", "--disable-background-timer-throttling"],
  // Without this, a headless Chromium exits once its page has loaded.
  "--remote-debugging-port=0",
  `--host-resolver-rules=MAP ${INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
];

/**
 * A browser as a person runs it, on a profile that outlasts it. Nothing drives it, so its pages have
 * to report for themselves. `settings` are Firefox's preferences.
 */
export function browserProfile(browser, settings = {}) {
  const profile = tempFolder();
  const lines = Object.entries({ ...FIREFOX_SETTINGS, ...settings })
    .map(([name, value]) => `user_pref("${name}", ${JSON.stringify(value)});\n`);
  writeFileSync(`${profile.path}/user.js`, lines.join(""));
  const args = browser === FIREFOX
    ? ["--headless", "--no-remote", "--profile", profile.path]
    : [...CHROMIUM_FLAGS, `--user-data-dir=${profile.path}`];
  let running;
  return {
    start(url) {
      const env = { ...process.env, HOME: profile.path, TMPDIR: profile.path };
      // It leads a process group of its own, which is how its helpers die with it.
      const child = spawn(browser.path, [...args, url], { env, detached: true, stdio: "ignore" });
      running = { pid: child.pid, exited: once(child, "exit") };
    },
    /** Ends every process of the browser at once, as a crash would. */
    async kill() {
      if (!running) return;
      const { pid, exited } = running;
      running = undefined;
      process.kill(-pid, "SIGKILL");
      await exited;
    },
    async [Symbol.asyncDispose]() {
      await this.kill();
      rmSync(profile.path, { recursive: true, force: true, maxRetries: 10 });
    },
  };
}

export function openInFirefox(url) {
  const firefox = browserProfile(FIREFOX);
  firefox.start(url);
  return firefox;
}
