// Getting the user's photo: chosen, dropped or pasted.

import { $ } from "./dom.js";

const MOST_BYTES = 2 ** 28;  // A larger file is not copied, and the server will refuse it.

// Calls `open(files)` with the files that the user hands over, or `refuse(reason)`.
export function onFiles(open, refuse) {
  $("#choose").onclick = $("#welcome").onclick = () => $("#file").click();
  $("#file").onchange = ({ target }) => {
    if (target.files.length) open([...target.files]);
    target.value = "";  // So that the same file can be chosen again.
  };

  function receive({ files, items }) {
    const first = [...items].find((item) => item.kind === "file")?.webkitGetAsEntry();
    if (first?.isDirectory) refuse(`${first.name} is a folder. Drop one of the photos in it.`);
    else if (files.length) open([...files]);
    else refuse("That is not a file. Save the photo first, or copy the picture itself.");
  }
  document.onpaste = ({ clipboardData }) => { if (clipboardData.files.length) receive(clipboardData); };
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") receive(event.dataTransfer);
  };
}

// Returns a copy in memory, which still uploads after the file is moved or edited. An upload of a
// file that cannot be read would fail just as if the server were down.
export async function copyOf(file) {
  if (file.size > MOST_BYTES) return file;
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Check that it is still there, and that you may open it.`);
  });
  return new File([bytes], file.name);
}
