// Wires the chat page to the socket and to the composer.
import { toast } from "../messages.js";
import { root } from "../preferences.js";
import { request } from "../requests.js";
import { on } from "../socket.js";
import "./actions.js";
import "./paging.js";
import { follow, looksBack } from "./scroll.js";
import { catchUp, chatId, chatUrl, checkIfQuiet, receive, showLatest } from "./transcript.js";

const updateMeter = () => document.getElementById("meter").dispatchEvent(new Event("outdated"));
// What comes with the meter must not replace a menu or a dialog that is in use.
document.getElementById("meter").addEventListener("htmx:before:swap", ({ detail }) => {
  for (const task of detail.tasks) if (task.target.closest(":popover-open, [open]")) task.swapSpec.style = "none";
});

for (const name of ["turn_state", "turn_text", "tool_status"]) on(name, (event) => looksBack() || receive(name, event));
on("catch-up", () => looksBack() || catchUp());
setInterval(() => looksBack() || checkIfQuiet(), 1000);
on("turn_stalled", ({ chat_id, message }) => chat_id === chatId && toast(message));
on("chat_changed", ({ chat_id, deleted }) => {
  if (chat_id !== chatId) return;
  if (deleted) return (location.href = `${root}/`);
  updateMeter();
  if (!looksBack()) catchUp();
});

let unread = false;
function markRead() {
  if (!unread || document.hidden) return;
  unread = false;
  request(`${chatUrl}/read`, new FormData()).catch(() => (unread = true));
}
on("turn-at-rest", () => {
  updateMeter();
  unread = true;
  markRead();
});
document.addEventListener("visibilitychange", markRead);

document.getElementById("composer").addEventListener("sent", ({ detail: { html, askedAt } }) => {
  if (looksBack()) return (location.href = chatUrl);
  showLatest(html, askedAt);
  follow();
});
