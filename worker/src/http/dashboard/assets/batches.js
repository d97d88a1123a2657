// The progress of rollouts, and the health of one.

/** @import {Child} from "./dom.js" */
/** @import {Batch, Job, JobPage, Me} from "./types.js" */
import { get } from "./api.js";
import { action } from "./dialog.js";
import { bar, html, section } from "./dom.js";
import { badge, HEALTH_TONES, jobLink, number } from "./format.js";
import { linkTo } from "./place.js";

const NAMED_UNHEALTHY = 10;

/** @typedef {{batch: Batch, page: JobPage}} Rollout */

/** @type {(batch: Batch) => string} */
const idOf = ({ batch, owner }) => JSON.stringify([batch, owner]);

/** @type {(paused: Batch[], latest: Batch[], doubts: Job[], me: Me) => Element[]} */
export function batchList(paused, latest, doubts, me) {
  /** @type {(batch: Batch) => number} */
  const rank = ({ state }) => (state === "paused" ? 0 : state === "running" ? 1 : 2);
  const all = new Map([...paused, ...latest].map((batch) => [idOf(batch), batch]));
  // The server lists the latest to change first, by which open batches would keep trading places.
  const sorted = [...all.values()].sort(
    (a, b) => rank(a) - rank(b) || (rank(a) < 2 ? a.batch.localeCompare(b.batch) : 0),
  );
  if (sorted.length > 0) return [html("ul", {}, ...sorted.map((batch) => entry(batch, doubts, me)))];
  return [
    html(
      "p",
      { class: "empty" },
      "No batches. Start one with ",
      html("code", {}, "vmjobs submit --each"),
      ".",
    ),
  ];
}

/** @type {(subject: Record<string, string>, signal: AbortSignal) => Promise<Rollout>} */
export async function loadRollout({ batch: id = "", owner }, signal) {
  /** @type {[Batch, JobPage]} */
  const [batch, page] = await Promise.all([
    get(["batches", id], { owner }, signal),
    get(["jobs"], { batch: id, owner, limit: "500" }, signal),
  ]);
  return { batch, page };
}

/** @type {(rollout: Rollout, doubts: Job[], me: Me) => Child[]} */
export function rollout({ batch, page: { jobs, next } }, doubts, me) {
  /** @type {(name: string, tone: string, fits: (job: Job) => unknown) => Child} */
  const tally = (name, tone, fits) =>
    jobs.some(fits) && badge(`${number(jobs.filter(fits).length)} ${name}`, tone);
  const tallies = [
    ...Object.entries(HEALTH_TONES).map(([name, tone]) => tally(name, tone, (job) => job.health === name)),
    tally("reverted", "warn", (job) => job.reverted),
  ].filter(Boolean);
  const unhealthy = jobs.filter((job) => job.health === "unhealthy").slice(0, NAMED_UNHEALTHY);
  const health = html(
    "div",
    { class: "buttons" },
    ...(tallies.length > 0 ? tallies : ["No guest has been checked."]),
    ...unhealthy.map(({ key, owner }) => jobLink(key, owner)),
    next && html("span", { class: "muted" }, `Of its last ${number(jobs.length)} jobs only.`),
  );
  const undo = me.operator && action("undoBatch", batch.batch, { style: "small", owner: batch.owner });
  return [html("ul", {}, entry(batch, doubts, me, undo)), section("Health", health)];
}

/** @type {(batch: Batch, doubts: Job[], me: Me, more?: Child) => Element} */
function entry(batch, doubts, me, more) {
  const { batch: id, owner, state, total, succeeded, skipped, active } = batch;
  // The server counts a job in doubt as failed, though no list of failed jobs has it.
  const doubt = Math.min(
    doubts.filter((job) => job.batch === id && job.owner === owner).length,
    batch.failed,
  );
  const failed = batch.failed - doubt;
  const counts = Object.entries({ failed, "in doubt": doubt, skipped, active }).filter(
    ([, count]) => count > 0,
  );
  const progress = `${number(succeeded)} of ${number(total)} succeeded`;
  const summary = [progress, ...counts.map(([name, count]) => `${number(count)} ${name}`)].join(" · ");
  const isOpen = state === "running" || state === "paused";
  return html(
    "li",
    { "aria-label": id, "data-key": idOf(batch) },
    html(
      "div",
      { class: "buttons" },
      html("a", { class: "name", href: linkTo({ batch: id, owner }) }, id),
      html("span", { class: "muted grow" }, owner),
      badge(state, state === "drained" && succeeded === total ? "good" : undefined),
      me.operator && state === "paused" && action("resumeBatch", id, { style: "small", owner }),
      me.operator && isOpen && action("cancelBatch", id, { style: "small", owner }),
      more,
    ),
    bar(progress, total, { good: succeeded, bad: failed, doubt, idle: skipped, busy: active }),
    html("p", { class: "muted" }, summary),
    state === "paused" && html("p", { class: "cause warn" }, batch.reason),
  );
}
