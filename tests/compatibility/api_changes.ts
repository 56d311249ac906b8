/** Compares two texts from `describeApi`. An addition passes, and a change or a removal does not. */

const UNEXPORTED = "# Mentioned, but not exported";
const COMMAND = "# The command";
const TOKENS = /"(?:[^"\\]|\\.)*"|=>|\.\.\.|[\w$]+|\S/g;
const CLOSERS = new Map([["(", ")"], ["{", "}"], ["[", "]"], ["<", ">"]]);
/** Applications write these themselves, so a new member that is required would break them. */
const INPUTS = /^interface (\w*Options|Protocol)\b/;

/** Types that take or give all that they did, and more. */
const WIDENED = [
  // A program for Node cannot name Deno's types.
  ["{ remoteAddr: Deno.Addr }", "{ remoteAddr: object }"],
  ["valkeyStore(url: string | URL,", "valkeyStore(url: string | URL | readonly (string | URL)[],"],
  ['"server">>, AsyncDisposable', '"server">>, EventTarget, AsyncDisposable'],
  ['Omit<ConnectOptions<P>, "store" | "name" | "maxSpoolBytes">', "ConnectOptions<P>"],
  [
    'Member<P, "identity", unknown> | Promise<Member<P, "identity", unknown>>',
    "Admission<P> | Promise<Admission<P>>",
  ],
  // The manual says that later releases may add types of event.
  [/"store-back"$/m, '"store-back" | "replica-lost"'],
  // The changelog has what a program that looks at this should do.
  [/"ws" \| "wss"$/m, '"ws" | "wss" | "http" | "https" | "memory"'],
  [/Session<P, "server"> \| Session<P, Side>/g, "ServerSession"],
  [
    "presence(options?: { signal?: AbortSignal }): AsyncIterableIterator<PresenceChange>",
    "presence<Data = unknown>(options?: PresenceOptions<Data>): AsyncIterableIterator<PresenceChange<Data>>",
  ],
  // These are as they were unless the protocol says more, or a type argument does.
  [
    /credentials\?: unknown$/m,
    "credentials?: Credentials<P> | (() => Credentials<P> | Promise<Credentials<P>>)",
  ],
  ["authenticate?(credentials: unknown", "authenticate?(credentials: Credentials<P>"],
  ["(message: UndeliveredMessage)", '(message: UndeliveredMessage & HandedBack<P, "server">)'],
  [/(?<=Promise<|error: )SessionLostError(?= \||,)/g, "SessionLostError<HandedBack<P, S>>"],
  [
    /(?<=^class SessionLostError|^interface Unacknowledged)(?= )/gm,
    "<Message = UnacknowledgedMessage>",
  ],
  ["AsyncIterable<UnacknowledgedMessage>", "AsyncIterable<Message>"],
  [/unacknowledged: Unacknowledged(?!<)/g, "$&<Message>"],
  [/^interface PresenceChange$/m, "$&<Data = unknown>"],
  // No arguments are of this type. It only changes an error.
  [/ \| OrNoInput<[^>]*>/g, ""],
];
const widen = (text) => WIDENED.reduce((text, [old, now]) => text.replace(old, now), text);

/** A line for each thing in `pinned` that `current` has changed or removed. */
export function breakingChanges(pinned, current) {
  const now = declarationsIn(widen(current));
  return declarationsIn(widen(pinned)).flatMap((old) => {
    const keeps = old.section === COMMAND ? keepsCommand : keepsLine;
    const match = now.find(({ section, head }) =>
      (section === old.section || old.section === UNEXPORTED) && keeps(old.head, head)
    );
    if (!match) return [`changed or removed: ${old.head}`];
    const lost = old.members.filter((line) => !match.members.some((to) => keepsLine(line, to)));
    const added = match.members.filter((to) => !old.members.some((line) => keepsLine(line, to)));
    return [
      ...lost.map((line) => `changed or removed in ${old.head}: ${line}`),
      ...added.filter((line) => demandsMore(old, line)).map((line) =>
        `now required by ${old.head}: ${line}`
      ),
    ];
  });
}

function declarationsIn(text) {
  const declarations = [];
  let section;
  for (const line of text.split(/\r?\n/).filter(Boolean)) {
    if (line.startsWith("# ")) section = line;
    else if (line.startsWith(" ")) declarations.at(-1).members.push(line.trim());
    else declarations.push({ section, head: line, members: [] });
  }
  return declarations;
}

function demandsMore({ head, members }, added) {
  if (INPUTS.test(head)) return !isOptional(parse(added));
  // A first constructor takes the place of the inherited one.
  const isConstructor = (line) => line.startsWith("constructor(");
  return isConstructor(added) && !members.some(isConstructor);
}

function keepsCommand(old, now) {
  const split = (line) => {
    const [, name, rest] = /^(.*?)(?: ([-{].*))?$/.exec(line);
    return { name, parts: rest?.split(/[ {},]/) ?? [] };
  };
  const [before, after] = [split(old), split(now)];
  return before.name === after.name && before.parts.every((part) => after.parts.includes(part));
}

function keepsLine(old, now) {
  return keepsTokens(parse(old), parse(now));
}

/** A line's tokens, with each pair of brackets as `{ open, items }`. */
function parse(line) {
  const tokens = line.match(TOKENS);
  function readUntil(...ends) {
    const read = [];
    while (tokens.length > 0 && !ends.includes(tokens[0])) {
      const token = tokens.shift();
      read.push(CLOSERS.has(token) ? readBrackets(token) : token);
    }
    return read;
  }
  function readBrackets(open) {
    const items = [];
    do items.push(readUntil(",", ";", CLOSERS.get(open))); while (/^[,;]$/.test(tokens.shift()));
    return { open, items: items.filter((item) => item.length > 0) };
  }
  return readUntil();
}

function keepsTokens(old, now) {
  return old.length === now.length &&
    old.every((token, index) =>
      token.open ? keepsBrackets(token, now[index]) : token === now[index]
    );
}

function keepsBrackets({ open, items }, now) {
  if (open !== now.open) return false;
  if (open === "{") {
    return items.every((item) => now.items.some((to) => keepsTokens(item, to))) &&
      now.items.every((to) => isOptional(to) || items.some((item) => keepsTokens(item, to)));
  }
  return items.every((item, index) => keepsTokens(item, now.items[index] ?? [])) &&
    now.items.slice(items.length).every((added) => open === "(" && isOptional(added));
}

function isOptional(tokens) {
  return tokens[0] === "..." || tokens[tokens[0] === "readonly" ? 2 : 1] === "?";
}
