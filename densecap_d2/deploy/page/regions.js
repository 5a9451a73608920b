// The list of regions and their boxes, which light up together.

import { $, clamp, create, setText } from "./dom.js";
import { frame, place, pointOf } from "./photo.js";

const list = $("ul");
// Maps each region on show to its {item, box, colour}. A row's elements last as long as it is shown,
// since replacing them would lose the focus, or a tap that is under way.
const rows = new Map();
let chosen;  // The region that was last tapped, focused or drawn. It is lit unless a mouse points at another.
let pointed;

// Shows these entries of {region, number, caption, note, remove}. `number` picks the colour, and an
// entry with the function `remove` gets a button for it. Regions that stay must keep their order.
export function showRegions(entries) {
  const wanted = new Set(entries.map((entry) => entry.region));
  for (const region of rows.keys()) if (!wanted.has(region)) removeRow(region);
  entries.forEach((entry, i) => {
    if (!rows.has(entry.region)) list.insertBefore(addRow(entry).item, list.children[i] ?? null);
    const { item } = rows.get(entry.region);
    setText(item.querySelector("span"), entry.caption);
    setText(item.querySelector("small"), entry.note);
  });
  light();
}

export function choose(region) {
  [chosen, pointed] = [region, undefined];
  light();
}

// Returns the smallest region around a pointer's event on the photo.
export function regionAt(event) {
  const [px, py] = pointOf(event), area = ({ bbox }) => bbox[2] * bbox[3];
  const around = ({ bbox: [x, y, w, h] }) => x <= px && px <= x + w && y <= py && py <= y + h;
  return [...rows.keys()].filter(around).sort((a, b) => area(a) - area(b))[0];
}

// Lights the region under a mouse or pen. A finger cannot hover, so it only chooses.
export function pointAt(region, { pointerType }) {
  if (pointerType === "touch") return;
  pointed = region;
  light();
}

// Going on to anything else lets the chosen region go, so that all boxes show again.
for (const type of ["pointerdown", "focusin"]) {
  document.addEventListener(type, ({ target }) => { if (!target.closest("li, #photo")) choose(undefined); });
}

function addRow({ region, number, remove }) {
  const item = create("li"), box = create("div"), colour = `hsl(${45 + 137.5 * number} 90% 68%)`;
  item.append(create("span"), create("small"));
  item.tabIndex = 0;
  item.onfocus = item.onclick = () => choose(region);
  item.onpointermove = (event) => pointAt(region, event);
  item.onpointerleave = (event) => pointAt(undefined, event);
  if (remove) makeRemovable(item, remove);

  box.className = "box";
  place(box, region.bbox);
  $("#boxes").append(box);
  for (const element of [item, box]) {
    element.style.setProperty("--colour", colour);
    element.classList.toggle("doubtful", Boolean(region.doubtful));
  }
  return rows.set(region, { item, box, colour }).get(region);
}

function makeRemovable(item, remove) {
  const button = item.appendChild(create("button", "×"));
  Object.assign(button, { ariaLabel: "Remove this box", title: "Remove this box (Delete)", tabIndex: -1 });
  button.onclick = remove;
  item.onkeydown = ({ key }) => {
    if (key !== "Delete" && key !== "Backspace") return;
    item.nextElementSibling?.focus({ preventScroll: true });
    remove();
  };
}

function removeRow(region) {
  const { item, box } = rows.get(region);
  if (item.contains(document.activeElement)) $("#status").focus({ preventScroll: true });  // Tab goes on from here.
  item.remove();
  box.remove();
  rows.delete(region);
}

function light() {
  const lit = rows.get(pointed) ?? rows.get(chosen), label = $("#label");
  for (const row of rows.values()) for (const element of [row.item, row.box]) element.classList.toggle("lit", row === lit);
  label.hidden = !lit;
  if (!lit) return;
  label.textContent = lit.item.firstChild.textContent + (lit.box.matches(".doubtful") ? " (doubtful)" : "");
  label.style.setProperty("--colour", lit.colour);
  label.style.left = `${clamp(lit.box.offsetLeft, frame.clientWidth - label.offsetWidth)}px`;
  label.style.top = `${Math.max(0, lit.box.offsetTop - label.offsetHeight)}px`;
}
