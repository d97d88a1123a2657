// What needs a person. It stands above the rest, and does not scroll away with it.

/** @import {Child} from "./dom.js" */
/** @import {Source} from "./source.js" */
/** @import {Batch, JobPage, Me, Target} from "./types.js" */
import { action } from "./dialog.js";
import { html } from "./dom.js";
import { count, dateAndTime, jobLink } from "./format.js";
import { linkTo } from "./place.js";
import { conditionOf } from "./targets.js";

const NAMED_DOUBTS = 3;

/** @typedef {{targets: Source<{targets: Target[]}>, doubts: Source<JobPage>, paused: Source<{batches: Batch[]}>}} Sources */

/** @type {(key: string, tone: string, ...content: Child[]) => Element} */
const item = (key, tone, ...content) => html("p", { class: `need ${tone}`, "data-key": key }, ...content);

/** @type {(sources: Sources, isOutage: boolean, me: Me) => Element[]} */
export function attention({ targets, doubts, paused }, isOutage, me) {
  const all = targets.data?.targets ?? [];
  // An outage has a warning of its own.
  const problem = !isOutage && (targets.problem ?? doubts.problem ?? paused.problem);
  return [
    ...(problem
      ? [item("problem", "warn", `What needs a person may be missing or old here. ${problem}`)]
      : []),
    ...loss(all),
    ...all.filter(({ up }) => !up).map(down),
    ...(doubts.data?.jobs.length ? [inDoubt(doubts.data)] : []),
    ...(paused.data?.batches ?? [])
      .toSorted((a, b) => a.batch.localeCompare(b.batch))
      .map((batch) => pause(batch, me)),
  ];
}

/** @type {(targets: Target[]) => Element[]} */
function loss(targets) {
  const lost = targets.find((target) => target.redis_loss)?.redis_loss;
  if (!lost) return [];
  const outcome = lost.recovered_at
    ? `${count(lost.restored, "job")} restored, ${lost.in_doubt} left in doubt.`
    : "No job starts until the recovery has ended.";
  const title = html("strong", {}, "Redis lost data");
  return [
    item(
      "loss",
      lost.recovered_at ? "warn" : "bad",
      title,
      `Noticed ${dateAndTime(lost.noticed_at)}. ${outcome}`,
    ),
  ];
}

/** @type {(target: Target) => Element} */
const down = (target) =>
  item(
    `target ${target.name}`,
    "bad",
    html("strong", {}, `${target.name}: ${conditionOf(target)[0]}`),
    target.reason,
  );

/** @type {(page: JobPage) => Element} */
function inDoubt({ jobs, next }) {
  const title = `${next ? "At least " : ""}${count(jobs.length, "job")} in doubt`;
  return item(
    "doubts",
    "doubt",
    html("a", { class: "name", href: linkTo({ status: "in_doubt" }), "data-key": "all" }, title),
    ...jobs.slice(-NAMED_DOUBTS).map(({ key, owner }) => jobLink(key, owner)),
  );
}

/** @type {(batch: Batch, me: Me) => Element} */
const pause = ({ batch, owner, reason }, me) =>
  item(
    JSON.stringify([batch, owner]),
    "warn",
    html("a", { class: "name", href: linkTo({ batch, owner }) }, `Batch ${batch} is paused`),
    html("span", {}, reason),
    me.operator && action("resumeBatch", batch, { style: "small", owner }),
  );
