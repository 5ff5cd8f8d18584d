// Changes only what differs, so that a long reply is cheap to add to and a selection in it stays.
export function fragmentOf(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

/** Make the children of `parent`, from number `start` on, like those of `fresh`, which is used up. */
export function patchChildren(parent, fresh, start = 0) {
  const old = [...parent.childNodes].slice(start);
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => (old[index] ? patch(old[index], node) : parent.append(node)));
  for (const node of old.slice(wanted.length)) node.remove();
}

export function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node instanceof Text) {
    if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
    else node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, fresh);
}
