// Names come from users, so text only ever enters the page as text nodes.

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// What has not changed is left alone, so that it can be selected, focused and clicked.
export function fill(parent, children) {
  children.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

export function write(parent, text) {
  if (parent.textContent !== text) parent.textContent = text;
}

export function size(bytes) {
  if (bytes === null) return "?";
  if (bytes >= 2 ** 30) return `${Number((bytes / 2 ** 30).toFixed(2))}Gi`;
  return bytes ? `${Math.ceil(bytes / 2 ** 20)}Mi` : "0";
}

export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString();
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
