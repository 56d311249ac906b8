/** Reads a folder of `fixtures/`, and plays its conversations. */
import { copyFileSync, readFileSync } from "node:fs";
import { sqliteStore } from "../../store/sqlite.ts";
import { test } from "../support/pair.ts";
import { tempFolder } from "../support/runtime.ts";
import { parseRecording } from "./frames.ts";
import { replay } from "./replay.ts";
import { startClient, startServer } from "./sides.ts";

export function fixtures(folder) {
  const fixture = (name) => new URL(`../fixtures/${folder}/${name}`, import.meta.url);
  const read = (name) => readFileSync(fixture(name), "utf8");

  /** Opening a store changes it. */
  function copyOf(name) {
    const copy = tempFolder();
    copyFileSync(fixture(name), `${copy.path}/${name}`);
    return { ...copy, store: sqliteStore(`${copy.path}/${name}`, { survivePowerLoss: false }) };
  }

  function testConversations(conversations) {
    for (const [name, conversation] of Object.entries(conversations)) {
      const links = parseRecording(read(`wire/${name}.txt`));

      test(`the server understands a recorded version 1 client: ${name}`, async () => {
        await using server = await startServer(conversation);
        await Promise.all([replay(links, "client", server.dial), server.done]);
      });

      test(`the client understands a recorded version 1 server: ${name}`, async () => {
        using client = startClient(conversation);
        await Promise.all([replay(links, "server", client.accept), client.done]);
      });
    }
  }

  return { read, copyOf, testConversations };
}
