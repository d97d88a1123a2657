// A card for each target: health, backlog and slots.

/** @import {Me, Target} from "./types.js" */
import { action } from "./dialog.js";
import { bar, html } from "./dom.js";
import { age, badge, number } from "./format.js";
import { linkTo } from "./place.js";

/**
 * A target's state in a word, and its tone.
 * @type {(target: Target) => [string, string]}
 */
export function conditionOf(target) {
  if (!target.up) return [target.workers === 0 ? "no worker" : "down", "bad"];
  if (target.paused_by !== null) return ["paused", "warn"];
  return target.throttled_until ? ["throttled", "warn"] : ["up", "good"];
}

/** @type {(targets: Target[], me: Me) => Element[]} */
export function targetCards(targets, me) {
  if (targets.length === 0) return [html("p", { class: "card empty" }, "No worker has registered a target.")];
  return targets.map((target) => card(target, me));
}

/** @type {(target: Target, me: Me) => Element} */
function card(target, me) {
  const { name, running, max_concurrent: slots, paused_by: pausedBy } = target;
  const isHeld = pausedBy !== null || Boolean(target.throttled_until);
  const doubts = html(
    "a",
    { class: "doubt", href: linkTo({ target: name, status: "in_doubt" }), "data-key": "doubts" },
    number(target.in_doubt),
  );
  return html(
    "article",
    { class: "card target", "aria-label": name },
    html(
      "header",
      {},
      html("h2", {}, html("a", { href: linkTo({ target: name }) }, name)),
      html("span", { class: "muted grow" }, target.driver),
      badge(...conditionOf(target)),
      html("a", { href: linkTo({ view: "nodes", target: name }) }, "Nodes"),
      me.operator && action(isHeld ? "resumeTarget" : "pauseTarget", name, { style: "small" }),
    ),
    html(
      "dl",
      { class: "figures" },
      figure("Slots", `${running} / ${slots}`),
      figure("Backlog", number(target.backlog)),
      figure("Oldest", target.oldest_job_at ? age(target.oldest_job_at) : "–"),
      figure("In doubt", target.in_doubt > 0 ? doubts : "0"),
    ),
    bar(`${running} of ${slots} slots in use`, slots, { busy: running }),
    target.reason !== null && html("p", { class: "cause bad" }, target.reason),
    ...(target.up ? target.workers_out : []).map(({ worker, reason }) =>
      html("p", { class: "cause warn" }, `${worker} is out: ${reason}`),
    ),
    pausedBy !== null && html("p", { class: "cause warn" }, `Paused by ${pausedBy}`),
  );
}

/** @type {(name: string, shown: string | Element) => Element} */
const figure = (name, shown) => html("div", {}, html("dt", {}, name), html("dd", {}, shown));
