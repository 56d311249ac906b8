/** What a measurement was taken on. */
import { execFileSync } from "node:child_process";
import { cpus } from "node:os";

export interface Environment {
  deno: string;
  v8: string;
  cborX: string;
  cpu: string;
  os: string;
  commit: string;
}

const ROOT = new URL("../../", import.meta.url);

export function environment(): Environment {
  return {
    deno: Deno.version.deno,
    v8: Deno.version.v8,
    cborX: lockedVersion("cbor-x"),
    cpu: `${cpus()[0].model.trim()}, ${navigator.hardwareConcurrency} cores`,
    os: `${Deno.build.os} ${Deno.osRelease()} ${Deno.build.arch}`,
    commit: commit(),
  };
}

export function stamp({ deno, v8, cborX, cpu, os, commit }: Environment = environment()): string {
  return `Deno ${deno}, V8 ${v8}, cbor-x ${cborX}; ${cpu}; ${os}; commit ${commit}.`;
}

/** The version of an npm package that a Deno lockfile pins. */
export function lockedVersion(name: string, lockfile = new URL("deno.lock", ROOT)): string {
  const { npm } = JSON.parse(Deno.readTextFileSync(lockfile));
  const key = Object.keys(npm).find((key) => key.startsWith(`${name}@`));
  if (!key) throw new Error(`${lockfile.pathname} does not list ${name}`);
  // A key goes on with "_" and the package's peer dependencies.
  return key.slice(name.length + 1).split("_")[0];
}

function commit(): string {
  const git = (...args: string[]) =>
    execFileSync("git", args, { cwd: ROOT, encoding: "utf8" }).trim();
  // Only code counts, since one benchmark's figures are uncommitted while the next one runs.
  const changed = git("status", "--porcelain", "--", "*.ts") !== "";
  return git("rev-parse", "--short", "HEAD") + (changed ? " with uncommitted changes" : "");
}
