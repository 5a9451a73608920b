// Talking to the server. A failure is thrown as an Error whose message is for the user.

import { tell } from "./dom.js";

export async function call(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Check that it is running, and try again.");
  });
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The server failed with status ${response.status}.`);
  }
  const warnings = JSON.parse(response.headers.get("Densecap-Warnings") ?? "[]");
  if (warnings.length) tell("#warning", warnings.join(" "));
  return response.json();
}

export function post(path, file, query, signal) {
  const body = new FormData();
  body.append("file", file);
  return call(`${path}?${new URLSearchParams(query)}`, { method: "POST", body, signal });
}
