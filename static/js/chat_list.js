// Keeps the sidebar's chats, and their running, waiting and unread marks, up to date.
import { root } from "./preferences.js";
import { request } from "./requests.js";
import { on } from "./socket.js";

const list = document.getElementById("chat-list");
const current = list.dataset.current;
const link = (id) => list.querySelector(`[data-chat="${id}"]`);
let timer;

function mark(id, state) {
  const entry = link(id);
  if (entry) entry.dataset.state = entry.querySelector(".mark span").textContent = state;
}

async function reload() {
  const { html } = await request(`${root}/chats`);
  if (list.contains(document.activeElement)) return refresh(2000);
  htmx.swap(list, html, { swapStyle: "innerHTML" });
  const open = link(current);
  if (!open) return;
  open.ariaCurrent = "page";
  if (open.dataset.state === "unread" && !document.hidden) mark(current, "");
  const title = open.querySelector(".clip").textContent;
  document.getElementById("heading").textContent = title;
  document.title = `${title} · Glassdesk`;
}

function refresh(delay = 150) {
  timer ??= setTimeout(() => {
    timer = undefined;
    reload().catch(() => {}); // The banner already says that the server is away.
  }, delay);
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
