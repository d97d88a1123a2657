// Builds the page from nodes, never from markup, so that users' text stays text.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {typeof html} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(element: Element, attributes: Attributes, children: Child[]) => Element} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return element;
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Makes `children` the content of `parent`. Nodes that can stay do, so that focus, a selection and a click
 * under way all survive a refresh.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function show(parent, ...children) {
  adoptChildren(parent, html("div", {}, ...children));
}

/** @type {(live: Element, wanted: Element) => void} */
function adoptChildren(live, wanted) {
  const nodes = [...wanted.childNodes];
  for (const extra of [...live.childNodes].slice(nodes.length)) extra.remove();
  nodes.forEach((node, position) => {
    const old = live.childNodes[position];
    if (!old) live.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) adopt(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/** @type {(live: Element, wanted: Element) => void} */
function adopt(live, wanted) {
  for (const name of live.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  adoptChildren(live, wanted);
}

/**
 * A bar of coloured shares. It is drawn in SVG because the page's policy allows no inline style.
 * @type {(label: string, total: number, shares: Record<string, number>) => Element}
 */
export function bar(label, total, shares) {
  let start = 0;
  const parts = Object.entries(shares).map(([tone, count]) => {
    const width = (100 * count) / Math.max(total, 1);
    start += width;
    return svg("rect", { class: tone, x: `${start - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg", { class: "bar", role: "img", "aria-label": label }, ...parts);
}
