// The requests that are under way, and the messages that they leave.

import { tell } from "./dom.js";

// Maps the purpose of each request under way to its {controller, message}. A purpose is "open",
// "describe", "detail", "find", "search", or a drawn box's region.
export const pending = new Map();
let changed;

// Calls `show()` whenever a request begins or ends.
export function onWaiting(show) {
  changed = show;
}

export const complain = (message) => tell("#error", message);

export function clearMessages() {
  tell("#error", "");
  tell("#warning", "");
}

// Does `work` in the waiting state, and shows what comes of it. Only newer work for the same purpose cancels it.
export async function wait(purpose, message, work, refuse = complain) {
  cancel(purpose);
  const controller = new AbortController(), { signal } = controller;
  pending.set(purpose, { controller, message });
  clearMessages();
  changed();
  const error = await work(signal).then(() => null, (error) => error);
  if (signal.aborted) return;
  pending.delete(purpose);
  changed();
  if (error) refuse(error.message);
}

export function cancel(purpose) {
  pending.get(purpose)?.controller.abort();
  pending.delete(purpose);
}
