import type { Change } from "../store.ts";
import { bytea, columnsOf } from "./queries.ts";

/**
 * The last five arguments of `change_rows`, for the changes of several holders. A record has no place,
 * a deletion no bytes, and a removal of entries has an end. Removals happen before appends.
 */
export function rowsOf(changes: (Change | undefined)[]): unknown[][] {
  const rows = changes.flatMap((change, at) => {
    const { records = [], append = [], remove = [] } = change ?? {};
    const slot = at + 1;
    return [
      ...Array.from(
        new Map(records),
        ([name, bytes]) => [slot, bytea(name), null, null, bytes ? bytea(bytes) : null],
      ),
      ...append.map(({ log, offset, bytes }) => [slot, bytea(log), offset, null, bytea(bytes)]),
      ...remove.map(({ log, from, to }) => [slot, bytea(log), from, Math.min(to, 2 ** 53), null]),
    ];
  });
  return columnsOf(rows, 5);
}

/** The same change, for a database that removes before it appends. */
export function withoutRemoved(change: Change): Change {
  const append = change.append.filter(({ log, offset }) => {
    if (!Number.isSafeInteger(offset)) throw new RangeError(`${offset} is not an offset`);
    return !change.remove.some((gone) =>
      gone.log === log && gone.from <= offset && offset < gone.to
    );
  });
  return { ...change, append };
}
