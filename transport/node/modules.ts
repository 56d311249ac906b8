/** Node's modules, which Bun and Deno have too. An import of one would break a browser bundle. */
export const net = (): typeof import("node:net") => process.getBuiltinModule("node:net");
export const tls = (): typeof import("node:tls") => process.getBuiltinModule("node:tls");
export const fs = (): typeof import("node:fs") => process.getBuiltinModule("node:fs");
export const crypto = (): typeof import("node:crypto") => process.getBuiltinModule("node:crypto");
export const stream = (): typeof import("node:stream") => process.getBuiltinModule("node:stream");
export const os = (): typeof import("node:os") => process.getBuiltinModule("node:os");
export const v8 = (): typeof import("node:v8") => process.getBuiltinModule("node:v8");
export const asyncHooks = (): typeof import("node:async_hooks") =>
  process.getBuiltinModule("node:async_hooks");
export const buffer = (): typeof import("node:buffer") => process.getBuiltinModule("node:buffer");
export const http = (): typeof import("node:http") => process.getBuiltinModule("node:http");
export const https = (): typeof import("node:https") => process.getBuiltinModule("node:https");
