/** Everything that the command says, as opposed to the data that it carries. */
import { isatty } from "node:tty";

const CLEAR_LINE = "\r\x1b[K";
const REDRAW_MS = 200;
let statusShown = false;

/** Spells out whatever could move the cursor, start a line or reverse the text after it. */
export function escape(text: string): string {
  return text.replace(
    /(?!\t)[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** One line on stdout. Like `note`, it escapes the text, since a peer may have chosen some. */
export function print(text: string): void {
  clearStatus();
  process.stdout.write(`${escape(text)}\n`);
}

/** One line on stderr. */
export function note(text: string): void {
  clearStatus();
  process.stderr.write(`${escape(text)}\n`);
}

/** Keeps a line up to date on stderr, if that is a terminal, while `describe` gives one. */
export function liveStatus(describe: () => string | null): Disposable {
  const draw = () => {
    const text = describe();
    if (text === null) return;
    // A line that wraps cannot be overwritten. A terminal of unknown size reports 0 columns.
    const width = (process.stderr.columns || 80) - 1;
    process.stderr.write(CLEAR_LINE + text.slice(0, width));
    statusShown = true;
  };
  const timer = isatty(2) ? setInterval(draw, REDRAW_MS) : undefined;
  return {
    [Symbol.dispose]() {
      clearInterval(timer);
      clearStatus();
    },
  };
}

/** Makes way for other output. The line returns when it is next drawn. */
export function clearStatus(): void {
  if (statusShown) process.stderr.write(CLEAR_LINE);
  statusShown = false;
}
