// A target's nodes: what each has, and how much of it is spoken for.

/** @import {Allocation, Me, Node} from "./types.js" */
import { action } from "./dialog.js";
import { bar, html } from "./dom.js";
import { badge, bytes, count, number } from "./format.js";

/** @type {(target: string, nodes: Node[], me: Me) => Element[]} */
export function nodeCards(target, nodes, me) {
  if (nodes.length === 0) return [html("p", { class: "empty" }, "The platform names no nodes.")];
  return [html("div", { class: "cards" }, ...nodes.map((node) => card(target, node, me)))];
}

/** @type {(target: string, node: Node, me: Me) => Element} */
function card(target, { name, online, cordoned_by: cordonedBy, guests, memory, cpus, storages }, me) {
  return html(
    "article",
    { class: "card target", "aria-label": name },
    html(
      "header",
      {},
      html("h2", {}, name),
      html("span", { class: "muted grow" }, count(guests, "guest")),
      online ? badge("online", "good") : badge("offline", "bad"),
      me.operator && action(cordonedBy ? "uncordon" : "cordon", name, { style: "small", target }),
      me.operator && action("drain", name, { style: "small", target }),
    ),
    cordonedBy && html("p", { class: "cause warn" }, `Cordoned by ${cordonedBy}`),
    gauge("Memory", memory, bytes),
    gauge("CPUs", cpus, number),
    ...Object.entries(storages).map(([storage, allocation]) => gauge(storage, allocation, bytes)),
  );
}

/** @type {(name: string, allocation: Allocation, unit: (amount: number) => string) => Element} */
function gauge(name, { allocated, capacity, limit }, unit) {
  const most = limit ?? capacity;
  const text = `${name}: ${unit(allocated)}${capacity ? ` of ${unit(capacity)}` : ""} allocated${limit ? `, at most ${unit(limit)}` : ""}`;
  const share = most
    ? bar(text, Math.max(most, allocated), { [allocated > most ? "warn" : "busy"]: allocated })
    : null;
  return html("div", { class: "gauge" }, text, share);
}
