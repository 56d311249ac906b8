/**
 * cbor-x for a page. Its entry that evaluates no code is CommonJS, which no bundler can trim, so this
 * is built from its ES modules. It leaves out records, packing, shared values, key maps and streaming:
 * `PLAIN_CBOR` turns none of them on, and `codec/check.ts` lets none of their tags through.
 */
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import "npm:cbor-x@^1.6.9/index-no-eval";
import { build, type Plugin } from "npm:esbuild@^0.28.2";

/** For each file, how its unused statements start, and the conditions that are never true. */
const UNUSED: Record<string, { statements: string[]; conditions: string[] }> = {
  "encode.js": {
    statements: [
      ...["this.mapEncode =", "this.findCommonStringsToPack =", "this.encodeAsIterable ="],
      ...[
        "this.encodeAsAsyncIterable =",
        "function* encodeObjectAsIterable",
        "function* tryEncode",
      ],
      ...["function restartEncoding", "function startEncoding", "async function* encodeObjectAs"],
      ...["clearSharedData() {", "updateSharedData() {"],
    ],
    conditions: [
      ...["sharedStructures", "options.pack", "packedObjectMap", "referenceMap", "encoder.keyMap"],
      ...["referenceMap && referenceMap.idsToInsert", "hasSharedUpdate && encoder.saveShared"],
      ...["encoder.useSelfDescribedHeader", "encoder.bundleStrings && typeof value !== 'string'"],
      ...[
        "bundledStrings && bundledStrings.position",
        "bundledStrings && strLength >= 4 && strLength < 0x400",
      ],
    ],
  },
  "decode.js": {
    statements: [
      ...["decodeKey(key) {", "encodeKey(key) {", "encodeKeys(rec) {", "decodeKeys(map) {"],
      ...["mapDecode(source, end) {", "packedTable.handlesRead", "currentExtensionRanges.push("],
      "currentExtensions[LEGACY_RECORD_INLINE_ID] =",
      ...[4, 5, 14, 15, 27, 28, 29, 51, "PACKED_REFERENCE_TAG_ID"].map((tag) =>
        `currentExtensions[${tag}]`
      ),
    ],
    conditions: [
      "currentDecoder.keyMap",
      "currentDecoder.getShared",
      "token >= BUNDLED_STRINGS_ID",
    ],
  },
};

/** Of its three ways to write an object, `PLAIN_CBOR` picks the first. */
const CHOICE_OF_WRITER = /this\.useRecords === false \? this\.variableMapSize \?/;

const trim: Plugin = {
  name: "trim",
  setup: (build) =>
    build.onLoad({ filter: /[\\/](en|de)code\.js$/ }, ({ path }) => {
      const { statements, conditions } = UNUSED[basename(path)];
      let contents = readFileSync(path, "utf8").replaceAll("\r\n", "\n");
      const replace = (pattern: RegExp, by: string): void => {
        if (!pattern.test(contents)) throw new Error(`${path} no longer has ${pattern}`);
        contents = contents.replace(pattern, by);
      };
      // A statement that opens a block ends at the next brace that is indented as it is.
      const rest = String.raw`(?:.*\{ *(?://.*)?\n[^]*?^\1\}.*|.*)`;
      for (const start of statements) {
        replace(new RegExp(`^(\\t*)(?=${RegExp.escape(start)})${rest}`, "gm"), "");
      }
      for (const text of conditions) {
        replace(new RegExp(RegExp.escape(`if (${text})`), "g"), "if (false)");
      }
      // Both conditions become true, which leaves the bundler one writer of objects to keep.
      if (path.endsWith("encode.js")) replace(CHOICE_OF_WRITER, "true ? true ?");
      return { contents };
    }),
};

export async function buildBrowserCodec(outfile: string): Promise<void> {
  const folder = fileURLToPath(new URL(".", import.meta.resolve("npm:cbor-x@^1.6.9/package.json")));
  await build({
    stdin: { contents: 'export { Decoder, Encoder, Tag } from "./index.js";', resolveDir: folder },
    outfile,
    bundle: true,
    format: "esm",
    minifySyntax: true,
    plugins: [trim],
    define: { "Function": "undefined", "globalThis.Buffer": "undefined" },
    banner: { js: `/* From cbor-x, trimmed.\n\n${readFileSync(`${folder}LICENSE`, "utf8")}*/` },
  });
}
