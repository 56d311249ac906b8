/** Holdfast on its HTTP link. */
import type { Driver } from "./driver.ts";
import { driverWith } from "./holdfast.ts";

const { listen, dial } = driverWith(undefined, false, ["http"]);

export const driver: Driver = {
  listen: (setup, ...rest) => listen({ ...setup, url: setup.url.replace("tcp:", "ws:") }, ...rest),
  dial,
};
