// Two ways to tell the person something: on the screen, or only through a screen reader.
let timer;

export function toast(text) {
  const element = document.getElementById("toast");
  Object.assign(element, { textContent: text, hidden: false });
  clearTimeout(timer);
  timer = setTimeout(() => (element.hidden = true), 2000 + text.length * 50);
}

export function announce(text) {
  const region = document.getElementById("announcer");
  region.append(Object.assign(document.createElement("p"), { textContent: text }));
  while (region.children.length > 3) region.firstChild.remove();
}
