// The photo on show, and conversions between its pixels and the screen.

import { $ } from "./dom.js";

export const frame = $("#photo");
let size = [1, 1];  // The width and height that boxes are measured in.

// Returns the width for an x, and the height for a y, by its index in a box.
export const side = (i) => size[i % 2];

export function showPhoto(name, preview) {
  size = preview.size;
  $("img").src = preview.url;
  $("#name").textContent = name;
  frame.style.setProperty("--ratio", size[0] / size[1]);
}

// Lays an element over the part of the photo that `bbox` gives as x, y, width, height.
export function place(element, bbox) {
  const [left, top, width, height] = bbox.map((value, i) => `${100 * value / side(i)}%`);
  Object.assign(element.style, { left, top, width, height });
}

// Returns the [x, y] in the photo's pixels of a pointer's event.
export function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(clientX - left) * side(0) / width, (clientY - top) * side(1) / height];
}
