// Adds a running turn's text and progress to the page, as the server would have drawn them.
import { announce } from "../messages.js";
import { fragmentOf, patchChildren } from "./patch.js";

// For each reply being written: how many of its blocks are final, and the HTML of the rest.
const replies = new WeakMap();
const unpainted = new Set();

function stateOf(prose) {
  if (!replies.has(prose)) {
    const { open } = prose.dataset;
    replies.set(prose, { final: prose.childNodes.length - fragmentOf(open).childNodes.length, finished: "", open });
  }
  return replies.get(prose);
}

function paint() {
  for (const prose of unpainted) {
    const state = stateOf(prose);
    const blocks = fragmentOf(state.finished);
    const start = state.final;
    state.final += blocks.childNodes.length;
    state.finished = "";
    blocks.append(fragmentOf(state.open));
    patchChildren(prose, blocks, start);
  }
  unpainted.clear();
}

/** Drop what has been added to a turn and not yet drawn, because its stored state is about to be. */
export function forget(turn) {
  const prose = turn.querySelector(".prose.live");
  unpainted.delete(prose);
  replies.delete(prose);
}

export function addText(turn, { reasoning, html, keep = 0, finished = "" }) {
  if (reasoning) {
    const block = turn.querySelector(".reasoning.live");
    block.hidden = false;
    block.querySelector("p").append(reasoning);
    return;
  }
  const prose = turn.querySelector(".prose.live");
  const state = stateOf(prose);
  state.open = state.open.slice(0, keep) + html;
  state.finished += finished;
  if (!unpainted.size) requestAnimationFrame(paint);
  unpainted.add(prose);
}

let lastSpoken = 0;

export function addProgress(turn, { call_id, tool_status, progress, nested }) {
  const tool = [...turn.querySelectorAll(".tool")].findLast((each) => each.dataset.callId === call_id);
  if (!tool || !progress) return;
  const text = tool_status.description;
  tool.querySelector(".tool-progress").textContent = text;
  const log = nested ? tool.nextElementSibling : tool.querySelector(".tool-log");
  log.append(Object.assign(document.createElement("li"), { textContent: text, dir: "auto", className: nested ? "clip" : "" }));
  if (log.children.length > 50) log.firstElementChild.remove();
  if (performance.now() - lastSpoken < 3000) return;
  lastSpoken = performance.now();
  announce(text);
}

let clock;

/** Count up beside each running tool, from the time that the server gave. */
export function startClocks() {
  const running = document.getElementById("turns").querySelectorAll("[data-elapsed]");
  for (const element of running) {
    if (element.given !== element.dataset.elapsed) {
      element.given = element.dataset.elapsed;
      element.began = performance.now() - element.given;
    }
    element.textContent = `${((performance.now() - element.began) / 1000).toFixed(1)} s`;
  }
  clearTimeout(clock);
  if (running.length) clock = setTimeout(startClocks, 100);
}
