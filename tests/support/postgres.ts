/** A real Postgres and PgBouncer on ports of their own, and the faults that they can have. */
import { type ChildProcess, execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import {
  chmodSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
// @ts-types="npm:@types/pg@^8.15.0"
import pg from "npm:pg@^8.16.0";
import { freePort } from "./ports.ts";
import { tempFolder } from "./runtime.ts";

const DEBIAN = "/usr/lib/postgresql";
const runs = (program: string) => !spawnSync(program, ["--version"]).error;

/** What starts the paths of `postgres` and `initdb`. Debian keeps them off the PATH. */
const FOLDER = [
  "",
  ...existsSync(DEBIAN) ? readdirSync(DEBIAN).map((v) => `${DEBIAN}/${v}/bin/`) : [],
]
  .find((folder) => runs(`${folder}initdb`));

/** For a test's `ignore`. In CI a missing program fails the test instead. */
const isMissing = (isThere: unknown) => !isThere && process.env.CI !== "true";
export const postgresMissing = isMissing(FOLDER !== undefined);
export const bouncerMissing = postgresMissing || isMissing(runs("pgbouncer"));
/** `POSTGRES_12` is the folder of a version that is too old. */
export const oldPostgresMissing = isMissing(process.env.POSTGRES_12);

/** Neither program runs as root. */
const AS_USER = process.getuid!() === 0 ? { uid: 65534, gid: 65534, cwd: "/" } : {};

function sharedFolder() {
  const folder = tempFolder();
  chmodSync(folder.path, 0o777);
  return folder;
}

/** `initdb` is slow, so each server starts from a copy of one result. */
function template(folder: string) {
  const version = /[\d.]+/.exec(`${execFileSync(`${folder}initdb`, ["--version"])}`)![0];
  const path = `${tmpdir()}/holdfast-postgres-${version}-${process.getuid!()}`;
  if (existsSync(`${path}/data/global/pg_control`)) return `${path}/data`;
  const draft = mkdtempSync(`${path}-`);
  chmodSync(draft, 0o777);
  const args = [
    "-U",
    "postgres",
    "-A",
    "trust",
    "-E",
    "UTF8",
    "--locale=C",
    "--no-sync",
    "--wal-segsize=1",
  ];
  execFileSync(`${folder}initdb`, [...args, `${draft}/data`], AS_USER);
  try {
    renameSync(draft, path);
  } catch {
    // Another test has got there first.
    rmSync(draft, { recursive: true });
  }
  return `${path}/data`;
}

async function query(url: string, text: string, values?: unknown[]) {
  const client = new pg.Client(url).on("error", () => {});
  try {
    await client.connect();
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

async function untilUp(url: string, child: ChildProcess) {
  for (const deadline = Date.now() + 60_000;; await sleep(10)) {
    try {
      return void await query(url, "select");
    } catch (error) {
      if (Date.now() > deadline || child.exitCode !== null) throw error;
    }
  }
}

async function end(child: ChildProcess | undefined, signal: "SIGQUIT" | "SIGKILL") {
  if (child?.exitCode === null && child.kill(signal)) await once(child, "exit");
}

/** `await using postgres = await startPostgres()`. A killed process loses nothing with `fsync` off. */
export async function startPostgres(settings = {}, folder = FOLDER) {
  const postgres = new Postgres(settings, folder);
  await postgres.start();
  return postgres;
}

export class Postgres {
  port = freePort();
  url = `postgres://postgres@127.0.0.1:${this.port}/postgres`;
  #home = sharedFolder();
  #data = `${this.#home.path}/data`;
  #programs;
  #settings;
  #process: ChildProcess | undefined;

  constructor(settings: object, programs: string | undefined) {
    if (programs === undefined) throw new Error("initdb is not on PATH");
    this.#programs = programs;
    this.#settings = {
      port: this.port,
      listen_addresses: "127.0.0.1",
      unix_socket_directories: "",
      shared_buffers: "16MB",
      max_connections: 200,
      fsync: "off",
      ...settings,
    };
    execFileSync("cp", ["-a", template(programs), this.#data]);
  }

  async start() {
    const settings = Object.entries(this.#settings).map(([name, value]) => `--${name}=${value}`);
    const args = ["-D", this.#data, ...settings];
    this.#process = spawn(`${this.#programs}postgres`, args, { stdio: "ignore", ...AS_USER });
    await untilUp(this.url, this.#process);
  }

  /** Ends all of its processes at once, so that its next start is a recovery from a crash. */
  stop() {
    return end(this.#process, "SIGQUIT");
  }

  async restart() {
    await this.stop();
    await this.start();
  }

  /** Restarts it, and resolves to a way to restart it again with its data as of now. */
  async backUp() {
    await this.stop();
    execFileSync("cp", ["-a", this.#data, `${this.#data}.old`]);
    await this.start();
    return async () => {
      await this.stop();
      rmSync(this.#data, { recursive: true });
      renameSync(`${this.#data}.old`, this.#data);
      await this.start();
    };
  }

  /** Runs one statement on a connection of its own, and resolves to its rows. */
  query(text: string, values?: unknown[]) {
    return query(this.url, text, values);
  }

  /** For `await using`. */
  async connect() {
    const client = new pg.Client(this.url).on("error", () => {});
    await client.connect();
    return Object.assign(client, { [Symbol.asyncDispose]: () => client.end() });
  }

  async [Symbol.asyncDispose]() {
    await this.stop();
    this.#home[Symbol.dispose]();
  }
}

/** PgBouncer in transaction mode, with fewer connections than one server makes to it. */
export async function startBouncer(postgres: Postgres) {
  const home = sharedFolder(), port = freePort();
  writeFileSync(
    `${home.path}/bouncer.ini`,
    `[databases]
postgres = host=127.0.0.1 port=${postgres.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 5
server_round_robin = 1
server_login_retry = 0.1
`,
  );
  const child = spawn("pgbouncer", [`${home.path}/bouncer.ini`], { stdio: "ignore", ...AS_USER });
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  await untilUp(url, child);
  return { url, [Symbol.asyncDispose]: () => end(child, "SIGKILL").then(home[Symbol.dispose]) };
}
