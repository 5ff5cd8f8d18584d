// Copy buttons. `data-copy` is `code`, `question`, `reply`, or the selector of the element to copy.
import { announce, toast } from "./messages.js";

function textFor(button) {
  const what = button.dataset.copy;
  if (what === "code") return button.closest(".code").querySelector("pre").textContent.replace(/\n$/, "");
  if (what === "question") return button.closest(".question").dataset.typed;
  if (what === "reply") {
    const parts = button.closest(".turn").querySelectorAll("[data-markdown]");
    return Array.from(parts, (part) => part.dataset.markdown).join("\n\n");
  }
  const source = document.querySelector(what);
  return source.value ?? source.textContent;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Over plain HTTP there is only the older way.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  removeEventListener("copy", fill);
  if (!copied) throw new Error("refused");
}

addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  try {
    await copy(textFor(button));
  } catch {
    return toast("The browser would not copy. Select the text and copy it yourself.");
  }
  const symbol = button.querySelector("use");
  symbol.setAttribute("href", "#i-check");
  announce("Copied");
  setTimeout(() => symbol.setAttribute("href", "#i-copy"), 1500);
});
