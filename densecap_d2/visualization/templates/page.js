// Filters a report's entries, and lights up an entry with its boxes. The markup holds all content.
// A panel has pictures with boxes, and entries that name their boxes' keys in data-boxes.

const $ = (selector) => document.querySelector(selector);
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const keysOf = (entry) => entry.dataset.boxes.split(" ");
const slider = $("#score"), sections = all("section");

// Filtering

function readControls() {
  const outcomes = all("#legend input"), checked = outcomes.filter((input) => input.checked);
  return {
    text: $("#filter").value.trim().toLowerCase(),
    least: slider.valueAsNumber > Number(slider.min) && !$("#slider").hidden ? slider.valueAsNumber : null,
    outcomes: checked.length < outcomes.length ? checked.map((input) => input.value) : null,
  };
}

function passes(entry, { text, least, outcomes }) {
  if (least !== null && Number(entry.dataset.score) < least) return false;  // A label has no score.
  if (outcomes && !outcomes.some((name) => entry.querySelector(`.badge.${name}`))) return false;
  return !text || all(".caption", entry).some((caption) => caption.textContent.toLowerCase().includes(text));
}

// Hides what does not pass in one section, and returns whether anything is left of it.
function filterSection(section, controls) {
  // A folder's name counts only if the text has a slash, or "dog" would match all in dogs/.
  const path = section.querySelector(".name").textContent.toLowerCase();
  const isNamed = (controls.text.includes("/") ? path : path.split("/").at(-1)).includes(controls.text);
  const wanted = isNamed ? { ...controls, text: "" } : controls;
  let isLeft = isNamed && controls.least === null && !controls.outcomes;
  for (const panel of all(".panel", section)) {
    const keys = new Set();
    for (const entry of all(".entry", panel)) {
      if (!entry.toggleAttribute("hidden", !passes(entry, wanted))) keysOf(entry).forEach((key) => keys.add(key));
    }
    for (const box of all(".box", panel)) box.toggleAttribute("hidden", !keys.has(box.dataset.key));
    isLeft ||= keys.size > 0;
  }
  return !section.toggleAttribute("hidden", !isLeft);
}

let applied = JSON.stringify({ text: "", least: null, outcomes: null }), shown = sections.length;

function update() {
  const controls = readControls();
  if (JSON.stringify(controls) !== applied) {
    applied = JSON.stringify(controls);
    light(chosen = null);
    shown = sections.filter((section) => filterSection(section, controls)).length;
  }
  $("output").textContent = slider.valueAsNumber.toFixed(2);
  $("#count").textContent = `Showing ${shown} of ${sections.length}`;
  $("#none").hidden = shown > 0 || !sections.length;
}

function setUpSlider() {
  const scores = all("[data-score]").map((entry) => Number(entry.dataset.score)).filter(Number.isFinite);
  if (!scores.length) return;
  slider.min = Math.floor(scores.reduce((a, b) => Math.min(a, b)));
  slider.max = Math.ceil(scores.reduce((a, b) => Math.max(a, b)));
  slider.value = slider.min;
  $("#slider").hidden = false;
}

// Lighting up

let chosen = null;  // The entry that was last tapped or focused. It is lit unless a mouse points at another.
let lit = [], copies = [];

function light(entry) {
  for (const element of lit) element.classList.remove("lit");
  for (const copy of copies) copy.remove();
  lit = copies = [];
  if (!entry) return;
  const panel = entry.closest(".panel"), keys = keysOf(entry);
  lit = [entry, ...all(".box", panel).filter((box) => keys.includes(box.dataset.key))];
  for (const element of lit) element.classList.add("lit");
  // A true box is also shown on the other pictures, to compare the predicted ones with.
  const truth = panel.querySelector(".truth.lit");
  if (truth) copies = all("figure", panel).slice(1).map((figure) => figure.appendChild(truth.cloneNode()));
}

// Returns the entry under the pointer or, on a picture, that of the smallest box around it.
function entryAt({ target, clientX: x, clientY: y }) {
  const figure = target.closest("figure");
  if (!figure) return target.closest(".entry");
  const [smallest] = all(".box:not([hidden])", figure)
    .filter((box) => !copies.includes(box))
    .map((box) => ({ key: box.dataset.key, place: box.getBoundingClientRect() }))
    .filter(({ place }) => place.left <= x && x <= place.right && place.top <= y && y <= place.bottom)
    .sort((a, b) => a.place.width * a.place.height - b.place.width * b.place.height);
  return all(".entry:not([hidden])", figure.closest(".panel")).find((entry) => keysOf(entry).includes(smallest?.key));
}

const main = $("main");
main.addEventListener("pointermove", (event) => event.pointerType === "touch" || light(entryAt(event) ?? chosen));
main.addEventListener("pointerleave", () => light(chosen));
main.addEventListener("focusin", ({ target }) => light(chosen = target.closest(".entry")));
main.addEventListener("click", (event) => light(chosen = entryAt(event)));

document.documentElement.classList.add("scripted");
setUpSlider();
document.addEventListener("input", update);
// After Back or a reload, the browser puts the controls' values back, as late as just after this event.
addEventListener("pageshow", () => setTimeout(update));
update();
