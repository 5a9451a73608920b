// Talking to the server. A failure is thrown as an Error whose message is for the user.

import { tell } from "./dom.js";

export async function call(path, options) {
  // The library's key is in the address after #, which browsers send to no server.
  const [, key] = location.hash.match(/key=([\w-]+)/) ?? [];
  const headers = key ? { "Densecap-Key": key } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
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

// Asks about a photo, which is a File to upload, or one of the server's library, with its `id`.
export function post(path, file, query, signal) {
  if (file.id) return call(`${path}?${new URLSearchParams({ ...query, photo: file.id })}`, { method: "POST", signal });
  const body = new FormData();
  body.append("file", file);
  return call(`${path}?${new URLSearchParams(query)}`, { method: "POST", body, signal });
}
