// Shows how far an upload has got, and keeps the reason for a refusal on the page.
import { UNREACHABLE, explain, ourHeaders } from "./requests.js";

const form = document.getElementById("import");
const bar = form.querySelector("progress");
const button = form.querySelector("button");
const status = document.getElementById("import-status");

function say(text, failed = false) {
  Object.assign(status, { textContent: text, className: failed ? "callout danger" : "muted", hidden: false });
  bar.hidden = failed;
}

function refuse(reason) {
  say(reason, true);
  button.disabled = false;
}

// Only XMLHttpRequest tells how much has been sent.
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (form.elements.file.files[0].size > form.dataset.maxBytes) return refuse(form.dataset.tooLarge);
  button.disabled = true;
  say("Sending the file…");
  const xhr = new XMLHttpRequest();
  xhr.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
  xhr.upload.onload = () => {
    bar.removeAttribute("value");
    say("Importing. You can leave this page: the report will be here when it is done.");
  };
  xhr.onerror = () => refuse(UNREACHABLE);
  xhr.onload = () => {
    const redirect = xhr.getResponseHeader("HX-Redirect");
    if (redirect) location.href = redirect;
    else refuse(explain(xhr.status, xhr.getResponseHeader("Content-Type"), xhr.responseText));
  };
  xhr.open("POST", form.action);
  for (const header of Object.entries(ourHeaders())) xhr.setRequestHeader(...header);
  xhr.send(new FormData(form));
});
