// Follows the reply while the reader is at the bottom, and leaves them alone when they are not.
const scroller = document.getElementById("scroller");
const turns = document.getElementById("turns");
const toEnd = document.getElementById("to-end");
const NEAR = 24;

let following = true;
let lastTop = 0;

const distance = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

// A scroll event comes a frame late, so this also runs just before anything is drawn.
function notice() {
  const top = scroller.scrollTop;
  if (top < lastTop - 1 && distance() > 2) following = false;
  else if (top > lastTop && distance() < NEAR) following = true;
  lastTop = top;
  toEnd.hidden = following || distance() < NEAR;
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

/** Make a change that may add or remove turns above the reader, without moving what they see. */
export function keepingPlace(change) {
  notice();
  const edge = scroller.getBoundingClientRect().top;
  const anchor = !following && [...turns.querySelectorAll(".turn")].find((t) => t.getBoundingClientRect().bottom > edge);
  const before = anchor && anchor.getBoundingClientRect().top;
  change();
  if (anchor && anchor.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().top - before;
  lastTop = scroller.scrollTop;
  settle();
}

scroller.addEventListener("scroll", notice, { passive: true });
// Opening a tool or the reasoning is reading, so it must not be scrolled away.
turns.addEventListener("click", ({ target }) => {
  if (!target.closest("summary")) return;
  following = false;
  requestAnimationFrame(() => (following = distance() < NEAR));
});
toEnd.addEventListener("click", follow);
const resized = new ResizeObserver(settle);
resized.observe(turns);
resized.observe(scroller);

const linked = document.querySelector(".turn:target");
if (linked) following = false;
else follow();
