// Makes a part of the page equal to a fresh copy of it, in place, so that focus, selection, ticks and scroll all stay.
// Stored text is never handled here: the server has escaped it, and nodes are only compared and moved.

const keyOf = (node) => `${node.nodeName} ${node.id || (node.dataset?.key ?? node.classList?.[0])}`;
// The spaces between rows have no keys, and would get matched across rows.
const childrenOf = (node) => [...(node.nodeName === "TBODY" ? node.children : node.childNodes)];

// Moving or removing such a node would take something from the reader.
function isInUse(node) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
  return isSelected || node.contains(document.activeElement) || Boolean(node.querySelector?.("[name=job]:checked"));
}

// Only what differs is replaced, which leaves a selection of the rest as it is.
function morphText(node, text) {
  const shortest = Math.min(node.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shortest && node.data[head] === text[head]) head++;
  while (head + tail < shortest && node.data.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, node.length - head - tail, text.slice(head, text.length - tail));
}

function morphAttributes(node, fresh) {
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
}

function putInOrder(parent, children) {
  const wanted = new Set(children);
  let next = parent.firstChild;
  for (const child of children) {
    while (next && !wanted.has(next)) next = next.nextSibling;
    if (child !== next && !(child.parentNode === parent && isInUse(child))) {
      parent.insertBefore(child, next);
    } else if (next && !(next.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_PRECEDING)) {
      next = child.nextSibling; // Those passed over are moved when their turn comes.
    }
  }
}

function morphChildren(parent, fresh) {
  const unmatched = new Map();
  for (const child of childrenOf(parent)) unmatched.set(keyOf(child), [...(unmatched.get(keyOf(child)) ?? []), child]);
  const children = childrenOf(fresh).map((child) => {
    const old = unmatched.get(keyOf(child))?.shift();
    if (old) morph(old, child);
    return old ?? child;
  });
  const gone = new Set([...unmatched.values()].flat());
  const before = childrenOf(parent);
  for (const [position, child] of before.entries()) {
    if (gone.has(child) && child instanceof Element && isInUse(child)) {
      child.setAttribute("data-gone", "");
      // It stays ahead of what followed it or, failing that, no nearer the top, as the browser would scroll after it.
      const follower = before.slice(position).find((each) => !gone.has(each));
      const leader = before.slice(0, position).findLast((each) => children.includes(each));
      children.splice(follower ? children.indexOf(follower) : Math.max(position, children.indexOf(leader) + 1), 0, child);
    }
  }
  putInOrder(parent, children);
  for (const child of gone) if (!children.includes(child)) child.remove(); // Last, so the page is never too short for its scroll.
}

export function morph(node, fresh) {
  if (node.isEqualNode(fresh) || node.dataset?.scripted !== undefined) return;
  if (!(node instanceof Element)) return morphText(node, fresh.data);
  morphAttributes(node, fresh);
  morphChildren(node, fresh);
}
