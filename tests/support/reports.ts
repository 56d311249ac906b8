/** Whether this is a shutdown's report that its time ran out under calls, which their callers hear too. */
export function isCutShort(error) {
  return /^the shutdown's .* ran out with calls in progress/.test(error?.message);
}
