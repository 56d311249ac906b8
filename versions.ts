/** The oldest runtimes that work. `docs/installing.md` says what each version brings. */

const OLDEST = { deno: "2.0.6", bun: "1.5.0", node: "22.16.0" };

/** Throws an error that says so if this runtime is too old, which would otherwise fail obscurely. */
export function checkRuntime(newer: Partial<typeof OLDEST> = {}, what = "Holdfast"): void {
  const versions: Record<string, string | undefined> = globalThis.process?.versions ?? {};
  // The other two claim a version of Node as well.
  const [name, oldest] = Object.entries({ ...OLDEST, ...newer }).find(([name]) => versions[name]) ??
    [];
  if (name && versions[name]!.localeCompare(oldest!, "en", { numeric: true }) < 0) {
    const shown = name[0].toUpperCase() + name.slice(1);
    throw new Error(`${what} needs ${shown} ${oldest} or later, and this is ${versions[name]}`);
  }
  if (!("withResolvers" in Promise && "canParse" in URL)) {
    throw new Error("Holdfast needs Chrome 120, Firefox 121, Safari 17.4 or a later browser");
  }
}
