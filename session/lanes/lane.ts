/** A lane is one direction of a channel, of a call's stream, or of the session's calls. */
import {
  DATA_HEADER_BYTES,
  type DataHeader,
  FrameType,
  LOSSY,
  type RawFrame,
} from "../../codec/frame.ts";
import { FRAME_COST } from "../../limits.ts";

/** These two exist from the start. Each side numbers the lanes that it opens from the next one up. */
export const DEFAULT_LANE = 0;
export const CALLS_LANE = 1;

/** A channel's name, a stream's number, or `null` for the calls lane. */
export type LaneName = string | number | null;
export type LaneKind = "channel" | "stream" | "calls";

/** The wire and the stores give a lane's kind by the type of its name. */
export function kindOfLane(name: LaneName): LaneKind {
  return name === null ? "calls" : typeof name === "number" ? "stream" : "channel";
}

/** What a receiver tells its sender. */
export interface Positions {
  /** The offset where a resume starts. */
  received: number;
  /** The messages that the sender no longer has to keep. */
  acknowledged: number;
  /** The offset that the application has read to. */
  credit: number;
}

export function dataTypeOf(header: DataHeader): number {
  return header.type & ~LOSSY;
}

export function payloadBytes(frame: RawFrame): number {
  return frame.end - frame.start - DATA_HEADER_BYTES;
}

/** How far a frame moves its lane's offset. */
export function costOf(frame: RawFrame): number {
  return FRAME_COST + payloadBytes(frame);
}

/** What a frame takes from the window. A split message takes all of its share with its first frame. */
export function chargeOf(header: DataHeader, frame: RawFrame): number {
  const type = dataTypeOf(header);
  if (type === FrameType.MESSAGES) return costOf(frame);
  return type === FrameType.HEAD ? FRAME_COST + header.count : 0;
}
