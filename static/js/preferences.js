// Choices that the server needs before it draws a page, so they live in cookies.
export const root = document.documentElement.dataset.root;

// Other apps, and other installs of this one, may share the origin and its storage.
export const draftKey = (chat) => `glassdesk${root}:draft:${document.body.dataset.user}:${chat}`;

export function remember(name, value) {
  document.cookie = `${name}=${value}; path=${root || "/"}; max-age=31536000; samesite=lax`;
}

remember("tz", Intl.DateTimeFormat().resolvedOptions().timeZone);

addEventListener("click", ({ target }) => {
  const chosen = target.closest("[data-set-theme]");
  if (!chosen) return;
  remember("theme", (document.documentElement.dataset.theme = chosen.dataset.setTheme));
  for (const button of chosen.parentElement.children) button.ariaPressed = button === chosen;
});
