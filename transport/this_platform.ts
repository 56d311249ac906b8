/** Picks the platform. For a browser, `package.json` has bundlers take `browser.ts` in place of this. */
import { platform as browserPlatform } from "./browser.ts";
import { denoPlatform } from "./deno/platform.ts";
import { nodePlatform } from "./node/platform.ts";
import type { Platform } from "./platform.ts";

// A page may have a stand-in for `process`, but none with this.
const hasNodeModules = typeof globalThis.process?.getBuiltinModule === "function";

export const platform: Platform = denoPlatform() ??
  (hasNodeModules ? nodePlatform() : browserPlatform);
