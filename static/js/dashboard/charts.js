// A tooltip for the bar under the pointer or the focus.
const tip = Object.assign(document.createElement("div"), { className: "tip", ariaHidden: "true" });
const make = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });
const barsBeside = (bar) => [...bar.parentNode.querySelectorAll("a")];

function show({ target }) {
  const bar = target.closest?.(".plot a");
  if (!bar) return tip.remove();
  const chart = bar.closest(".chart");
  const [label, ...figures] = bar.dataset.tip.split("|");
  const lines = JSON.parse(chart.dataset.series).flatMap(([name, colour], place) =>
    figures[place] ? [make("span", name, colour && `clip key ${colour}`), make("span", figures[place])] : [],
  );
  tip.replaceChildren(make("strong", label), ...(lines.length ? lines : [make("span", "Nothing", "muted")]));
  tip.style.left = 0;
  chart.append(tip);
  const [box, slot] = [chart, bar.firstElementChild].map((element) => element.getBoundingClientRect());
  const fitsRight = slot.right + tip.offsetWidth + 16 < box.right;
  tip.style.left = `${Math.max(0, (fitsRight ? slot.right + 8 : slot.left - 8 - tip.offsetWidth) - box.left)}px`;
  tip.style.top = `${slot.top - box.top}px`;
}

document.addEventListener("pointerover", show);
document.addEventListener("focusin", show);

// A chart is one stop for Tab, however many bars it has.
document.addEventListener("keydown", (event) => {
  const bar = event.target.closest(".plot a");
  if (event.key === "Escape") tip.remove();
  if (!bar || event.altKey || event.metaKey) return;
  const bars = barsBeside(bar);
  const place = bars.indexOf(bar);
  const next = bars[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: bars.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  [bar.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
});
