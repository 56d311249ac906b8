/** Holdfast with a SQLite store on each side, at its defaults. */
import { sqliteStore } from "../../store/sqlite.ts";
import type { Driver } from "./driver.ts";
import { driverWith } from "./holdfast.ts";

export const driver: Driver = driverWith(({ folder }, side) => sqliteStore(`${folder}/${side}.db`));
