// Keeps what is typed into a form: through a refusal, and when the page is about to be left.
import { request } from "./requests.js";

const unsaved = new Set();
export const markSaved = (form) => unsaved.delete(form);

addEventListener("input", ({ target }) => target.form?.matches("[data-warns-unsaved]") && unsaved.add(target.form));
addEventListener("beforeunload", (event) => [...unsaved].some((form) => form.isConnected) && event.preventDefault());

/** For a form whose route redirects or refuses. Without this, a refusal is a page of its own. */
async function submitInPlace(form, button) {
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action");
  form.ariaBusy = true;
  document.querySelector(".refusal")?.remove();
  try {
    const { redirect } = await request(url, new FormData(form, button));
    markSaved(form);
    location.href = redirect;
  } catch (failure) {
    const refusal = Object.assign(document.createElement("p"), { className: "callout danger refusal", role: "alert", textContent: failure.message });
    form.append(refusal);
    refusal.scrollIntoView({ block: "nearest" });
    form.ariaBusy = null;
  }
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented) return;
  if (!form.matches("[data-in-place]")) return markSaved(form);
  event.preventDefault();
  if (!form.ariaBusy) submitInPlace(form, event.submitter);
});
