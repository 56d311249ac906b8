/** Socket.IO on long-polling alone, with its connections kept open. */
import { Agent } from "node:http";
import type { Driver } from "../../drivers/driver.ts";
import { dialWith, driver as onWebSocket } from "./socket_io.ts";

export const driver: Driver = {
  ...onWebSocket,
  dial: dialWith({ transports: ["polling"], agent: new Agent({ keepAlive: true }) }),
};
