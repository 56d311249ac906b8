/** Runs the `holdfast` command as a real process. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { constants } from "node:os";
import { fileURLToPath } from "node:url";
import { RUN } from "./runtime.ts";

export const MAIN = fileURLToPath(new URL("../../cli/main.ts", import.meta.url));

/** The path of a program on the PATH. Tests skip without it, except in CI, where they fail. */
export function findProgram(...names) {
  const folders = process.env.PATH.split(":");
  const path = names.flatMap((name) => folders.map((folder) => `${folder}/${name}`)).find(
    existsSync,
  );
  return { path: path ?? names[0], ignore: !path && process.env.CI !== "true" };
}

/** `input` is all of stdin. `null` leaves stdin open, for `write` and `endInput`. */
export function holdfast(args, options) {
  return new Running(process.execPath, [...RUN, MAIN, ...args], options);
}

export class Running {
  #child;
  #chunks = { stdout: [], stderr: [] };
  #changed = Promise.withResolvers();
  #over = false;

  constructor(program, args, { input = "", env = {}, cwd } = {}) {
    const { HOLDFAST_TOKEN: _, ...inherited } = process.env;
    const child = this.#child = spawn(program, args, {
      cwd,
      env: { ...inherited, NO_COLOR: "1", ...env },
    });
    // A process that has exited takes no input, which is for the test to judge by other means.
    child.stdin.on("error", () => {});
    if (input !== null) child.stdin.end(input);
    for (const [name, chunks] of Object.entries(this.#chunks)) {
      child[name].on("data", (chunk) => {
        chunks.push(chunk);
        this.#changed.resolve();
        this.#changed = Promise.withResolvers();
      });
    }
    /** Resolves to `{ code, bytes, stdout, stderr }`. */
    this.done = once(child, "close").then(([code, signal]) => {
      this.#over = true;
      this.#changed.resolve();
      const bytes = Buffer.concat(this.#chunks.stdout);
      code ??= 128 + constants.signals[signal];
      return { code, bytes, stdout: String(bytes), stderr: this.#text("stderr") };
    });
  }

  write(data) {
    return new Promise((resolve) => this.#child.stdin.write(data, () => resolve()));
  }

  endInput() {
    return Promise.resolve(void this.#child.stdin.end());
  }

  /** As `| head` does. */
  closeOutput() {
    this.#child.stdout.destroy();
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
    // On Deno, the child's own `kill` would close its streams first.
    const { pid, exitCode, signalCode } = this.#child;
    if (pid && exitCode === null && signalCode === null) {
      try {
        process.kill(pid, signal);
      } catch (error) {
        if (error.code !== "ESRCH") throw error;
      }
    }
    return this.done;
  }

  async [Symbol.asyncDispose]() {
    await Promise.all([this.kill("SIGKILL"), this.endInput()]);
  }

  #text(name) {
    return String(Buffer.concat(this.#chunks[name]));
  }
}

/** Runs a shell command in which `holdfast` is the command under test. */
export function shell(line, options) {
  return new Running("sh", ["-c", expand(line)], withPaths(options));
}

export const SCRIPT = process.platform === "linux" ? findProgram("script") : { ignore: true };

/** Like `shell`, on a terminal that stays open. What it shows arrives as stdout. */
export function terminal(line, options) {
  const args = ["-qec", expand(line), "/dev/null"];
  return new Running(SCRIPT.path, args, withPaths({ input: null, ...options }));
}

function expand(line) {
  return line.replace("holdfast", `exec "$RUNTIME" ${RUN.join(" ")} "$MAIN"`);
}

function withPaths(options) {
  return { ...options, env: { RUNTIME: process.execPath, MAIN, SHELL: "/bin/sh" } };
}
