/** A service worker that lets a page load when its server is down. Holdfast does not need it. */
const FILES = ["/", "/main.js", "/style.css"];
/** A server that hangs is as good as down. */
const PATIENCE_MS = 1_000;

addEventListener("install", (event) => {
  event.waitUntil(caches.open("page").then((cache) => cache.addAll(FILES)));
});

addEventListener("fetch", (event) => {
  const { pathname } = new URL(event.request.url);
  if (FILES.includes(pathname)) event.respondWith(freshOrKept(pathname));
});

async function freshOrKept(path) {
  const cache = await caches.open("page");
  const fetched = fetch(path).then(async (response) => {
    if (response.ok) await cache.put(path, response);
  }).catch(() => {});
  await Promise.race([fetched, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS))]);
  return await cache.match(path) ?? fetch(path);
}
