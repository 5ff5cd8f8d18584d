// The filter bar applies itself. Without scripts it is a plain form with a button.
const form = document.getElementById("filters");
const address = () => location.pathname + location.search;

/** Of the report on the page. The address bar may show that of a trace over it. */
export let reportUrl = address();
export const isAtReport = () => address() === reportUrl;

form?.addEventListener("change", ({ target }) => {
  const { range, from, to } = form.elements;
  if (target === range) {
    if (!range.value) return; // Dates are about to be typed.
    for (const edge of [from, to]) Object.assign(edge, { value: "", type: "date" });
  }
  // A year that is being typed passes through 0002, 0020 and 0202.
  if (target.type === "date" && target.value.startsWith("0")) return;
  if (target.type !== "search") form.requestSubmit();
});

form?.elements.q.addEventListener("input", ({ target }) => target.value || form.requestSubmit());

form?.addEventListener("htmx:config:request", ({ detail }) => {
  const { body } = detail.ctx.request;
  for (const [name, value] of [...body]) if (!value) body.delete(name);
});

form?.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  if (!ctx.response.raw.ok) return;
  history[isAtReport() ? "pushState" : "replaceState"](null, "", ctx.request.action);
  reportUrl = address();
});

form?.elements.tz.addEventListener(
  "focus",
  ({ target }) => target.list.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone))),
  { once: true },
);
