/** `using logged = captureConsole()` collects the arguments of each `console.error` and `warn`. */
export function captureConsole() {
  const { error, warn } = console;
  const errors = [], warnings = [];
  console.error = (...args) => errors.push(args);
  console.warn = (text) => warnings.push(text);
  return { errors, warnings, [Symbol.dispose]: () => Object.assign(console, { error, warn }) };
}
