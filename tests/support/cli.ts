/** Runs the `holdfast` command as a real process. */
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const MAIN = fileURLToPath(new URL("../../cli/main.ts", import.meta.url));

/** The path of a program on the PATH. Tests skip without it, except in CI, where they fail. */
export function findProgram(...names) {
  const folders = Deno.env.get("PATH").split(":");
  const path = names.flatMap((name) => folders.map((folder) => `${folder}/${name}`)).find(
    existsSync,
  );
  return { path: path ?? names[0], ignore: !path && Deno.env.get("CI") !== "true" };
}

/** `input` is all of stdin. `null` leaves stdin open, for `write` and `endInput`. */
export function holdfast(args, options) {
  return new Running(Deno.execPath(), ["run", "-q", "-A", MAIN, ...args], options);
}

export class Running {
  #child;
  #stdin;
  #chunks = { stdout: [], stderr: [] };
  #readers = {};
  #changed = Promise.withResolvers();
  #over = false;

  constructor(program, args, { input = "", env = {}, cwd } = {}) {
    const { HOLDFAST_TOKEN: _, ...inherited } = Deno.env.toObject();
    this.#child = new Deno.Command(program, {
      args,
      cwd,
      clearEnv: true,
      env: { ...inherited, NO_COLOR: "1", ...env },
      stdin: "piped",
      stdout: "piped",
      stderr: "piped",
    }).spawn();
    this.#stdin = this.#child.stdin.getWriter();
    if (input !== null) this.write(input).then(() => this.endInput());
    /** Resolves to `{ code, bytes, stdout, stderr }`. */
    this.done = Promise.all([this.#child.status, this.#collect("stdout"), this.#collect("stderr")])
      .then(([{ code }]) => {
        this.#over = true;
        this.#changed.resolve();
        const bytes = Buffer.concat(this.#chunks.stdout);
        return { code, bytes, stdout: String(bytes), stderr: this.#text("stderr") };
      });
  }

  /** A process that has exited takes no input, which is for the test to judge by other means. */
  write(data) {
    return this.#stdin.write(Buffer.from(data)).catch(() => {});
  }

  endInput() {
    return this.#stdin.close().catch(() => {});
  }

  /** As `| head` does. */
  closeOutput() {
    return this.#readers.stdout.cancel();
  }

  /** Resolves to the first match in stdout or stderr. */
  async sees(pattern) {
    while (true) {
      const text = this.#text("stdout") + this.#text("stderr");
      const match = pattern.exec(text);
      if (match) return match;
      if (this.#over) throw new Error(`the process exited without ${pattern}:\n${text}`);
      await this.#changed.promise;
    }
  }

  /** The URL that a server has printed. */
  async url() {
    return (await this.sees(/(?:listening|server) on (\S+)\r?\n/))[1];
  }

  kill(signal) {
    if (!this.#over) this.#child.kill(signal);
    return this.done;
  }

  async [Symbol.asyncDispose]() {
    await this.#child[Symbol.asyncDispose]();
    await Promise.all([this.endInput(), this.done]);
  }

  async #collect(name) {
    const reader = this.#readers[name] = this.#child[name].getReader();
    for (let next; !(next = await reader.read()).done;) {
      this.#chunks[name].push(next.value);
      this.#changed.resolve();
      this.#changed = Promise.withResolvers();
    }
  }

  #text(name) {
    return String(Buffer.concat(this.#chunks[name]));
  }
}

/** Runs a shell command in which `holdfast` is the command under test. */
export function shell(line, options) {
  return new Running("sh", ["-c", expand(line)], withPaths(options));
}

export const SCRIPT = Deno.build.os === "linux" ? findProgram("script") : { ignore: true };

/** Like `shell`, on a terminal that stays open. What it shows arrives as stdout. */
export function terminal(line, options) {
  const args = ["-qec", expand(line), "/dev/null"];
  return new Running(SCRIPT.path, args, withPaths({ input: null, ...options }));
}

function expand(line) {
  return line.replace("holdfast", 'exec "$DENO" run -q -A "$MAIN"');
}

function withPaths(options) {
  return { ...options, env: { DENO: Deno.execPath(), MAIN, SHELL: "/bin/sh" } };
}
