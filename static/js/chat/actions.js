// The buttons and forms on a chat's turns.
import { markSaved } from "../forms.js";
import { toast } from "../messages.js";
import { randomId, request } from "../requests.js";
import { addFiles, filesIn } from "./attachments.js";
import { addToDraft, isSendKey } from "./composer.js";
import { follow, looksBack } from "./scroll.js";
import { catchUp, chatUrl, list, parse, updateKnown } from "./transcript.js";

const box = document.getElementById("message");
const stop = document.getElementById("stop");
const picker = document.getElementById("model");

/** Post, and then show whatever changed. Returns whether the server took it. */
async function act(url, body, control) {
  if (control.busy) return false;
  control.busy = true;
  if (!body.has("client_id")) body.set("client_id", randomId());
  if (picker) body.set("model", picker.value);
  try {
    const { html } = await request(url, body);
    markSaved(control);
    if (html) updateKnown(html);
    else if (looksBack()) location.href = chatUrl;
    else await catchUp();
    return true;
  } catch (failure) {
    toast(failure.message);
    return false;
  } finally {
    control.busy = false;
  }
}

async function press(button, url = button.formAction) {
  const body = new FormData();
  if (button.name) body.set(button.name, button.value);
  const refocus = focusKeeper(button);
  const watcher = new MutationObserver(refocus);
  watcher.observe(list, { childList: true });
  const took = await act(url, body, button);
  watcher.disconnect();
  refocus();
  return took;
}

/** A button may go with its turn, and then the keyboard needs somewhere else to be. */
function focusKeeper(button) {
  const place = [...list.children].indexOf(button.closest(".turn"));
  const steps = button.closest(".versions");
  return () => {
    if (document.activeElement !== document.body) return;
    const versions = steps && list.children[place]?.querySelector(".versions");
    const twin = versions && (versions.querySelector(`[aria-label="${button.ariaLabel}"]:enabled`) ?? versions.querySelector(":enabled"));
    if (twin || !matchMedia("(pointer: coarse)").matches) (twin || box).focus({ preventScroll: true });
  };
}

async function takeBack(button) {
  const files = await filesIn(button.closest(".turn"));
  const { typed } = button.closest(".question").dataset;
  if (!(await press(button))) return;
  addToDraft(typed);
  addFiles(files);
}

function offerModels(button) {
  const choices = document.getElementById("model-choices").content;
  if (!choices.children.length) return false;
  const menu = Object.assign(document.createElement("div"), { className: "menu-list", id: "models" });
  const heading = Object.assign(document.createElement("p"), { className: "list-heading", textContent: "Answer again with" });
  menu.append(heading, choices.cloneNode(true));
  menu.dataset.url = button.formAction;
  button.after(menu);
  const room = button.getBoundingClientRect().top - list.parentElement.getBoundingClientRect().top;
  menu.classList.toggle("opens-up", menu.offsetHeight < room);
  (menu.querySelector(`[value="${CSS.escape(picker.value)}"]`) ?? menu.querySelector("button")).focus();
  return true;
}

/** The chat goes on with this model, so the composer says so. The agent's own has no value there. */
function regenerateWith(choice, url) {
  picker.value = choice.value;
  if (picker.selectedIndex < 0) picker.value = "";
  press(choice, url);
}

async function openEditor(link) {
  try {
    const [form] = parse((await request(link.href)).html);
    if (link.closest(".turn").querySelector(".editing")) return;
    link.closest(".question").after(form);
    const field = form.elements.message;
    field.focus();
    field.selectionStart = field.value.length;
  } catch (failure) {
    toast(failure.message);
  }
}

function closeEditor(form) {
  form.remove();
  box.focus();
}

addEventListener("click", (event) => {
  const models = document.getElementById("models");
  const control = event.target.closest("#models button, button[data-post], [data-edit], [data-cancel]");
  if (control) event.preventDefault();
  if (control && models?.contains(control)) regenerateWith(control, models.dataset.url);
  else if (control?.matches("[data-regenerate]")) models || offerModels(control) || press(control);
  else if (control?.matches("[data-withdraw]")) takeBack(control).catch((failure) => toast(failure.message));
  else if (control?.matches("[data-post]")) press(control);
  else if (control?.matches("[data-edit]")) openEditor(control);
  else if (control) closeEditor(control.closest("form"));
  models?.remove();
});

list.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-after-saving]");
  if (!link) return;
  event.preventDefault();
  const form = link.closest("form");
  if (await act(form.action, new FormData(form), form)) location.href = link.href;
});

list.addEventListener("submit", async (event) => {
  const form = event.target;
  event.preventDefault();
  if (!(await act(form.action, new FormData(form), form))) return;
  if (form.matches(".editing")) closeEditor(form), follow();
  else toast("Comment saved.");
});

addEventListener("keydown", (event) => {
  const editor = event.target.closest?.(".editing");
  if (event.defaultPrevented || event.isComposing) return;
  if (editor && event.target.matches("textarea") && isSendKey(event)) {
    event.preventDefault();
    editor.requestSubmit();
  } else if (event.key === "Escape" && !document.querySelector(":popover-open")) {
    const models = document.getElementById("models");
    if (models) models.previousElementSibling.focus(), models.remove();
    else if (editor) closeEditor(editor);
    else if (stop.offsetParent) press(stop);
  } else if (event.key === "ArrowUp" && event.target === box && !box.value && !stop.offsetParent && !event.altKey) {
    const last = [...list.querySelectorAll("[data-edit]")].at(-1);
    if (last) openEditor(last);
  }
});
