// Updates elements in place. What has not changed is not touched, so text can be
// selected and copied while the figures around it stay live.

// patchChildren makes parent's children the same as wanted. A child with a
// data-key is matched by that, and any other by its order.
export function patchChildren(parent, wanted) {
  const unused = Map.groupBy(parent.childNodes, kindOf);
  const children = wanted.map((next) => {
    const old = unused.get(kindOf(next))?.shift();
    return old ? patch(old, next) : next;
  });
  for (const old of [...unused.values()].flat()) old.remove();
  arrange(parent, children);
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(old, next) {
  if (old.isEqualNode(next)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = next.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (name === "style") old.style.cssText = value; // The content policy forbids setting the attribute.
    else old.setAttribute(name, value);
  }
  patchChildren(old, [...next.childNodes]);
  return old;
}

// arrange never moves the child that holds the selection, which would lose it.
function arrange(parent, children) {
  const anchor = getSelection().anchorNode;
  const fixed = children.findIndex((child) => child.contains(anchor));
  children.forEach((child, i) => {
    if (i === fixed || parent.childNodes[i] === child) return;
    parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
  // The others are now in order, but some that belong after it may be ahead of it.
  if (fixed >= 0 && parent.childNodes[fixed] !== children[fixed]) children[fixed].after(...children.slice(fixed + 1));
}
