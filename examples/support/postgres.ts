/** A Postgres for an example that is given none. Its data stays in the temporary folder. */
import { execFileSync, spawnSync } from "node:child_process";
import { chownSync, existsSync, globSync, mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { fail } from "./command.ts";

/** Returns its URL. One that this starts stops when the process exits. */
export function startPostgres(name: string): string {
  // Debian keeps it off the PATH.
  const program = ["pg_ctl", ...globSync("/usr/lib/postgresql/*/bin/pg_ctl")]
    .find((path) => !spawnSync(path, ["--version"]).error) ??
    fail("Postgres is not installed (pg_ctl is not on the PATH). Install it, or set DATABASE_URL.");
  const own = process.getuid!();
  // Postgres does not run as root.
  const user = own === 0 ? { uid: 65534, gid: 65534 } : undefined;
  const folder = `${tmpdir()}/holdfast-${name}-${own}`, data = `${folder}/data`;
  const options = { ...user, cwd: "/", stdio: ["ignore", "ignore", "inherit"] as never };
  const control = (...args: string[]) => execFileSync(program, ["-D", data, ...args], options);

  // It has no password, and so no port: only this user can reach the socket in this folder.
  if (mkdirSync(folder, { recursive: true, mode: 0o700 }) && user) {
    chownSync(folder, user.uid, user.gid);
  }
  if (!existsSync(data)) control("initdb", "-o", "-U postgres -A trust -E UTF8 --locale=C");
  if (spawnSync(program, ["-D", data, "status"], options).status !== 0) {
    control("start", "-l", `${folder}/log`, "-o", `-h '' -p 5432 -k '${folder}'`);
    process.on("exit", () => control("stop"));
  }
  console.log(`using the Postgres in ${folder}`);
  return `postgres://postgres@${encodeURIComponent(folder)}:5432/postgres`;
}
