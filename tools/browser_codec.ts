/**
 * cbor-x for a page. Its entry that evaluates no code is CommonJS, which no bundler can trim, so this
 * is built from its ES modules. It leaves out records, packing, streaming and every unused option:
 * `PLAIN_CBOR` turns none of them on, and `codec/check.ts` lets none of their tags through.
 */
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import "npm:cbor-x@^1.6.9/index-no-eval";
import { build, type Plugin } from "npm:esbuild@^0.28.2";

/** The options that Holdfast leaves unset. Each read of one becomes `undefined`. */
const UNSET_OPTIONS = [
  ...["keyMap", "_keyMap", "pack", "structuredClone", "bundleStrings", "useSelfDescribedHeader"],
  ...["structures", "getStructures", "saveStructures", "sequential"],
  ...["sharedValues", "getShared", "saveShared", "skipFunction", "useToJSON", "copyBuffers"],
  ...["useFloat32", "alwaysUseFloat", "int64AsNumber", "largeBigIntToFloat", "useTimestamp32"],
];
const READ_OF_UNSET = new RegExp(
  String.raw`\b(this|options|encoder|currentDecoder)\.(${UNSET_OPTIONS.join("|")})\b(?! = )`,
  "g",
);

/** For each file, how its unused statements start, and the conditions that are never true. */
const UNUSED: Record<string, { statements: string[]; conditions: string[] }> = {
  "encode.js": {
    statements: [
      ...["this.mapEncode =", "this.findCommonStringsToPack =", "this.encodeAsIterable ="],
      ...["this.encodeAsAsyncIterable =", "function* encodeObjectAs", "function* tryEncode"],
      ...["function restartEncoding", "function startEncoding", "async function* encodeObjectAs"],
      ...["clearSharedData() {", "updateSharedData() {"],
      ...["let defaultEncoder", "export const encode", "export const { NEVER"],
      ...[
        "let packedValues = sharedData",
        "let sharedStructures = sharedData",
        "let chunkThreshold",
      ],
    ],
    conditions: [
      ...["sharedStructures", "sharedValues", "packedValues.values.length > 0", "packedObjectMap"],
      ...["referenceMap", "referenceMap && referenceMap.idsToInsert", "maxSharedStructures > 8190"],
      "bundledStrings && bundledStrings.position",
      "bundledStrings && strLength >= 4 && strLength < 0x400",
      "(useFloat32 = this.useFloat32) > 0 && value < 0x100000000 && value >= -0x80000000",
      ...["throwOnIterable", "hasSharedUpdate", "maxSharedStructures == null"],
    ],
  },
  "decode.js": {
    statements: [
      ...["decodeKey(key) {", "encodeKey(key) {", "encodeKeys(rec) {", "decodeKeys(map) {"],
      ...["mapDecode(source, end) {", "packedTable.handlesRead", "currentExtensionRanges.push("],
      ...["currentExtensions[LEGACY_RECORD_INLINE_ID] =", "const builtinScanTags", "let keyCache"],
      ...["for (let i = 0; i < currentExtensionRanges.length", "for (let i = 0; i < 256; i++) {"],
      ...["let defaultDecoder", "export const decode", "new Function('')"],
      ...["let packedValue = (packedValues", "strings = EMPTY_ARRAY", "stringPosition = 0"],
      ...["srcString = null", "throw new Error('Source must be a Uint8Array"],
      // Holdfast reads only the message of an error.
      ...["error.incomplete = true", "error.lastPosition =", "error.values ="],
      ...[4, 5, 14, 15, 27, 28, 29, 51, "PACKED_REFERENCE_TAG_ID"].map((tag) =>
        `currentExtensions[${tag}]`
      ),
    ],
    conditions: [
      ...["token >= BUNDLED_STRINGS_ID", "bundledStrings", "forEach"],
      ...["currentDecoder.useFloat32 > 2", "srcStringEnd >= position", "referenceMap", "neededEnd"],
      ...["!currentStructures || currentStructures.length > 0", "!TypedArray"],
      "packedValue !== undefined",
      // A decode inside another, which takes an extension.
      ...["src", "nestedDecodeErrors.has(error)"],
      // `codec/check.ts` has refused these.
      ...["i >= maxArraySize", "token > maxArraySize", "i++ >= maxMapSize", "token > maxMapSize"],
      ...["i++ >= objectSizeLimit", "token > objectSizeLimit"],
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
      replace(READ_OF_UNSET, "undefined");
      if (path.endsWith("encode.js")) {
        // Both conditions become true, which leaves the bundler one writer of objects to keep.
        replace(CHOICE_OF_WRITER, "true ? true ?");
        replace(/(?<!const )\bhasNodeBuffer\b/g, "false");
      }
      return { contents };
    }),
};

export async function buildBrowserCodec(outfile: string): Promise<void> {
  const folder = fileURLToPath(new URL(".", import.meta.resolve("npm:cbor-x@^1.6.9/package.json")));
  await build({
    stdin: {
      contents:
        'export { Encoder } from "./encode.js"; export { Decoder, Tag } from "./decode.js";',
      resolveDir: folder,
    },
    outfile,
    bundle: true,
    format: "esm",
    minifySyntax: true,
    plugins: [trim],
    define: { "Function": "undefined", "globalThis.Buffer": "undefined" },
    banner: { js: `/* From cbor-x, trimmed.\n\n${readFileSync(`${folder}LICENSE`, "utf8")}*/` },
  });
}
