// The progress of rollouts.

/** @import {Batch, Me} from "./types.js" */
import { action } from "./actions.js";
import { bar, html } from "./dom.js";
import { badge, number } from "./format.js";
import { linkTo } from "./place.js";

/**
 * In the order in which they need attention.
 * @type {Record<string, string>}
 */
const TONES = { paused: "warn", running: "busy", drained: "idle", cancelled: "idle" };

/** @type {(batches: Batch[], me: Me) => Element[]} */
export function batchList(batches, me) {
  /** @type {(batch: Batch) => number} */
  const rank = (batch) => Math.min(Object.keys(TONES).indexOf(batch.state), 2);
  // The server lists the latest to change first, by which open batches would keep trading places.
  const sorted = batches.toSorted(
    (a, b) => rank(a) - rank(b) || (rank(a) < 2 ? a.batch.localeCompare(b.batch) : 0),
  );
  return [
    html("header", {}, html("h2", {}, "Batches")),
    sorted.length === 0
      ? html(
          "p",
          { class: "empty" },
          "No batches. Start one with ",
          html("code", {}, "vmjobs submit --each"),
          ".",
        )
      : html("ul", {}, ...sorted.map((batch) => entry(batch, me))),
  ];
}

/** @type {(batch: Batch, me: Me) => Element} */
function entry(batch, me) {
  const { batch: id, owner, state, total, succeeded, failed, skipped, active } = batch;
  const counts = Object.entries({ failed, skipped, active }).filter(([, count]) => count > 0);
  const progress = `${number(succeeded)} of ${number(total)} succeeded`;
  const summary = [progress, ...counts.map(([name, count]) => `${number(count)} ${name}`)].join(" · ");
  const isOpen = state === "running" || state === "paused";
  return html(
    "li",
    { "aria-label": id },
    html(
      "div",
      { class: "row" },
      html("a", { class: "grow name", href: linkTo({ batch: id, owner }), title: id }, id),
      owner && html("span", { class: "muted" }, owner),
      badge(state, state === "drained" && succeeded === total ? "good" : TONES[state]),
      me.operator && state === "paused" && action("resumeBatch", id, { style: "small", owner }),
      me.operator && isOpen && action("cancelBatch", id, { style: "small", owner }),
    ),
    bar(progress, total, { good: succeeded, bad: failed, idle: skipped, busy: active }),
    html("p", { class: "muted" }, summary),
    state === "paused" && html("p", { class: "cause warn", title: batch.reason ?? "" }, batch.reason),
  );
}
