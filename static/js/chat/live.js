// Adds a running turn's text and progress to the page, as the server would have drawn them.
import { announce } from "../messages.js";

const unpainted = new Set();

function paint() {
  for (const block of unpainted) {
    if (block.finished) block.insertAdjacentHTML("beforebegin", block.finished);
    block.finished = "";
    block.innerHTML = block.html;
  }
  unpainted.clear();
}

/** Draw what is waiting for the next frame, before a turn is replaced. */
export function flush(turn) {
  paint();
  const block = turn.querySelector(".open-block");
  if (block) block.html = undefined;
}

export function addText(turn, { reasoning, html, keep = 0, finished = "" }) {
  if (reasoning) {
    const block = turn.querySelector(".reasoning.live");
    block.hidden = false;
    block.querySelector("p").append(reasoning);
    return;
  }
  const block = turn.querySelector(".open-block");
  block.html = (block.html ?? block.dataset.html).slice(0, keep) + html;
  block.finished = (block.finished ?? "") + finished;
  if (!unpainted.size) requestAnimationFrame(paint);
  unpainted.add(block);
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
