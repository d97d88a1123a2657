// Builds the page from nodes, never from markup, so that users' text stays text.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[K]} */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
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
  const hadFocus = parent.contains(document.activeElement);
  adoptChildren(parent, html("div", {}, ...children));
  // What had the focus has gone. It stays near, and on nothing that a key would set off.
  const near = hadFocus && !parent.contains(document.activeElement) && parent.closest("[tabindex]");
  if (near instanceof HTMLElement) near.focus({ preventScroll: true });
}

/**
 * A node is reused only for the same thing, so that no link or button changes its subject under the focus.
 * @type {(node: Node) => string}
 */
function identity(node) {
  if (!(node instanceof HTMLElement)) return node.nodeName;
  const name = node instanceof HTMLAnchorElement ? node.textContent : (node.ariaLabel ?? node.classList[0]);
  return `${node.nodeName} ${node.dataset.key ?? name}`;
}

/** @type {(live: Element, wanted: Element) => void} */
function adoptChildren(live, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const old of live.childNodes) spare.set(identity(old), [...(spare.get(identity(old)) ?? []), old]);
  const nodes = [...wanted.childNodes].map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old instanceof Element && node instanceof Element) adopt(old, node);
    else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return old ?? node;
  });
  for (const extra of [...spare.values()].flat()) extra.remove();
  nodes.forEach((node, position) => {
    // Moving a node would take its focus, so the others move around it.
    if (node.parentNode === live && node.contains(document.activeElement)) {
      while (live.childNodes[position] !== node) live.childNodes[position]?.remove();
    } else if (live.childNodes[position] !== node) {
      live.insertBefore(node, live.childNodes[position] ?? null);
    }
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

/** @type {(tone: string, title: string, ...text: Child[]) => Element} */
export const note = (tone, title, ...text) =>
  html("p", { class: `note ${tone}` }, title !== "" && html("strong", {}, title), ...text);

/** @type {(title: string, ...content: Child[]) => Element} */
export const section = (title, ...content) =>
  html("section", { "aria-label": title }, html("h3", {}, title), ...content);

/**
 * Names and their values. One without a value is left out.
 * @type {(rows: [string, Child][]) => Element}
 */
export function facts(rows) {
  const given = rows.filter(([, shown]) => shown);
  const pairs = given.flatMap(([name, shown]) => [
    html("dt", {}, name),
    html("dd", { "data-key": name }, shown),
  ]);
  return html("dl", { class: "facts" }, ...pairs);
}

/** @type {(columns: string[], rows: Child[][], keys?: string[]) => Element} */
export function table(columns, rows, keys = []) {
  const head = html("tr", {}, ...columns.map((name) => html("th", { scope: "col" }, name)));
  const body = rows.map((cells, position) =>
    html(
      "tr",
      { "data-key": keys[position] },
      ...cells.map((cell, n) => html("td", { "data-label": columns[n] }, cell)),
    ),
  );
  return html("table", { class: "plain" }, html("thead", {}, head), html("tbody", {}, ...body));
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
