/** Generated parts of a Markdown page, between `<!-- begin NAME -->` and `<!-- end NAME -->`. */

export const PERFORMANCE_PAGE = new URL("../../docs/performance.md", import.meta.url);
export const README = new URL("../../README.md", import.meta.url);

export function replaceRegion(page: string, name: string, content: string): string {
  const begin = `<!-- begin ${name} -->`;
  const end = `<!-- end ${name} -->`;
  const start = page.indexOf(begin);
  const stop = page.indexOf(end, start);
  if (start < 0 || stop < 0) throw new Error(`the page has no "${begin}" followed by "${end}"`);
  return `${page.slice(0, start)}${begin}\n\n${content.trim()}\n\n${page.slice(stop)}`;
}

export async function writeRegion(name: string, content: string, file = PERFORMANCE_PAGE) {
  await Deno.writeTextFile(file, replaceRegion(await Deno.readTextFile(file), name, content));
}
