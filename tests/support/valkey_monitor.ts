import { once } from "node:events";
import { connect } from "node:net";

/** Resolves to a function that stops watching, and says what the scripts did in the meantime. */
export async function watchScripts(valkey) {
  const socket = connect(valkey.port, "127.0.0.1").setEncoding("latin1");
  const chunks = [];
  socket.on("data", (chunk) => chunks.push(chunk)).write("MONITOR\r\n");
  await once(socket, "data");
  return async () => {
    await valkey.command("ECHO", "the end");
    while (!chunks.slice(-20).join("").includes('"the end"')) await once(socket, "data");
    await once(socket.destroy(), "close");
    const found = { touched: 0, undeclared: [], longest: 0 };
    let declared = [], length = 0;
    for (const line of chunks.join("").split("\r\n").slice(0, -1)) {
      const [command, ...words] = Array.from(
        line.matchAll(/"((?:[^"\\]|\\.)*)"/g),
        ([, word]) => word,
      );
      if (command === "EVALSHA") [declared, length] = [words.slice(2, 2 + Number(words[1])), 0];
      if (!line.includes(" lua] ") || command === "PUBLISH") continue;
      const keys = /EXISTS|UNLINK/.test(command) ? words : words.slice(0, 1);
      if (keys.some((key) => !declared.includes(key))) found.undeclared.push(line);
      found.touched += keys.length;
      found.longest = Math.max(found.longest, ++length);
    }
    return found;
  };
}
