/** The `holdfast` command as one file that Node can parse, with its page inside. */
import { build } from "npm:esbuild@^0.28.2";
import { fileURLToPath } from "node:url";

/** The file imports the library from the folder above its own, with this extension. */
export async function buildCommand(outfile: string, extension: string): Promise<void> {
  await build({
    entryPoints: [fileURLToPath(new URL("../cli/main.ts", import.meta.url))],
    outfile,
    bundle: true,
    format: "esm",
    platform: "node",
    target: "es2022",
    banner: { js: "#!/usr/bin/env node" },
    plugins: [{
      name: "library",
      setup(bundler) {
        bundler.onResolve({ filter: /^\.\.\/.*\.ts$/ }, ({ path }) => (
          { path: path.replace(/\.ts$/, extension), external: true }
        ));
      },
    }],
  });
}
