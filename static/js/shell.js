// What every signed-in page does: HTMX's errors, signing out, and keyboard shortcuts.
import { openNeighbour } from "./chat_list.js";
import "./clipboard.js";
import "./forms.js";
import "./menus.js";
import { toast } from "./messages.js";
import { draftKey, root } from "./preferences.js";
import { UNREACHABLE, explain } from "./requests.js";

const askedFor = (ctx) => ctx?.sourceEvent?.isTrusted;

addEventListener("htmx:error", ({ detail }) => askedFor(detail.ctx) && toast(UNREACHABLE));
addEventListener("htmx:response:error", ({ detail: { ctx } }) => {
  if (askedFor(ctx)) toast(explain(ctx.response.status, ctx.response.headers.get("Content-Type"), ctx.text));
});

// Whoever signs out leaves no drafts. They go last of all, since the message box saves as it leaves.
addEventListener("submit", ({ submitter }) => {
  if (!submitter?.matches("[data-signs-out]")) return;
  addEventListener("pagehide", () => {
    for (const key of Object.keys(localStorage)) if (key.startsWith(draftKey(""))) localStorage.removeItem(key);
  }, { once: true });
});

function shortcut({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const command = ctrlKey || metaKey;
  if (command && shiftKey && key.toLowerCase() === "o") return () => (location.href = `${root}/`);
  if (command && !shiftKey && key === "k") return () => (location.href = `${root}/search`);
  if (command && key === "/") return () => document.getElementById("shortcuts").togglePopover();
  if (altKey && shiftKey && key === "ArrowUp") return () => openNeighbour(-1);
  if (altKey && shiftKey && key === "ArrowDown") return () => openNeighbour(1);
  if (shiftKey && key === "Escape") return () => document.getElementById("message")?.focus();
}

addEventListener("keydown", (event) => {
  const act = shortcut(event);
  if (!act) return;
  event.preventDefault();
  act();
});

// On a phone the tabs scroll sideways, and the current one may be past the edge.
const tab = document.querySelector(".tabs [aria-current]");
if (tab) tab.parentElement.scrollLeft = tab.getBoundingClientRect().right - innerWidth * 0.75;
