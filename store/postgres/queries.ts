/** How the store's functions are called, on its own connections and on the application's. */
import { Buffer } from "node:buffer";

/** What the store needs of a `pg` client. */
export interface Queryable {
  query(query: object): Promise<{ rows: unknown[] }>;
}

/** Calls one of the functions in `sql/`, and resolves to its rows. */
export type Call = <Row extends unknown[]>(name: string, ...args: unknown[]) => Promise<Row[]>;

const BOOLEAN = 16, BYTEA = 17, INTEGERS = [20, 23];

function parseBytes(text: string): Uint8Array {
  if (text.startsWith("\\x")) return new Uint8Array(Buffer.from(text.slice(2), "hex"));
  throw new TypeError("Holdfast needs the setting bytea_output = hex");
}

/** The application may have given `pg` parsers of its own. */
export const PARSERS = {
  getTypeParser: (type: number): (text: string) => unknown =>
    type === BYTEA
      ? parseBytes
      : type === BOOLEAN
      ? (text) => text === "t"
      : INTEGERS.includes(type)
      ? Number
      : String,
};

/** `schema` is quoted already. Nothing is prepared by name, which a pooler may not allow. */
export function callsOn(client: Queryable, schema: string): Call {
  return async <Row>(name: string, ...values: unknown[]) => {
    const text = `select * from ${schema}.${name}(${values.map((_, at) => `$${at + 1}`)})`;
    return (await client.query({ text, values, types: PARSERS, rowMode: "array" })).rows as Row[];
  };
}

/** Text or bytes, as a parameter of type `bytea`. */
export function bytea(value: string | Uint8Array): Buffer {
  return typeof value === "string"
    ? Buffer.from(value)
    : Buffer.from(value.buffer, value.byteOffset, value.length);
}

export function textOf(bytes: Uint8Array): string {
  return bytea(bytes).toString();
}

/** Rows as one array for each column, which is how a function takes many at once. */
export function columnsOf(rows: unknown[][], width: number): unknown[][] {
  return Array.from({ length: width }, (_, column) => rows.map((row) => row[column]));
}
