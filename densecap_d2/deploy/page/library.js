// Searching the server's library: how far it is indexed, and the grid of hits.

import { $, create, setText } from "./dom.js";
import { call } from "./server.js";
import { cancel, pending, wait } from "./waiting.js";

const HITS = 60, MOST_HITS = 500;
const POLL_MILLISECONDS = 1000;

let progress;  // The server's latest account of its indexing.
let found;  // {phrase, top_k, hits, among}: the last search, and how many photos it covered at least.
let timer, openPhoto;
let place;  // {tile, scrollY}: where the user left the grid.

const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const isBrowsing = () => document.body.classList.contains("browsing");

// Shows the library's controls. A click on a hit calls `open([{name, path, id}])`.
export function startLibrary(open) {
  openPhoto = open;
  $("#library").hidden = false;
  $("#library form").onsubmit = (event) => {
    event.preventDefault();
    const phrase = $("#query").value.trim();
    if (phrase) search(phrase, HITS);
  };
  $("#more").onclick = () => search(found.phrase, Math.min(2 * found.top_k, MOST_HITS));
  // A photo that covers the grid is an entry in the history, so the browser's Back works too.
  history.replaceState(null, "");
  $("#to-hits").onclick = enterHits;
  onpopstate = ({ state }) => browse(Boolean(found) && !state);
  onhashchange = poll;  // The user has added the key.
  poll();
}

// Makes way for a photo that has been opened.
export function leaveHits() {
  if (!isBrowsing()) return;
  history.pushState("photo", "");
  browse(false);
}

function enterHits() {
  if (history.state) history.back();
  else browse(true);
}

function browse(isOn) {
  if (isOn === isBrowsing()) return;
  if (!isOn) place = { tile: document.activeElement.closest(".tile"), scrollY };
  document.body.classList.toggle("browsing", isOn);
  $("#to-hits").hidden = isOn;
  (isOn ? place?.tile : $("#status"))?.focus({ preventScroll: true });
  scrollTo(0, isOn ? place?.scrollY ?? 0 : 0);
  showLibrary();
}

async function poll() {
  progress = await call("library").catch(({ message }) => ({ refusal: message }));
  clearTimeout(timer);
  if (progress.indexing) timer = setTimeout(poll, POLL_MILLISECONDS);
  showLibrary();
}

function search(phrase, top_k) {
  cancel("open");
  wait("search", `Searching for “${phrase}”…`, async (signal) => {
    const { indexed } = await call("library", { signal });
    const hits = await call(`library/search?${new URLSearchParams({ phrase, top_k })}`, { method: "POST", signal });
    const firstNew = top_k > HITS ? $("#tiles").children.length : -1;
    found = { phrase, top_k, hits, among: indexed };
    place = null;
    $("#tiles").replaceChildren(...[...Map.groupBy(hits, (hit) => hit.photo).values()].map(tileOf));
    $("#tiles").children[firstNew]?.focus();
    enterHits();
    poll();  // A search makes the server look for new photos.
  });
}

// Returns the button for one photo, given its hits, best first.
function tileOf(hits) {
  const [{ photo, file_name, size, score }] = hits, name = file_name.split("/").at(-1);
  const tile = Object.assign(create("button"), { className: "tile", title: file_name });
  const frame = tile.appendChild(create("span")), label = tile.appendChild(create("small"));
  frame.style.setProperty("--ratio", size[0] / size[1]);
  frame.append(Object.assign(create("img"), { loading: "lazy", alt: "", draggable: false, src: `library/thumbnails/${photo}` }));
  for (const { bbox } of hits) {
    const box = Object.assign(frame.appendChild(create("span")), { className: "box" });
    const [left, top, width, height] = bbox.map((value, i) => `${100 * value / size[i % 2]}%`);
    Object.assign(box.style, { left, top, width, height });
  }
  label.append(create("span", name), " ", create("span", score.toFixed(2)));
  tile.onclick = () => {
    tile.focus();  // Safari does not focus a button that is clicked.
    openPhoto([{ name, path: file_name, id: photo }]);
  };
  return tile;
}

export function showLibrary() {
  if (!progress) return;
  const isUnfinished = progress.indexing && progress.indexed < progress.total;
  Object.assign($("progress"), { hidden: !isUnfinished, max: progress.total || 1, value: progress.indexed ?? 0 });
  setText($("#indexed"), progress.refusal ?? progressText(isUnfinished));
  $("#more").hidden = !found || found.hits.length < found.top_k || found.top_k === MOST_HITS;
  const waiting = pending.get("search") ?? (isBrowsing() && pending.get("open"));
  $("#library").ariaBusy = $("#tiles").ariaBusy = Boolean(waiting);
  setText($("#found"), waiting?.message ?? (isBrowsing() ? foundText() : ""));
}

function progressText(isUnfinished) {
  const { indexing, indexed, total, unreadable, videos, problem } = progress;
  if (indexing && !total) return "Listing the photos…";
  return [
    indexed < total ? `${indexed.toLocaleString("en")} of ${count(total, "photo")} indexed.` : `${count(total, "photo")}.`,
    isUnfinished && "You can search those already.",
    unreadable && `${count(unreadable, "file")} cannot be read.`,
    videos && `${count(videos, "video")} ${videos === 1 ? "is" : "are"} not searched.`,
    problem,
  ].filter(Boolean).join(" ");
}

function foundText() {
  const { phrase, hits, among } = found, photos = count($("#tiles").children.length, "photo");
  const result = hits.length ? `${$("#more").hidden ? "Found" : "The best for"} “${phrase}”: ${photos}.` : `Nothing fits “${phrase}”.`;
  const since = progress.indexed > among && "More photos have been indexed since, so search again to include them.";
  return [result, since].filter(Boolean).join(" ");
}
