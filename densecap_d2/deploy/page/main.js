// The page's state, the actions that change it, and `show`, which makes the page agree with it.

import { $, setText, tell } from "./dom.js";
import { copyOf, onFiles } from "./files.js";
import { isBrowsing, leaveHits, showLibrary, startLibrary } from "./library.js";
import { showPhoto } from "./photo.js";
import { isDrawing, onDrawing, stopDrawing } from "./pointer.js";
import { choose, showRegions } from "./regions.js";
import { copyCaptions, download } from "./saving.js";
import { call, post } from "./server.js";
import { cancel, clearMessages, complain, onWaiting, pending, wait } from "./waiting.js";

const REGIONS = 30, HITS = 12;  // Asked for at once, so that the slider needs no server.
const DOUBTFUL_HITS = 3;  // Shown at first where no hit is good enough.
const ANY_SCORE = -1e30;
const WELCOME = $("#welcome").textContent;
const slider = $("#score");

let health;  // The server's latest account of itself.
// {file, lengths, regions, drawn, least, detail}: how many photos it is as long as, what the model found,
// the user's boxes, the slider's value, and the {regions, top_k, least} that the language model last worded.
let photo;
let isDetailed = false;  // Whether `photo.detail` is on show.
let search;  // {phrase, regions, least}, while its hits are shown.

const roundDown = (score) => Math.floor(100 * score) / 100;
const forLength = (count) => Math.round(count * photo.lengths);
const leastOf = (regions) => roundDown(Math.min(1, ...regions.map((region) => region.score)));
const drawnOnShow = () => (search ? [] : photo.drawn);
const onShow = () => search ?? (isDetailed ? photo.detail : photo);
const passing = ({ regions = [], least } = onShow()) => regions.filter((region) => region.score >= least);
const described = () => [...drawnOnShow(), ...passing()].filter((region) => "caption" in region);
const canSave = () => described().length > 0 && !drawnOnShow().some((region) => pending.has(region));

// Actions

async function withHealth(request, signal) {
  const [answer, latest] = await Promise.all([request, call("health", { signal })]);
  health = latest;
  return answer;
}

const refusePhoto = (reason) => complain(photo && !isBrowsing() ? `${reason} The page still shows ${photo.file.name}.` : reason);

// The photo on show stays until the server has read the new one. What is shown is the server's
// reading of it, since a browser may turn the same file another way.
function openPhoto([first, ...others]) {
  wait("open", `Opening ${first.name}…`, async (signal) => {
    const file = first.id ? first : await copyOf(first);
    const preview = await post("preview", file, {}, signal).catch(({ message }) => {
      throw new Error(message.includes(file.name) ? message : `${file.name} cannot be opened. ${message}`);
    });
    for (const purpose of pending.keys()) if (purpose !== "open") cancel(purpose);
    photo = { file, lengths: preview.lengths, drawn: [] };
    isDetailed = false;
    showPhoto(file.path ?? file.name, preview);
    stopDrawing();
    $("#phrase").value = "";
    leaveHits();
    describe();
    if (others.length) tell("#warning", `The page takes one photo at a time, so it shows only ${file.name}.`);
  }, refusePhoto);
}

function endSearch() {
  cancel("find");
  search = null;
}

// Ends any search, and shows all regions.
function describe() {
  endSearch();
  if (photo.regions || pending.has("describe")) {
    clearMessages();
    return show();
  }
  wait("describe", "Describing the photo…", async (signal) => {
    const regions = await withHealth(post("describe", photo.file, { top_k: forLength(REGIONS) }, signal), signal);
    // The slider starts where the command would stop.
    const last = regions[forLength(health.default_top_k) - 1]?.score ?? 0;
    Object.assign(photo, { regions, least: Math.max(health.default_score_thresh, roundDown(last)) });
  });
}

// Has the regions that pass the slider worded by the language model, or goes back to the plain ones.
function toggleDetail() {
  if (!photo.regions) return;
  const isGoingBack = pending.has("detail") || (isDetailed && !search);
  const top_k = 1 + passing(photo).length;  // The first is the whole picture.
  cancel("detail");
  isDetailed = !isGoingBack && photo.detail?.top_k === top_k;
  if (isDetailed) photo.detail.least = leastOf(photo.detail.regions);
  $("#phrase").value = "";
  describe();
  if (isGoingBack || isDetailed) return;
  const first = health.detail_download_mb ? "Downloading the language model, and then describing" : "Describing";
  wait("detail", `${first} in detail…`, async (signal) => {
    const regions = await post("describe", photo.file, { top_k, detailed: true }, signal);
    health.detail_download_mb = 0;
    photo.detail = { regions, top_k, least: leastOf(regions) };
    isDetailed = true;
  });
}

// Hits that the command would leave out are marked as doubtful. They start hidden, unless there are no others.
function find(phrase) {
  if (!phrase) return describe();
  search = null;
  wait("find", `Looking for “${phrase}”…`, async (signal) => {
    const query = { phrase, top_k: forLength(HITS), score_thresh: ANY_SCORE };
    const hits = await withHealth(post("find", photo.file, query, signal), signal);
    const regions = hits.map((hit) => (hit.score < health.default_search_thresh ? { ...hit, doubtful: true } : hit));
    const last = regions.findLast((hit) => !hit.doubtful) ?? regions.slice(0, DOUBTFUL_HITS).at(-1);
    search = { phrase, regions, least: roundDown(last?.score ?? 0) };
  });
}

// The box is listed at once, and gets its caption when that comes.
function describeBox(bbox) {
  const region = { bbox };
  endSearch();
  photo.drawn.unshift(region);
  choose(region);
  wait(region, "Describing your box…", async (signal) => {
    const [answer] = await post("describe", photo.file, { bbox, detailed: isDetailed }, signal);
    Object.assign(region, answer);
  });
}

function removeBox(region) {
  cancel(region);
  photo.drawn = photo.drawn.filter((other) => other !== region);
  show();
}

// Showing the state

function show() {
  const waitingFor = [...pending].findLast(([purpose]) => purpose !== "search")?.[1].message;
  $("#welcome").textContent = waitingFor ?? WELCOME;
  showLibrary();
  if (!photo) return;
  $("#welcome").hidden = true;
  $("figure").hidden = $("#controls").hidden = false;
  $("main").ariaBusy = pending.size > 0;

  const { regions = [], least = 0 } = onShow();
  const scores = [least, ...regions.map((region) => region.score)];
  const [min, max] = [Math.floor(Math.min(...scores)), Math.ceil(Math.max(...scores))];
  Object.assign(slider, { min, max, value: least, disabled: !regions.length });
  $("output").textContent = least.toFixed(2);

  showRegions([...drawnOnShow().map(drawnEntry), ...passing().map(foundEntry)]);
  $("#back").hidden = !search && Boolean(pending.has("describe") || photo.regions);
  $("#back").textContent = search ? "All regions" : "Try again";
  // A button that is really disabled would lose the focus.
  $("#copy").ariaDisabled = $("#download").ariaDisabled = !canSave();
  setText($("#status"), status(waitingFor));
  showDetail();
}

function showDetail() {
  const size = health?.detail_download_mb, button = $("#detail button");
  $("#detail").hidden = !health?.can_detail;
  button.ariaPressed = pending.has("detail") || (isDetailed && !search);
  button.ariaDisabled = !photo.regions;
  if (size === null) setText($("#cost"), "The first click may download a language model.");
  else setText($("#cost"), size ? `The first click downloads about ${Math.round(size / 100) / 10} GB.` : "Slower, and with alt text.");
  $("#photo img").alt = photo.detail?.regions[0]?.caption || "Your photo";
}

function drawnEntry(region) {
  const confidence = "caption_score" in region ? ` · ${Math.round(100 * region.caption_score)}% sure` : "";
  return {
    region,
    number: -1 - photo.drawn.length + photo.drawn.indexOf(region),
    caption: pending.has(region) ? "…" : region.caption || "(no caption)",
    note: pending.has(region) ? "describing" : `your box${confidence}`,
    remove: () => removeBox(region),
  };
}

function foundEntry(region, number) {
  const isWhole = region === photo.detail?.regions[0];
  const note = isWhole ? "whole photo" : (region.doubtful ? "doubtful · " : "") + region.score.toFixed(2);
  return { region, number, caption: region.caption || "(no caption)", note };
}

function status(waitingFor) {
  if (isDrawing()) return "Drag over the photo. Or move the box with the arrow keys, size it with Shift, and press Enter.";
  if (waitingFor) return waitingFor;
  if (search) return searchStatus(`“${search.phrase}”`);
  if (!photo.regions) return "";
  if (isDetailed) return `The whole photo and ${passing().length - 1} of its regions, in detail.`;
  const count = passing().length, total = photo.regions.length;
  return `${count} of ${total} regions.${count || !total ? "" : " Lower the score to see the doubtful ones."}`;
}

function searchStatus(phrase) {
  const good = (hits) => hits.filter((hit) => !hit.doubtful).length;
  const shown = passing(), doubtful = shown.length - good(shown), total = good(search.regions);
  if (!search.regions.length) return `No region was found to compare with ${phrase}.`;
  if (!total) return `No sure match for ${phrase}. ${doubtful ? "The nearest are shown, as doubtful." : "Lower the score to see the nearest."}`;
  return `${good(shown)} of ${total} matches for ${phrase}${doubtful ? `, and ${doubtful} doubtful` : ""}.`;
}

// The controls

onWaiting(show);
onFiles(openPhoto, refusePhoto);
onDrawing(describeBox, show);
call("health").then(({ model, has_library }) => {
  $("#model").textContent = model;
  if (has_library) startLibrary(openPhoto);
}, ({ message }) => complain(message));
slider.oninput = () => {
  onShow().least = slider.valueAsNumber;
  show();
};
$("#search").onsubmit = (event) => {
  event.preventDefault();
  find($("#phrase").value.trim());
};
$("#phrase").oninput = ({ target }) => { if ((search || pending.has("find")) && !target.value.trim()) describe(); };
$("#detail button").onclick = toggleDetail;
$("#back").onclick = () => {
  $("#status").focus({ preventScroll: true });  // This button is about to go.
  $("#phrase").value = "";
  describe();
};
$("#download").onclick = () => { if (canSave()) download(described(), photo.file.name); };
$("#copy").onclick = async () => { if (canSave()) setText($("#status"), await copyCaptions(described())); };
