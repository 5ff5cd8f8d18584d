// The message box. What is typed in it is kept until the server has said that it is stored.
import { draftKey, remember } from "../preferences.js";
import { randomId, request } from "../requests.js";
import { checkReadable, chosenFiles, markRefused, removeFiles } from "./attachments.js";

const form = document.getElementById("composer");
const box = form.elements.message;
const error = document.getElementById("send-error");
const KEY = draftKey(form.dataset.draft);
const touch = matchMedia("(pointer: coarse)");

// A send that may or may not have arrived. Sent again unchanged, it keeps its id and counts once.
let unsure = null;
let sending = false;
let timer;

function saveDraft() {
  clearTimeout(timer);
  timer = undefined;
  try {
    if (box.value) localStorage.setItem(KEY, JSON.stringify({ text: box.value, id: unsure?.text === box.value && unsure.id }));
    else localStorage.removeItem(KEY);
  } catch {
    showError("This browser has no room to keep the draft, so it will not survive a reload.");
  }
}

function restoreDraft() {
  const draft = JSON.parse(localStorage.getItem(KEY));
  if (!draft || box.value) return;
  box.value = draft.text;
  if (draft.id) unsure = draft;
}

export function showError(text) {
  Object.assign(error, { textContent: text, hidden: !text });
}

export function addToDraft(text) {
  box.value = box.value ? `${box.value}\n\n${text}` : text;
  saveDraft();
  box.focus();
}

/** Enter sends, unless it is confirming a word in an input method. Safari reports that as 229. */
export function isSendKey(event) {
  const composing = event.isComposing || event.keyCode === 229;
  const wanted = event.ctrlKey || event.metaKey || !(event.shiftKey || touch.matches);
  return event.key === "Enter" && !composing && wanted;
}

async function send() {
  const text = box.value;
  const limit = Number(form.dataset.limit);
  const files = chosenFiles();
  if (sending || !(text.trim() || files.length)) return;
  if (text.length > limit && [...text].length > limit) {
    return showError(`Not sent. A message can have ${limit.toLocaleString("en")} characters, and this has more.`);
  }
  if (unsure?.text !== text) unsure = { text, id: randomId() };
  const body = new FormData(form);
  body.set("client_id", unsure.id);
  body.delete("files");
  for (const file of files) body.append("files", file);
  saveDraft();
  showError("");
  sending = true;
  form.ariaBusy = true;
  try {
    form.toggleAttribute("data-reading", files.length > 0);
    if (files.length) await checkReadable(files);
    const askedAt = performance.now();
    const { html, redirect } = await request(form.action, body);
    unsure = null;
    removeFiles(files);
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    saveDraft();
    if (redirect) return leaveFor(redirect);
    form.dispatchEvent(new CustomEvent("sent", { detail: { html, askedAt } }));
  } catch (failure) {
    showError(`Not sent, and your draft is kept. ${failure.message}`);
    markRefused(failure.message);
  }
  beReady();
}

function beReady() {
  form.removeAttribute("data-reading");
  form.ariaBusy = null;
  sending = false;
}

/** Whatever is typed while the new chat's page loads goes along to it. */
function leaveFor(url) {
  addEventListener("pagehide", () => {
    const theirs = KEY.replace(/new$/, url.split("/").pop());
    if (box.value) localStorage.setItem(theirs, JSON.stringify({ text: box.value }));
    box.value = "";
    beReady();
    saveDraft();
  }, { once: true });
  location.href = url;
}

function showStarters() {
  const chosen = form.elements.agent?.value;
  for (const group of document.querySelectorAll(".starters")) group.hidden = group.dataset.agent !== chosen;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!touch.matches) box.focus();
  send();
});
form.addEventListener("files-changed", ({ detail: problem }) => {
  unsure = null; // With other files it is another message.
  showError(problem);
});
box.addEventListener("keydown", (event) => {
  if (!isSendKey(event)) return;
  event.preventDefault();
  send();
});
box.addEventListener("input", () => (timer ??= setTimeout(saveDraft, 300)));
addEventListener("pagehide", () => timer && saveDraft());
document.addEventListener("visibilitychange", () => timer && saveDraft());

addEventListener("change", ({ target }) => {
  if (target.name !== "agent") return;
  remember("agent", encodeURIComponent(target.value));
  showStarters();
});
addEventListener("click", ({ target }) => target.matches("[data-starter]") && addToDraft(target.textContent));

restoreDraft();
showStarters();
form.dataset.ready = "";
