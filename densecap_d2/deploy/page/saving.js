// Taking the regions away: as a file, or as text on the clipboard.

import { create } from "./dom.js";

export function download(regions, photoName) {
  Object.assign(create("a"), {
    href: `data:application/json;charset=utf-8,${encodeURIComponent(JSON.stringify(regions, null, 1))}`,
    download: `${photoName.replace(/\.[^.]*$/, "")}.json`,
  }).click();
}

// Copies one caption to a line, and returns a sentence that says what happened.
export async function copyCaptions(regions) {
  const lines = regions.filter((r) => r.caption).map((r) => r.caption + (r.doubtful ? " (doubtful)" : ""));
  const isCopied = await copy(lines.join("\n"));
  if (!isCopied) return "The browser does not let this page copy. Select the captions, or download the JSON.";
  return `Copied ${lines.length} caption${lines.length === 1 ? "" : "s"}.`;
}

function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // A page has no `clipboard` if it comes from another machine without HTTPS, as on a phone.
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  return isCopied;
}
