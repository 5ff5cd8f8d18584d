// The files in the composer. Like the draft, they stay until the server has stored them.
const form = document.getElementById("composer");
const picker = document.getElementById("files");
const list = document.getElementById("chosen-files");
const { mostFiles, fileBytes, messageBytes } = picker.dataset;
const MB = 2 ** 20;
const chips = new Map();

export const chosenFiles = () => [...chips.keys()];

const announce = (text) => (document.getElementById("announcer").textContent = text);
const changed = (problem = "") => form.dispatchEvent(new CustomEvent("files-changed", { detail: problem }));

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < MB ? `${Math.round(bytes / 1024)} KB` : `${(bytes / MB).toFixed(1)} MB`;
}

function objection(file) {
  const total = chosenFiles().reduce((sum, each) => sum + each.size, file.size);
  if (file.size > fileBytes) return `it is over the limit of ${fileBytes / MB} MB for a file`;
  if (chips.size >= mostFiles) return `a message can have ${mostFiles} files`;
  if (total > messageBytes) return `a message's files can come to ${messageBytes / MB} MB in all`;
  return file.size ? "" : "it is empty";
}

function chipFor(file) {
  const chip = document.getElementById("file-chip").content.firstElementChild.cloneNode(true);
  const [name, facts] = chip.querySelector(".file-words").children;
  name.textContent = name.title = file.name;
  facts.textContent = size(file.size);
  const button = chip.querySelector("button");
  button.ariaLabel = `Remove ${file.name}`;
  button.onclick = () => {
    removeFiles([file]);
    changed();
    form.elements.message.focus();
  };
  if (file.type.startsWith("image/")) {
    const image = Object.assign(new Image(), { alt: "", src: URL.createObjectURL(file) });
    image.onload = () => (chip.firstElementChild.replaceWith(image), URL.revokeObjectURL(image.src));
    image.onerror = () => URL.revokeObjectURL(image.src);
  }
  return chip;
}

export function addFiles(files) {
  const problems = [];
  for (const file of files) {
    if (chosenFiles().some((each) => ["name", "size", "lastModified"].every((key) => each[key] === file[key]))) continue;
    const why = objection(file);
    if (why) problems.push(`${file.name} was not attached: ${why}.`);
    else chips.set(file, list.appendChild(chipFor(file)));
  }
  announce(`${chips.size} attached.`);
  changed(problems.join(" "));
}

export function removeFiles(files) {
  for (const file of files) chips.get(file)?.remove(), chips.delete(file);
}

/** The server begins each sentence of a refusal with a file's name. */
export function markRefused(message) {
  for (const [{ name }, chip] of chips) chip.classList.toggle("refused", `. ${message}`.includes(`. ${name} `));
}

/** Without this, a folder or a file that has been changed since would look like a lost connection. */
export async function checkReadable(files) {
  for (const file of files) {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error(`${file.name} is a folder, or has been moved or changed. Remove it, and attach the file again.`);
    });
  }
}

/** The files of a queued turn, so that taking it back loses nothing. */
export function filesIn(turn) {
  const fetched = async (link) => {
    const response = await fetch(link.href);
    if (!response.ok) throw new Error("Its files could not be fetched, so the message is still queued.");
    const blob = await response.blob();
    return new File([blob], link.querySelector("[data-name]").textContent, { type: blob.type });
  };
  return Promise.all(Array.from(turn.querySelectorAll("a.file"), fetched));
}

picker.addEventListener("change", () => {
  addFiles([...picker.files]);
  picker.value = "";
  form.elements.message.focus();
});

addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Cells copied from a spreadsheet come with a picture of themselves, and the text is what is meant.
  const isText = types.includes("text/plain") && (types.includes("text/html") || types.includes("text/rtf"));
  if (!files.length || isText || event.target.closest?.(".editing, input:not(#files)")) return;
  event.preventDefault();
  addFiles([...files]);
});

for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.toggleAttribute("data-dropping", name === "dragover");
    if (name === "drop") addFiles([...event.dataTransfer.files]), form.elements.message.focus();
  });
}

// A draft's text survives leaving the page, but a browser does not keep its files.
addEventListener("beforeunload", (event) => chips.size && event.preventDefault());
