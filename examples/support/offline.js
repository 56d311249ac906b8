/** A service worker that lets the page load when the server is down. Holdfast does not need it. */
const FILES = ["/", "/main.js", "/style.css"];

addEventListener("install", (event) => {
  event.waitUntil(caches.open("page").then((cache) => cache.addAll(FILES)));
});

addEventListener("fetch", (event) => {
  const { pathname } = new URL(event.request.url);
  if (FILES.includes(pathname)) event.respondWith(freshOrKept(pathname));
});

async function freshOrKept(path) {
  const cache = await caches.open("page");
  const response = await fetch(path).catch(() => undefined);
  if (!response?.ok) return await cache.match(path) ?? Response.error();
  await cache.put(path, response.clone());
  return response;
}
