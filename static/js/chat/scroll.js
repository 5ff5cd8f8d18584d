// Follows the reply while the reader is at the bottom, and leaves them alone when they are not.
const scroller = document.getElementById("scroller");
const turns = document.getElementById("turns");
const toEnd = document.getElementById("to-end");
const NEAR = 24;

// A page opened at an earlier message stays there until the person sends, acts or reads to the end.
export const looksBack = () => "looksBack" in turns.dataset;

let following = true;
let lastTop = 0;

const distance = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

// A scroll event comes a frame late, so this also runs just before anything is drawn.
function notice() {
  const top = scroller.scrollTop;
  if (top < lastTop - 1 && distance() > 2) following = false;
  else if (top > lastTop && distance() < NEAR) following = !looksBack();
  lastTop = top;
  toEnd.hidden = following || looksBack() || distance() < NEAR;
}

function settle() {
  notice();
  if (following) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

export function follow() {
  following = true;
  lastTop = scroller.scrollTop;
  settle();
}

/** The first turn in view and where it is, unless the reader is following the end. */
export function readersPlace() {
  notice();
  const edge = scroller.getBoundingClientRect().top;
  const turn = !following && [...turns.querySelectorAll(".turn")].find((t) => t.getBoundingClientRect().bottom > edge);
  return turn && { turn, top: turn.getBoundingClientRect().top };
}

export function goTo({ turn, top }) {
  following = false;
  scroller.scrollTop += turn.getBoundingClientRect().top - top;
  lastTop = scroller.scrollTop;
  notice();
}

/** Make a change that may add or remove turns above the reader, without moving what they see. */
export function keepingPlace(change) {
  const place = readersPlace();
  change();
  if (place && place.turn.isConnected) goTo(place);
  lastTop = scroller.scrollTop;
  settle();
}

scroller.addEventListener("scroll", notice, { passive: true });
// Opening a tool or the reasoning is reading, so it must not be scrolled away.
turns.addEventListener("click", ({ target }) => {
  if (!target.closest("summary")) return;
  following = false;
  requestAnimationFrame(() => (following = distance() < NEAR && !looksBack()));
});
toEnd.addEventListener("click", follow);
document.getElementById("message").addEventListener("keydown", (event) => {
  const step = { PageUp: -1, PageDown: 1 }[event.key];
  const box = event.target;
  if (!step || event.shiftKey || event.ctrlKey || event.isComposing || box.scrollHeight > box.clientHeight) return;
  event.preventDefault();
  scroller.scrollTop += step * 0.85 * scroller.clientHeight;
});
const resized = new ResizeObserver(settle);
resized.observe(turns);
resized.observe(scroller);

const linked = document.getElementById(location.hash.slice(1));
if (linked?.matches(".turn")) linked.scrollIntoView();
else follow();
if (linked?.matches(".turn") || looksBack()) following = false;
