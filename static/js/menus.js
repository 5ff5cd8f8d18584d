// Menus, dialogs and the drawer: how they close, and how the keyboard moves in them.
function close(menu) {
  if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
  menu.open = false;
}

const openMenus = () => [...document.querySelectorAll(".menu[open]")];

// This runs before a dialog opens, so that the dialog gives the focus back to the menu's button.
addEventListener("click", ({ target }) => {
  for (const menu of openMenus()) if (!menu.contains(target) || target.closest("[popovertarget], [download]")) close(menu);
});
addEventListener("keyup", ({ key, target }) => {
  if (key === "Tab") for (const menu of openMenus()) if (!menu.contains(target)) close(menu);
});

addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const menu = step && !event.altKey && event.target.closest?.(".menu[open], .menu-list");
  if (menu) {
    const items = [...menu.querySelectorAll("a, button")];
    const place = items.indexOf(event.target);
    items.at(place < 0 ? Math.min(step, 0) : (place + step) % items.length).focus();
  } else if (event.key === "Escape" && !event.shiftKey && openMenus().length) openMenus().forEach(close);
  else return;
  event.preventDefault();
}, { capture: true });

// A tap outside the drawer or a dialog closes it, and must not also press what lies beneath.
let dismissing = false;
addEventListener("pointerdown", ({ target }) => {
  dismissing = document.querySelector(":popover-open") && !target.closest(":popover-open");
});
addEventListener("click", (event) => {
  if (dismissing && event.detail) event.preventDefault(), event.stopImmediatePropagation();
}, { capture: true });
