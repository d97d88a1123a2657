// Each worker's state, version and targets.

/** @import {Child} from "./dom.js" */
/** @import {Worker} from "./types.js" */
import { html, table } from "./dom.js";
import { badge, number } from "./format.js";

/** @type {(list: {workers: Worker[]}) => Child[]} */
export function workerTable({ workers }) {
  const rows = workers.map(({ id, state, version, capacity, targets }) => [
    html("code", {}, id),
    badge(state, state === "live" ? "good" : "bad"),
    version,
    number(capacity),
    targets.map(({ name, out }) => (out ? `${name} (out: ${out})` : name)).join(", "),
  ]);
  return [table(["Worker", "State", "Version", "Capacity", "Targets"], rows)];
}
