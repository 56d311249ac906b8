import type { Room } from "./driver.ts";
import { roomWith } from "./holdfast.ts";

export const room: Room = roomWith(true);
