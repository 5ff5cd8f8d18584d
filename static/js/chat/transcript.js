// Keeps the page's turns equal to the stored ones: the stored state, plus every later event.
import { announce } from "../messages.js";
import { root } from "../preferences.js";
import { request } from "../requests.js";
import { addProgress, addText, forget, startClocks } from "./live.js";
import { fragmentOf, patch } from "./patch.js";
import { keepingPlace } from "./scroll.js";

export const list = document.getElementById("turns");
export const chatId = Number(list.dataset.chat);
export const chatUrl = `${root}/chats/${chatId}`;
const RETRY_MS = 300;
const QUIET_MS = { pending: 3000, running: 3000, waiting: 10000 };

// Events that cannot be applied yet, because an earlier one is missing.
let early = [];
let asking = null;
let nextAsk = null;
let shownAt = 0;
let retry;
let heardAt = performance.now();

export const parse = (html) => [...fragmentOf(html).children];

function tellScreenReader(turn, before = { tools: new Map() }) {
  for (const tool of turn.querySelectorAll(".tool")) {
    const status = tool.dataset.toolStatus;
    if (before.tools.get(tool.id) === status) continue;
    const said = status === "running" ? tool.querySelector(".tool-line").textContent.trim() : "";
    announce(said || `${tool.querySelector(".tool-name").textContent}: ${tool.querySelector(".tool-verdict")?.textContent ?? status}`);
  }
  const status = turn.dataset.status;
  if (status === before.status || status === "pending" || status === "running") return;
  document.body.dispatchEvent(new CustomEvent("turn-at-rest"));
  if (status === "waiting") return;
  const ending = turn.querySelector(".failure span") ?? [...turn.querySelectorAll(".prose")].at(-1);
  announce(status === "cancelled" ? "Stopped." : `Reply ${status}. ${ending?.textContent.slice(0, 1000) ?? ""}`);
}

/** Bring a turn that is on the page up to `fresh`, unless the page is already ahead of it. */
function update(turn, fresh) {
  const ahead = Number(turn.dataset.seq ?? 0) - Number(fresh.dataset.seq ?? 0);
  if (ahead > 0 || (ahead === 0 && turn.dataset.revision === fresh.dataset.revision)) return;
  const tools = new Map(Array.from(turn.querySelectorAll(".tool"), (t) => [t.id, t.dataset.toolStatus]));
  const before = { status: turn.dataset.status, tools };
  forget(turn);
  Idiomorph.morph(turn, fresh, {
    ignoreActiveValue: true,
    callbacks: {
      beforeAttributeUpdated: (name) => name !== "open", // What the reader has opened stays open.
      beforeNodeMorphed: (node, other) => !(node.matches?.(".prose") && (patch(node, other), true)),
      beforeNodeRemoved: (node) => !node.matches?.(".editing"),
    },
  });
  tellScreenReader(turn, before);
}

export function updateKnown(html) {
  keepingPlace(() => {
    for (const fresh of parse(html)) {
      const turn = fresh.id && document.getElementById(fresh.id);
      if (turn) update(turn, fresh);
    }
  });
}

/** Make the end of the page match the latest turns. Earlier ones that still lead to them stay. */
export function showLatest(html, askedAt) {
  // Of two answers that overlapped, either may be the older, and would remove the other's turns.
  if (askedAt < shownAt) return catchUp(), false;
  shownAt = performance.now();
  const fetched = parse(html);
  const turns = fetched.filter((element) => element.matches(".turn"));
  keepingPlace(() => {
    let cursor = turns.length ? document.getElementById(turns[0].id) : null;
    if (!cursor) list.replaceChildren(...fetched.filter((element) => !element.matches(".turn")));
    for (const fresh of turns) {
      const known = document.getElementById(fresh.id);
      while (known && cursor && cursor !== known) cursor = removeAndStep(cursor);
      if (known) {
        cursor = known.nextElementSibling;
        update(known, fresh);
      } else {
        list.insertBefore(fresh, cursor);
        if (fresh === turns.at(-1)) tellScreenReader(fresh); // A quick reply is over before it is first seen.
      }
    }
    while (cursor) cursor = removeAndStep(cursor);
  });
  startClocks();
  applyEarly();
  return true;
}

function removeAndStep(element) {
  const next = element.nextElementSibling;
  element.remove();
  return next;
}

/** Ask for the stored state. Resolves once an ask made after this call has been answered. */
export function catchUp() {
  if (!asking) return (asking = ask().finally(() => (asking = null)));
  return (nextAsk ??= asking.then(() => ((nextAsk = null), catchUp())));
}

async function ask() {
  const waiting = new Set(early);
  const askedAt = (heardAt = performance.now());
  clearTimeout(retry);
  try {
    if (!showLatest((await request(`${chatUrl}/turns`)).html, askedAt)) return;
    // A turn that the state does not have is on another branch, or in a list that is out of date.
    early = early.filter((item) => !waiting.has(item) || turnOf(item.event));
    if (early.length) retry = setTimeout(catchUp, RETRY_MS);
  } catch (failure) {
    if (failure.status === 404) location.href = `${root}/`;
    else if (failure.status !== 401) retry = setTimeout(catchUp, RETRY_MS * 10);
  }
}

const turnOf = (event) => document.getElementById(`turn-${event.turn_id}`);

/** Returns false if the event has to wait. */
function apply({ name, event }) {
  const turn = turnOf(event);
  if (!turn) return false;
  if (name === "turn_state" && event.html) {
    updateKnown(event.html);
    startClocks();
    return true;
  }
  const seq = Number(turn.dataset.seq);
  if (event.seq <= seq) return true;
  if (event.seq > seq + 1 || !turn.querySelector(".prose.live")) return false;
  turn.dataset.seq = event.seq;
  if (name === "turn_text") addText(turn, event);
  else if (name === "tool_status") addProgress(turn, event);
  else turn.dataset.status = event.status;
  return true;
}

function applyEarly() {
  early = early.filter((item) => !apply(item));
}

export function receive(name, event) {
  // A tool's status names no chat. If its turn is ours and not here yet, its state is on its way.
  const ours = "chat_id" in event ? event.chat_id === chatId : turnOf(event) || early.some((i) => i.event.turn_id === event.turn_id);
  if (!ours) return;
  heardAt = performance.now();
  early.push({ name, event });
  applyEarly();
  if (early.length && !asking) catchUp();
}

const progressOf = (turn) => [turn.dataset.turnId, turn.dataset.status, turn.dataset.seq, turn.querySelectorAll(".approval").length].join(" ");

/** A lost event shows as a gap, unless it is the last one. So a turn that goes quiet is asked about. */
export async function checkIfQuiet() {
  const unfinished = [...list.children].filter((turn) => turn.dataset.status in QUIET_MS);
  const quiet = performance.now() - heardAt;
  if (document.hidden || asking || !unfinished.some((turn) => quiet > QUIET_MS[turn.dataset.status])) return;
  heardAt = performance.now();
  const stored = await request(`${chatUrl}/progress`).then(({ html }) => JSON.parse(html), () => null);
  if (String(stored) !== String(unfinished.map(progressOf))) catchUp();
}

startClocks();
