/**
 * Wraps the built-ins that make buffers and move bytes. Import it before Holdfast, because cbor-x
 * keeps the allocator that it finds when it loads.
 */
import { Buffer } from "node:buffer";

export interface Observer {
  allocated(bytes: number): void;
  copied(bytes: number): void;
}

type Method = (this: unknown, ...args: unknown[]) => unknown;

const TYPED_ARRAY: Uint8Array = Object.getPrototypeOf(Uint8Array.prototype);
const CONSTRUCTORS = ["ArrayBuffer", "Uint8Array", "Uint32Array", "Float64Array"] as const;

let observer: Observer | undefined;

/** Runs `action` unseen. One built-in may call another, and the work must count only once. */
export function unobserved<T>(action: () => T): T {
  const paused = observer;
  observer = undefined;
  try {
    return action();
  } finally {
    observer = paused;
  }
}

const { allocUnsafeSlow } = Buffer;
Buffer.allocUnsafeSlow = function (size: number) {
  observer?.allocated(size);
  return unobserved(() => allocUnsafeSlow(size));
};

/** Reports to `to` until the result is disposed, which puts the built-ins back. */
export function setTraps(to: Observer): Disposable {
  if (observer) throw new Error("another probe is installed");
  const undo = new DisposableStack();

  function replace(owner: object, name: string, value: unknown): void {
    const original = Object.getOwnPropertyDescriptor(owner, name)!;
    Object.defineProperty(owner, name, { value, configurable: true, writable: true });
    undo.defer(() => void Object.defineProperty(owner, name, original));
  }

  function trap<Self, Args, Result>(
    owner: Self & object,
    name: string,
    report: (self: Self, args: Args, result: Result) => void,
  ): void {
    const original = Reflect.get(owner, name) as Method;
    replace(owner, name, function (this: Self, ...args: unknown[]) {
      const result = unobserved(() => original.apply(this, args));
      if (observer) report(this, args as Args, result as Result);
      return result;
    });
  }

  function cloned(_self: unknown, _args: unknown, { byteLength }: { byteLength: number }): void {
    to.allocated(byteLength);
    to.copied(byteLength);
  }

  for (const name of CONSTRUCTORS) {
    const proxy = new Proxy(globalThis[name], {
      construct(target, args, newTarget): object {
        const made = Reflect.construct(target, args, newTarget === proxy ? target : newTarget);
        if (args[0] instanceof ArrayBuffer) return made;
        observer?.allocated(made.byteLength);
        if (typeof args[0] === "object") observer?.copied(made.byteLength);
        return made;
      },
    }) as unknown;
    replace(globalThis, name, proxy);
  }
  trap(TYPED_ARRAY, "slice", cloned);
  trap(ArrayBuffer.prototype, "slice", cloned);
  trap(TYPED_ARRAY, "set", (self, [source]: [ArrayLike<number>]) => {
    to.copied(source.length * self.BYTES_PER_ELEMENT);
  });
  trap(TYPED_ARRAY, "copyWithin", (self, [at, start, end]: number[]) => {
    const length = unobserved(() =>
      Math.min(self.subarray(at).length, self.subarray(start, end).length)
    );
    to.copied(length * self.BYTES_PER_ELEMENT);
  });
  for (const name of ["copy", "utf8Write"]) {
    trap(Buffer.prototype, name, (_self, _args, length: number) => to.copied(length));
  }
  trap(TextDecoder.prototype, "decode", (_self, [input]: [Uint8Array?]) => {
    to.copied(input?.byteLength ?? 0);
  });

  observer = to;
  undo.defer(() => observer = undefined);
  return undo;
}
