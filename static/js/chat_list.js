// Keeps the sidebar's chats, and their running, waiting and unread marks, up to date.
import { root } from "./preferences.js";
import { request } from "./requests.js";
import { on } from "./socket.js";

const list = document.getElementById("chat-list");
const current = list.dataset.current;
const link = (id) => list.querySelector(`[data-chat="${id}"]`);
let timer;
let asked = 0;

function mark(id, state) {
  const entry = link(id);
  if (entry) entry.dataset.state = entry.querySelector(".mark span").textContent = state;
}

async function reload() {
  const mine = ++asked;
  const fresh = document.createElement("div");
  const count = (within) => within.querySelectorAll("[data-chat]").length;
  fresh.innerHTML = (await request(`${root}/chats`)).html;
  // Someone who has scrolled far down keeps their place.
  for (let more; count(fresh) < count(list) && (more = fresh.querySelector("[hx-get]")); ) {
    more.outerHTML = (await request(more.href)).html;
  }
  if (mine !== asked) return;
  const focused = list.contains(document.activeElement) && document.activeElement.dataset.chat;
  list.replaceChildren(...fresh.childNodes);
  htmx.process(list);
  link(focused)?.focus({ preventScroll: true });
  const open = link(current);
  if (!open) return;
  open.ariaCurrent = "page";
  if (open.dataset.state === "unread" && !document.hidden) mark(current, "");
  const title = open.querySelector(".clip").textContent;
  document.getElementById("heading").textContent = title;
  document.title = `${title} · Glassdesk`;
}

function refresh() {
  timer ??= setTimeout(() => {
    timer = undefined;
    reload().catch(() => {}); // The banner already says that the server is away.
  }, 150);
}

on("turn_state", ({ chat_id, status }) => {
  if (status === "running" && link(chat_id)) mark(chat_id, status);
  else refresh();
});
on("chat_changed", () => refresh());
on("chat_read", ({ chat_id }) => link(chat_id)?.dataset.state === "unread" && mark(chat_id, ""));
on("catch-up", ({ missedMuch }) => {
  if (missedMuch || list.querySelector('[data-state="running"]')) refresh();
});

list.scrollTop = sessionStorage.getItem("chat-list-scroll");
addEventListener("pagehide", () => sessionStorage.setItem("chat-list-scroll", list.scrollTop));

export function openNeighbour(step) {
  const links = [...list.querySelectorAll("[data-chat]")];
  links[links.indexOf(link(current)) + step]?.click();
}
