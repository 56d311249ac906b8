/** Holdfast with `sendAll` and `batches`. Given a folder, each side has a SQLite store there. */
import { sqliteStore } from "../../store/sqlite.ts";
import type { Driver } from "./driver.ts";
import { driverWith } from "./holdfast.ts";

export const driver: Driver = driverWith(
  ({ folder }, side) => folder === undefined ? undefined : sqliteStore(`${folder}/${side}.db`),
  true,
);
