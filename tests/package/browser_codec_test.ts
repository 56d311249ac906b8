import assert from "node:assert/strict";
import * as whole from "npm:cbor-x@^1.6.9/index-no-eval";
import { stop } from "npm:esbuild@^0.28.2";
import fc from "npm:fast-check@^4.3.0";
import { PLAIN_CBOR } from "../../codec/cbor_x.ts";
import { buildBrowserCodec } from "../../tools/browser_codec.ts";
import { tempFolder } from "../support/transports.ts";

// esbuild leaves its process to end by itself.
const OPTIONS = { sanitizeOps: false, sanitizeResources: false };

Deno.test("the trimmed cbor-x writes and reads what the whole one does", OPTIONS, async () => {
  using folder = tempFolder();
  await buildBrowserCodec(`${folder.path}/codec.js`).finally(stop);
  const trimmed = await import(`${folder.path}/codec.js`);
  const kinds = {
    withBigInt: true,
    withDate: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
  };
  const values = fc.anything({ ...kinds, stringUnit: "binary", maxKeys: 30, maxDepth: 2 });
  const through = ({ Encoder, Decoder }, value, mapsAsObjects) => {
    const bytes = Uint8Array.from(new Encoder({ ...PLAIN_CBOR }).encode(value));
    return [bytes, new Decoder({ ...PLAIN_CBOR, mapsAsObjects }).decodeMultiple(bytes.slice())];
  };
  fc.assert(
    fc.property(values, fc.boolean(), (...given) => {
      assert.deepEqual(through(trimmed, ...given), through(whole, ...given));
    }),
    { seed: 1, numRuns: 2_000 },
  );
});
