// Pointing at the photo, and drawing a box on it. A mouse can always draw. A finger scrolls the page
// unless "Draw a box" is on, which drawing with keys needs too.

import { $, clamp } from "./dom.js";
import { frame, place, pointOf, side } from "./photo.js";
import { choose, pointAt, regionAt } from "./regions.js";

const LEAST_DRAG = 4;  // In pixels of the screen, each way. Less is a click.
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

let draft;  // [x1, y1, x2, y2] in the photo's pixels, while a box is being drawn.
let pressed;  // {point, x, y, dragged}: where the pointer went down, in the photo and on the screen.

export const isDrawing = () => frame.classList.contains("drawing");
const inside = (corners) => corners.map((value, i) => clamp(value, side(i)));
const toBbox = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];

export function stopDrawing() {
  pressed = null;
  setDraft(null);
  setMode(false);
}

// Calls `drawn(bbox)` with each finished box, in whole pixels, and `toggled()` when "Draw a box" goes on or off.
export function onDrawing(drawn, toggled) {
  function finish() {
    const [x, y, width, height] = toBbox(draft).map(Math.round);
    stopDrawing();
    drawn([x, y, Math.max(width, 1), Math.max(height, 1)]);
  }
  function cancel() {
    stopDrawing();
    choose(undefined);
    toggled();
  }

  frame.onpointerdown = (event) => {
    if (event.button || (event.pointerType === "touch" && !isDrawing())) return;
    pressed = { point: pointOf(event), x: event.clientX, y: event.clientY };
    frame.setPointerCapture(event.pointerId);
  };
  frame.onpointermove = (event) => {
    if (!pressed) return pointAt(regionAt(event), event);
    pressed.dragged = Math.min(Math.abs(event.clientX - pressed.x), Math.abs(event.clientY - pressed.y)) > LEAST_DRAG;
    setDraft(pressed.dragged ? [...pressed.point, ...pointOf(event)] : null);
    choose(undefined);
  };
  frame.onpointerup = (event) => {
    if (pressed?.dragged) finish();
    else choose(regionAt(event));
    pressed = null;
  };
  frame.onpointercancel = () => { if (pressed) cancel(); };
  frame.onpointerleave = (event) => pointAt(undefined, event);
  document.onkeydown = ({ key }) => { if (key === "Escape") cancel(); };

  $("#draw").onclick = () => {
    if (isDrawing()) return cancel();
    choose(undefined);
    setDraft([.3, .3, .7, .7].map((share, i) => share * side(i)));
    setMode(true);
    toggled();
  };
  $("#draw").onkeydown = (event) => {
    if (!isDrawing() || !draft || !(event.key in STEPS || event.key === "Enter")) return;
    event.preventDefault();
    if (event.key === "Enter") finish();
    else nudge(STEPS[event.key], event.shiftKey);
  };
}

// Moves the draft by a step of [x, y], or with `resizes` only its far corner.
function nudge(step, resizes) {
  const moved = draft.map((value, i) => value + (resizes && i < 2 ? 0 : step[i % 2] * side(i) / 40));
  if (Math.min(...toBbox(inside(moved)).slice(2)) >= 1) setDraft(moved);
}

function setDraft(corners) {
  draft = corners && inside(corners);
  $("#draft").hidden = !draft;
  if (draft) place($("#draft"), toBbox(draft));
}

function setMode(isOn) {
  $("#draw").ariaPressed = frame.classList.toggle("drawing", isOn);
}
