// Small things that every part of the page needs.

export const $ = (selector) => document.querySelector(selector);
export const clamp = (value, most) => Math.max(0, Math.min(value, most));

export function create(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// Changes an element's text only if it differs, so that a screen reader does not repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Shows a message in #error or #warning, or hides that one if the message is empty.
export function tell(selector, message) {
  Object.assign($(selector), { textContent: message, hidden: !message });
  if (message) $(selector).scrollIntoView({ block: "nearest" });
}
