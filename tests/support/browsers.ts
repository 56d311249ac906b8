/** Real browsers. `CHROMIUM` names one that is not on the PATH. */
import { writeFileSync } from "node:fs";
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

export async function startChromium() {
  const { chromium } = await import("npm:playwright-core@^1.56.0");
  return await chromium.launch({ executablePath: CHROMIUM.path, args: ["--disable-quic"] });
}

/** Playwright cannot drive a stock Firefox, so the page has to report for itself. */
export function openInFirefox(url) {
  const profile = tempFolder();
  const lines = Object.entries(LOOPBACK_ONLY)
    .map(([name, value]) => `user_pref("${name}", ${JSON.stringify(value)});\n`);
  writeFileSync(`${profile.path}/user.js`, lines.join(""));
  const args = ["--headless", "--no-remote", "--profile", profile.path, url];
  const firefox = new Running(FIREFOX.path, args, { env: { HOME: profile.path } });
  return {
    async [Symbol.asyncDispose]() {
      await firefox.kill("SIGTERM");
      profile[Symbol.dispose]();
    },
  };
}
