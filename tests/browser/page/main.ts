/** The page of `tabs.ts`. It runs what the test sends, and says how that went. */
import { connect, createClient } from "../../../mod.ts";
import { indexedDbStore } from "../../../store/indexeddb.ts";
import { storeConformance } from "../../support/store_conformance.ts";

const complain = (what) => navigator.sendBeacon("/complaint", String(what));

Object.assign(globalThis, { connect, createClient, indexedDbStore, storeConformance });
console.error = complain;
addEventListener("error", ({ error }) => complain(error));
addEventListener("unhandledrejection", ({ reason }) => complain(reason));

addEventListener("pageshow", () => {
  const socket = new WebSocket(`/control${location.search}`);
  socket.onmessage = async ({ data }) => {
    const { id, source, input } = JSON.parse(data);
    const run = () => (0, eval)(source)(input);
    if (id === undefined) {
      // An open socket would keep the page out of the back/forward cache.
      socket.onclose = run;
      return socket.close();
    }
    try {
      socket.send(JSON.stringify({ id, value: await run() }));
    } catch (error) {
      socket.send(JSON.stringify({ id, error: String(error) }));
    }
  };
});
