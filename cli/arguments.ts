/** From the words on the command line to a command that makes sense. */
import { parseArgs } from "node:util";
import { showUrl } from "../transport/urls.ts";
import { EXIT, Failure, messageOf } from "./failure.ts";

const DEMO_URL = "tcp://127.0.0.1:7400";

const FLAGS = {
  "resume-timeout": { type: "string" },
  heartbeat: { type: "string" },
  wait: { type: "boolean" },
  ca: { type: "string", multiple: true },
  cert: { type: "string" },
  key: { type: "string" },
  origin: { type: "string", multiple: true },
  store: { type: "string" },
  stream: { type: "boolean" },
  prefix: { type: "string" },
  schema: { type: "string" },
  cluster: { type: "boolean" },
  sentinel: { type: "string" },
  json: { type: "boolean" },
  quiet: { type: "boolean", short: "q" },
  help: { type: "boolean", short: "h" },
  version: { type: "boolean", short: "V" },
} as const;

export const POSTGRES_URL = /^postgres(ql)?:\//i;

const CLIENT_FLAGS = ["resume-timeout", "heartbeat", "wait", "ca"];
const SERVER_FLAGS = ["resume-timeout", "heartbeat", "cert", "key", "origin"];

const COMMANDS = {
  "listen": { flags: [...SERVER_FLAGS, "quiet"], maxOperands: Infinity },
  "connect": { flags: [...CLIENT_FLAGS, "quiet"], maxOperands: Infinity },
  "call": { flags: [...CLIENT_FLAGS, "stream"], maxOperands: 3 },
  "demo server": { flags: [...SERVER_FLAGS, "store"], maxOperands: 1 },
  "demo client": { flags: [...CLIENT_FLAGS, "store"], maxOperands: Infinity },
  "demo": { flags: [] as string[], maxOperands: 0 },
  "inspect": { flags: ["json", "schema", "prefix", "cluster", "sentinel", "ca"], maxOperands: 1 },
};

export type Flags = ReturnType<typeof parseArgs<{ options: typeof FLAGS }>>["values"];

export interface Command {
  name: keyof typeof COMMANDS | "help" | "version";
  urls: string[];
  /** What `inspect` looks at, unless that is a URL. */
  file?: string;
  /** What `call` calls, and its input. */
  method?: string;
  json?: string;
  flags: Flags;
}

export function usageError(message: string): Failure {
  return new Failure(`${message} (see holdfast --help)`, EXIT.usage);
}

export function parseCommand(args: string[]): Command {
  const { values: flags, positionals: words } = split(args);
  if (flags.help || words[0] === "help") return { name: "help", urls: [], flags };
  if (flags.version) return { name: "version", urls: [], flags };
  if (words.length === 0) {
    throw usageError("give a command: listen, connect, call, demo or inspect");
  }

  const name = (Object.keys(COMMANDS) as (keyof typeof COMMANDS)[])
    .find((name) => name.split(" ").every((word, i) => word === words[i]?.toLowerCase()));
  if (!name) {
    throw usageError(
      `"${showUrl(words[0])}" is not a command; try listen, connect, call, demo or inspect`,
    );
  }

  const operands = words.slice(name.split(" ").length);
  const { flags: known, maxOperands } = COMMANDS[name];
  const stray = Object.keys(flags).find((flag) => !known.includes(flag));
  if (operands.length > maxOperands) {
    throw usageError(`${name} does not take "${showUrl(operands[maxOperands])}"`);
  }
  if (stray) throw usageError(`${name} does not take --${stray}`);
  refuseUrlValues(flags);
  if (name === "inspect") return { name, ...inspectOperand(operands[0], flags), flags };
  if (name === "call") return { name, ...callOperands(operands), flags };
  if (operands.length === 0 && !name.startsWith("demo")) {
    throw usageError(`${name} needs a URL, as in 127.0.0.1:7000`);
  }
  return { name, urls: operands.length > 0 ? operands.map(urlOf) : [DEMO_URL], flags };
}

function inspectOperand(store: string | undefined, flags: Flags): Pick<Command, "urls" | "file"> {
  if (!store) {
    throw usageError("inspect needs the file of a store, or a postgres:// or valkey:// URL");
  }
  if (flags.ca && !/^(valkeys|rediss):\//i.test(store)) {
    throw usageError("--ca needs a valkeys:// or rediss:// URL");
  }
  // A mistyped URL must not pass for a path, which errors repeat with any password in it.
  const isPostgres = POSTGRES_URL.test(store);
  if (flags.schema !== undefined && !isPostgres) {
    throw usageError("--schema needs a postgres:// URL");
  }
  if (!isPostgres && /:\/\/|^(valkey|redis)s?:\//i.test(store)) return { urls: [store] };
  for (const name of ["prefix", "cluster", "sentinel"] as const) {
    if (flags[name] !== undefined) throw usageError(`--${name} needs a valkey:// URL`);
  }
  if (isPostgres) return { urls: [store] };
  return { urls: [], file: store };
}

function callOperands([url, method, json]: string[]): Pick<Command, "urls" | "method" | "json"> {
  if (!method) throw usageError("call needs a URL and a method, as in 127.0.0.1:7000 ping");
  const urls = [urlOf(url)];
  const second = [method, json].find((word) => /^\w+:\/\//.test(word ?? ""));
  if (second) {
    throw usageError(
      `call takes one URL, a method and JSON, and "${showUrl(second)}" is a second URL`,
    );
  }
  return { urls, method, json };
}

/** A flag whose value was left out takes the URL after it, which its own error would then quote. */
function refuseUrlValues(flags: Flags): void {
  for (const flag of ["resume-timeout", "heartbeat", "ca", "cert", "key"] as const) {
    const url = [flags[flag]].flat().find((value) => value?.includes("://"));
    if (url) throw usageError(`--${flag} needs a value, and "${showUrl(url)}" is a URL`);
  }
}

export function storePath(taker: string, path: string): string {
  if (path !== "" && !path.includes("://")) return path;
  // A Valkey URL may hold a password.
  throw usageError(`${taker} takes the path of a file, not ${path ? "a URL" : '""'}`);
}

function split(args: string[]): { values: Flags; positionals: string[] } {
  try {
    return parseArgs({ args, options: FLAGS, allowPositionals: true });
  } catch (error) {
    // The sentences after the first are advice on positional arguments that start with a dash.
    const [sentence] = messageOf(error).split(/\.\s/);
    // With no space before it, a URL is part of an unknown option's name.
    throw usageError(sentence.replace(/(?<=')-.*(?=')/s, showUrl));
  }
}

function urlOf(word: string): string {
  const bare = !word.includes("/");
  const text = bare ? `tcp://${word}` : word;
  const url = URL.parse(text);
  if (url?.username || url?.password) {
    throw usageError(`"${showUrl(text)}" has a user or password; set HOLDFAST_TOKEN instead`);
  }
  if (bare && !url?.port) {
    throw usageError(`"${showUrl(word)}" is neither host:port, as in 127.0.0.1:7000, nor a URL`);
  }
  return text;
}
