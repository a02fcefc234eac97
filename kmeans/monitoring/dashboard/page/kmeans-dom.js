// Makes nodes, and brings the page up to date with them. Strings enter only as text nodes.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const element = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A node is known by its `data-key`, or else by its place among the siblings of its kind.
function byIdentity(nodes) {
  const counts = {};
  const place = (kind) => `${kind} ${(counts[kind] = (counts[kind] ?? 0) + 1)}`;
  return new Map([...nodes].map((node) => [node.dataset?.key ?? place(node.nodeName), node]));
}

function isSelected(text) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(text);
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return false;
  if (old instanceof Text) {
    if (isSelected(old)) return true;
    old.data = fresh.data;
    return false;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  return update(old, fresh.childNodes);
}

// Nodes are changed in place and never moved, since a click, the focus and a scroll position
// belong to a node. Selected text is left as it is. Returns whether any of that is out of date.
export function update(parent, children) {
  const [present, wanted] = [byIdentity(parent.childNodes), byIdentity(children)];
  for (const [identity, node] of present) if (!wanted.has(identity)) node.remove();
  let [next, isHeld] = [parent.firstChild, false];
  for (const [identity, fresh] of wanted) {
    const old = present.get(identity);
    if (old) isHeld = patch(old, fresh) || isHeld;
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
  }
  return isHeld;
}
