// The filter bar applies itself. Without scripts it is a plain form with a button.
const form = document.getElementById("filters");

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

form?.addEventListener("htmx:configRequest", ({ detail }) => {
  for (const [name, value] of [...detail.formData]) if (!value) detail.formData.delete(name);
});

form?.elements.tz.addEventListener(
  "focus",
  ({ target }) => target.list.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone))),
  { once: true },
);
