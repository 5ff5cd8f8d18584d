// Keeps each `data-refresh` element up to date. The socket tells only of a person's own turns in
// the chat, so `data-every` also asks on a timer, for other people's and for those of scripts.
import { request } from "../requests.js";
import { on } from "../socket.js";

const SOONEST_MS = 400;
const states = new WeakMap();
let news = -Infinity;
let morpher;

const loadMorpher = () =>
  (morpher ??= new Promise((onload, onerror) => {
    const src = new URL("../../vendor/idiomorph.min.js", import.meta.url);
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  }));

async function refresh(element) {
  const [{ html }] = await Promise.all([request(element.dataset.refresh), loadMorpher()]);
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(element.id);
  if (!fresh || !element.isConnected) return;
  const before = element.querySelector("tbody")?.textContent;
  Idiomorph.morph(element, fresh, {
    callbacks: {
      beforeNodeMorphed: (old) => old.dataset?.kept === undefined,
      // What the person has opened or chosen stays so.
      beforeAttributeUpdated: (name, node) => name !== "open" && !(name === "aria-current" && node.tagName === "TR"),
      afterNodeAdded: (node) => node.nodeType === Node.ELEMENT_NODE && htmx.process(node),
    },
  });
  const totals = element.querySelector("[data-kept]");
  if (totals && before !== element.querySelector("tbody").textContent) htmx.trigger(totals, "outdated");
}

function check() {
  if (document.hidden) return;
  const now = performance.now();
  for (const element of document.querySelectorAll("[data-refresh]")) {
    if (!states.has(element)) states.set(element, { at: now, rest: 0 });
    const state = states.get(element);
    const due = news > state.at - SOONEST_MS * !state.rest || now - state.at > (element.dataset.every ?? Infinity);
    if (!due || now - state.at < state.rest) continue;
    Object.assign(state, { at: now, rest: Infinity });
    refresh(element)
      .catch(({ status }) => status < 500 && delete element.dataset.refresh)
      // A page that is slow to draw is asked for less often.
      .finally(() => (state.rest = 5 * (performance.now() - now)));
  }
}

for (const name of ["turn_state", "tool_status", "chat_changed"]) on(name, () => (news = performance.now()));
setInterval(check, SOONEST_MS);
