// A row opens what it links to. A trace opens over the list, under its own URL.
import { toast } from "../messages.js";
import { request } from "../requests.js";
import { isAtReport, reportUrl } from "./filters.js";

const drawer = document.getElementById("drawer");
const body = drawer?.querySelector(".scroller");
const links = () => [...document.querySelectorAll("[data-trace]")];
let current, pressed;

const neighbour = (step) => (current?.isConnected ? links()[links().indexOf(current) + step] : undefined);

function mark(link) {
  current?.closest("tr").removeAttribute("aria-current");
  current = link;
  link?.closest("tr").setAttribute("aria-current", "true");
}

async function open(link, { record = true, answer = request(link.dataset.trace) } = {}) {
  const url = link.dataset.trace;
  mark(link);
  let html;
  try {
    ({ html } = await answer);
  } catch (error) {
    if (drawer.hidden) mark();
    return toast(error.message);
  }
  if (current !== link) return;
  if (record) history[drawer.hidden ? "pushState" : "replaceState"]({ row: link.closest("tr").id, over: reportUrl }, "", url);
  body.innerHTML = html;
  body.scrollTop = 0;
  drawer.hidden = false;
  drawer.querySelector("[data-whole]").href = url;
  const focused = document.activeElement;
  for (const button of drawer.querySelectorAll("[data-step]")) button.disabled = !neighbour(+button.dataset.step);
  if (!drawer.contains(focused) || focused.disabled) drawer.focus();
  link.closest("tr").scrollIntoView({ block: "nearest" });
}

function hide() {
  if (drawer.contains(document.activeElement)) current?.focus({ preventScroll: true });
  drawer.hidden = true;
  body.replaceChildren();
  mark();
}

function step(by) {
  if (neighbour(by)) open(neighbour(by));
}

const isPlain = (event) => !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

// The trace arrives while the button is down. Asking on a hover would put reads that nobody made in the audit log.
document.addEventListener("mousedown", (event) => {
  const link = isPlain(event) && event.target.closest("[data-trace]");
  pressed = link ? { link, answer: request(link.dataset.trace) } : undefined;
  pressed?.answer.catch(() => {});
});

document.addEventListener("click", (event) => {
  const { target } = event;
  const early = event.detail ? pressed : undefined;
  if (!isPlain(event)) return;
  if (target.closest("[data-close]")) return history.back();
  if (target.closest("[data-step]")) return step(+target.closest("[data-step]").dataset.step);
  const link = target.closest("a");
  if (link?.dataset.trace) {
    event.preventDefault();
    open(link, early?.link === link ? { answer: early.answer } : {});
  } else if (!link && getSelection().isCollapsed) {
    target.closest(".rows tbody tr")?.querySelector(".main-cell a").click();
  }
});

if (drawer) {
  document.addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
    if (drawer.hidden || ctrlKey || metaKey || altKey || target.matches("input, select, textarea")) return;
    if (key === "Escape") history.back();
    if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  });

  document.getElementById("filters").addEventListener("htmx:after:swap", () => isAtReport() && hide());
}

addEventListener("popstate", ({ state }) => {
  const link = state?.over === reportUrl && document.getElementById(state.row)?.querySelector("[data-trace]");
  if (link) open(link, { record: false });
  else if (!isAtReport()) location.reload();
  else if (drawer) hide();
});
