// Loads more turns as the reader nears either end, and finds their place again after Back or a reload.
import { toast } from "../messages.js";
import { request } from "../requests.js";
import { goTo, keepingPlace, readersPlace } from "./scroll.js";
import { catchUp, list, parse } from "./transcript.js";

const PLACE = `place:${location.pathname}${location.search}`;
const loading = new WeakMap();

async function replaceWithTurns(link) {
  const { html } = await request(link.dataset.url);
  keepingPlace(() => link.replaceWith(...parse(html)));
  if (!("reachesLatest" in link.dataset)) return;
  delete list.dataset.looksBack;
  catchUp();
}

function load(link) {
  if (!loading.has(link)) loading.set(link, replaceWithTurns(link).finally(() => loading.delete(link)));
  return loading.get(link);
}

const near = new IntersectionObserver(
  (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && load(target).catch(() => {})), // The link stays, to be clicked.
  { root: list.parentElement, rootMargin: "400px" },
);
const watchEnds = () => list.querySelectorAll(":scope > .more-turns").forEach((link) => near.observe(link));
new MutationObserver(watchEnds).observe(list, { childList: true });
watchEnds();

list.addEventListener("click", (event) => {
  if (!event.target.matches(".more-turns")) return;
  event.preventDefault();
  load(event.target).catch((failure) => toast(failure.message));
});

/** Along a branch, each turn ends at a higher message id than the one before. */
function linkTowards(end) {
  const ends = Array.from(list.querySelectorAll(".turn"), (turn) => Number(turn.dataset.end)).filter(Boolean);
  const side = end < ends[0] ? "prev" : end > ends.at(-1) && "next";
  return side && list.querySelector(`:scope > [rel="${side}"]`);
}

async function returnTo({ id, end, top }) {
  for (let link; end && !document.getElementById(id) && (link = linkTowards(end)); ) await load(link);
  const turn = document.getElementById(id);
  if (turn) goTo({ turn, top });
}

addEventListener("pagehide", () => {
  const place = readersPlace();
  if (place) sessionStorage.setItem(PLACE, JSON.stringify({ id: place.turn.id, end: Number(place.turn.dataset.end), top: place.top }));
  else sessionStorage.removeItem(PLACE);
});

const left = JSON.parse(sessionStorage.getItem(PLACE));
if (left && performance.getEntriesByType("navigation")[0]?.type !== "navigate") returnTo(left).catch(() => {});
