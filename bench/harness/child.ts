/** Starts a measured process, and calls the functions that its role exports. */
import { type ChildProcess, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const WORKER = fileURLToPath(new URL("worker.ts", import.meta.url));
const WEATHER = fileURLToPath(new URL("weather.ts", import.meta.url));
const CALL_TIMEOUT_MS = 120_000;
const EXIT_TIMEOUT_MS = 10_000;

type Args<F> = F extends (...args: infer A) => unknown ? A : never;
type Result<F> = F extends (...args: never[]) => infer R ? Awaited<R> : never;

/** The command line that runs a module of `roles/` in Deno. */
export function denoCommand(role: URL, flags: string[] = []): string[] {
  if (Deno.args.includes("--weathered")) flags = [...flags, `--preload=${WEATHER}`];
  return [Deno.execPath(), "run", "-A", "--v8-flags=--expose-gc", ...flags, WORKER, role.href];
}

export function profileFlags(folder: string | undefined, label: string): string[] {
  if (!folder) return [];
  const name = label.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  return [
    "--cpu-prof",
    "--cpu-prof-md",
    `--cpu-prof-dir=${folder}`,
    `--cpu-prof-name=${name}.cpuprofile`,
  ];
}

export class Child<Role> implements AsyncDisposable {
  readonly #label: string;
  readonly #process: ChildProcess;
  readonly #exited: Promise<string>;
  readonly #pending = new Map<number, (result: unknown) => void>();
  #nextId = 0;
  #stderr = "";

  constructor(label: string, [program, ...args]: string[]) {
    this.#label = label;
    this.#process = spawn(program, args);
    this.#exited = new Promise((resolve) => {
      this.#process.on(
        "close",
        (code, signal) => resolve(`ended with ${signal ?? `code ${code}`}`),
      );
      this.#process.on("error", (error) => resolve(`did not start: ${error.message}`));
    });
    // A write to a process that has died is reported through `#exited`.
    this.#process.stdin!.on("error", () => {});
    this.#process.stderr!.setEncoding("utf8").on("data", (text) => this.#stderr += text);
    createInterface({ input: this.#process.stdout! }).on("line", (line) => {
      if (!line.startsWith('{"id":')) return console.error(`${label}: ${line}`);
      const { id, result } = JSON.parse(line);
      this.#pending.get(id)?.(result);
    });
  }

  async call<Name extends keyof Role & string>(
    name: Name,
    ...args: Args<Role[Name]>
  ): Promise<Result<Role[Name]>> {
    const id = this.#nextId++;
    const { promise, resolve, reject } = Promise.withResolvers<unknown>();
    const fail = (how: string) =>
      reject(new Error(`${this.#label} ${how} during ${name}()\n${this.#stderr}`));
    const timer = setTimeout(fail, CALL_TIMEOUT_MS, `was silent for ${CALL_TIMEOUT_MS} ms`);
    this.#exited.then(fail);
    this.#pending.set(id, resolve);
    this.#process.stdin!.write(`${JSON.stringify({ id, name, args })}\n`);
    try {
      return await promise as Result<Role[Name]>;
    } finally {
      clearTimeout(timer);
      this.#pending.delete(id);
    }
  }

  /** Ends the process as a crash would. */
  async kill(): Promise<void> {
    this.#process.kill("SIGKILL");
    await this.#exited;
  }

  /** Lets the process end by itself, which is when Deno writes its CPU profile. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.#process.stdin!.end();
    const timer = setTimeout(() => this.#process.kill("SIGKILL"), EXIT_TIMEOUT_MS);
    await this.#exited;
    clearTimeout(timer);
  }
}
