/** As much of `node:assert/strict` as the conformance suite uses, for a page. */

function show(value) {
  return JSON.stringify(value, (_, part) => {
    if (part === undefined) return "(undefined)";
    if (part instanceof Uint8Array) return { bytes: part.join() };
    return part instanceof Map ? { map: [...part].sort(([a], [b]) => a < b ? -1 : 1) } : part;
  });
}

function equal(actual, expected) {
  if (!Object.is(actual, expected)) throw new Error(`${show(actual)} is not ${show(expected)}`);
}

export default {
  equal,
  deepEqual: (actual, expected) => equal(show(actual), show(expected)),
  async rejects(promise, expected = {}) {
    const error = await promise.then(() => Promise.reject(new Error("it resolved")), (e) => e);
    for (const [name, value] of Object.entries(expected)) equal(error[name], value);
  },
};
