// The arrow keys move between the search box and its results, and typing goes back to the box.
import { announce } from "./messages.js";

const box = document.getElementById("query");
const results = document.getElementById("results");
const stops = () => [box, ...results.querySelectorAll("[data-result]")];
box.selectionStart = box.value.length;

addEventListener("keydown", (event) => {
  const place = stops().indexOf(event.target);
  if (place < 0 || event.isComposing || event.altKey || event.ctrlKey || event.metaKey) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    stops()[place + step]?.focus();
  } else if (event.key.length === 1 || event.key === "Backspace" || event.key === "Escape") box.focus();
});

box.form.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  if (ctx.response.raw.ok) history.replaceState(null, "", ctx.request.action);
});

// A "More" link is replaced by what it loads, so the keyboard goes on from the first of those.
let resumeAt = -1;
addEventListener("htmx:before:swap", ({ target }) => {
  if (target.matches(".more")) resumeAt = stops().indexOf(target);
});
addEventListener("htmx:after:settle", ({ target }) => {
  if (resumeAt > 0) stops()[resumeAt]?.focus();
  resumeAt = -1;
  if (target !== results) return;
  const count = results.querySelectorAll(".result").length;
  announce(count ? `${count} shown` : "Nothing found");
});
