// Shows how far an upload has got, and keeps the reason for a refusal on the page.
import { UNREACHABLE, explain } from "./requests.js";

const form = document.getElementById("import");
const bar = form.querySelector("progress");
const status = document.getElementById("import-status");

function say(text, failed = false) {
  Object.assign(status, { textContent: text, className: failed ? "callout danger" : "muted", hidden: false });
  bar.hidden = failed;
}

form.addEventListener("htmx:beforeRequest", (event) => {
  if (form.elements.file.files[0].size > form.dataset.maxBytes) {
    event.preventDefault();
    return say(form.dataset.tooLarge, true);
  }
  say("Sending the file…");
  const { upload } = event.detail.xhr;
  upload.addEventListener("progress", ({ loaded, total }) => (bar.value = loaded / total));
  upload.addEventListener("load", () => {
    bar.removeAttribute("value");
    say("Importing. You can leave this page: the report will be here when it is done.");
  });
});

form.addEventListener("htmx:responseError", (event) => {
  const { xhr } = event.detail;
  event.stopPropagation();
  say(explain(xhr.status, xhr.getResponseHeader("Content-Type"), xhr.responseText), true);
});
form.addEventListener("htmx:sendError", (event) => {
  event.stopPropagation();
  say(UNREACHABLE, true);
});
