// The page's one socket. Each event is passed on as a DOM event on the body, for HTMX too.
import { io } from "../vendor/socket.io.esm.min.js";
import { root } from "./preferences.js";

const GRACE_MS = 1500;
const POLL_MS = 1500;
const banner = document.getElementById("connection");
const socket = io({
  path: `${root}/socket.io/`,
  transports: ["websocket"],
  timeout: 5000,
  reconnectionDelay: 500,
  reconnectionDelayMax: 5000,
});

const dispatch = (name, detail) => document.body.dispatchEvent(new CustomEvent(name, { detail }));

export function on(name, listener) {
  document.body.addEventListener(name, (event) => listener(event.detail));
  // A script that loads after the socket has connected has missed events too.
  if (name === "catch-up" && socket.connected) listener({ missedMuch });
}

let lostAt = performance.now();
let missedMuch = false;

socket.onAny(dispatch);
socket.on("signed_out", () => location.assign(`${root}/login`));
socket.on("connect", () => {
  banner.hidden = true;
  document.body.dataset.live = "";
  dispatch("catch-up", { missedMuch });
});
socket.on("disconnect", () => {
  delete document.body.dataset.live;
  lostAt = performance.now();
  missedMuch = true;
});

// Nothing is delivered twice, so while the socket is down the page asks for the state instead.
setInterval(() => {
  if (socket.connected || performance.now() - lostAt < GRACE_MS) return;
  missedMuch = true;
  if (banner.hidden) {
    banner.textContent = "The live connection is lost. Reconnecting… Replies carry on, and this page will catch up.";
    banner.hidden = false;
  }
  if (!document.hidden) dispatch("catch-up", { missedMuch });
}, POLL_MS);

addEventListener("online", () => socket.connected || socket.disconnect().connect());
addEventListener("pagehide", () => socket.disconnect());
addEventListener("pageshow", (event) => event.persisted && socket.connect());
