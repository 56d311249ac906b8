import { bufferCases } from "./buffers.ts";
import type { Case } from "./case.ts";
import { codecCases } from "./codec.ts";
import { layoutCases } from "./layouts.ts";

/** Every case, with those of one row side by side. The sockets that they use go on `resources`. */
export async function openSuite(resources: DisposableStack): Promise<Case[]> {
  const cases = [...await bufferCases(resources), ...layoutCases(), ...codecCases()];
  return [...Map.groupBy(cases, groupOf).values()].flat();
}

export function groupOf({ table, row }: Pick<Case, "table" | "row">): string {
  return `${table}: ${row}`;
}
