// One job: what it asks for, where it stands, its before and after, and each of its runs.

/** @import {Child} from "./dom.js" */
/** @import {Context, Failure, Job, Me, Moment, Report, Request, Thing} from "./types.js" */
import { get, hasStatus, Problem, sentence } from "./api.js";
import { action } from "./dialog.js";
import { facts, html, note, section } from "./dom.js";
import {
  badge,
  clock,
  dateAndTime,
  elapsed,
  fields,
  localTimes,
  moment,
  STATUS_TONES,
  value,
  vmLink,
  words,
} from "./format.js";
import { here, linkTo, linkWith } from "./place.js";

const REJECTIONS_KEPT = 200;
/** These are among the panel's facts already. */
const SHOWN_ELSEWHERE = ["key", "owner", "target", "vm", "pool", "actor", "metadata"];

/**
 * What an action costs, for the time before a result names it.
 * @type {Record<string, string>}
 */
const LOSSES = {
  delete: "The VM and its disks.",
  rebuild: "All that is on the VM's boot disk.",
  rollback: "All that was written since the snapshot.",
  restore_backup: "All that was written since the backup, unless it makes a new VM.",
  delete_disk: "The detached disk.",
  delete_snapshot: "The snapshots that it names.",
  delete_backup: "The backups that it names.",
};

/**
 * No worker keeps a rejected job, so its event is all that there is.
 * @type {Map<string, string>}
 */
const rejections = new Map();

/** @type {(report: Report) => void} */
export function noteRejection({ status, key, owner, error }) {
  if (status !== "rejected" || !error) return;
  rejections.set(JSON.stringify([key, owner]), error.message);
  for (const oldest of [...rejections.keys()].slice(0, -REJECTIONS_KEPT)) rejections.delete(oldest);
}

/** @type {(subject: {key: string, owner?: string}, signal: AbortSignal) => Promise<{job: Job, context: Context}>} */
export async function loadJob({ key, owner }, signal) {
  try {
    /** @type {[Job, Context]} */
    const [job, context] = await Promise.all([
      get(["jobs", key], { owner }, signal),
      get(["jobs", key, "context"], { owner }, signal),
    ]);
    return { job, context };
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
    const cause = rejections.get(JSON.stringify([key, owner]));
    const unknown =
      "No job with this key is kept. It may be too old, or have been rejected: only its result says why.";
    throw new Problem(404, cause ? `It was rejected: ${cause}` : unknown);
  }
}

/** @type {(job: Job | undefined) => Element} */
export const jobHeading = (job) =>
  html(
    "header",
    {},
    job
      ? html("h2", { class: "grow title" }, `${words(job.action)} ${job.vm ?? job.pool}`)
      : html("h2", { class: "grow" }, here().job),
    job && badge(job.status),
    html("a", { class: "close", href: linkWith({ job: "", of: "" }), "aria-label": "Close" }, "×"),
  );

/** @type {(loaded: {job: Job, context: Context}, me: Me) => Child[]} */
export function jobDetails({ job, context }, me) {
  const verbs = me.operator ? verbsFor(job, context) : [];
  const warnings = [
    ...(job.warnings ?? []),
    ...(job.reboot_required ? ["It takes effect at the next reboot."] : []),
    ...(job.reverted ? ["It failed, so its changes were taken back."] : []),
  ];
  const refusal = me.operator && job.ended_at && job.status !== "succeeded" && context.retry_refusal;
  const loss = !job.ended_at && !job.dry_run && !job.destroys && LOSSES[job.action];
  return [
    html(
      "div",
      { class: "notes" },
      waiting(job),
      job.error && failure(job, job.error),
      ...warnings.map((warning) => note("warn", "", warning)),
      refusal && html("p", { class: "muted" }, `It cannot be retried: ${sentence(refusal)}`),
      verbs.length > 0 && html("div", { class: "buttons" }, ...verbs),
    ),
    summary(job),
    section(
      "Asks for",
      context.job ? request(context.job) : html("p", { class: "muted" }, "That is no longer kept."),
    ),
    loss && section("Will destroy", note("bad", "", loss)),
    job.destroys && section(job.dry_run ? "Would destroy" : "Destroyed", things(job.destroys)),
    job.spared && section(job.dry_run ? "Would spare" : "Spared", things(job.spared)),
    job.changes.length > 0 && section(job.dry_run ? "Would change" : "Changes", changes(job)),
    section("Timeline", ...runs(job.timeline ?? [])),
  ];
}

/** @type {(job: Job, context: Context) => Element[]} */
function verbsFor({ key, owner, runs, status, changed, dry_run: isDryRun, ended_at: endedAt }, context) {
  /** @type {(verb: Parameters<typeof action>[0], style?: string) => Element} */
  const button = (verb, style) => action(verb, key, { owner, runs, style });
  const retry = context.retry_refusal ? [] : [button("retry", status === "in_doubt" ? undefined : "primary")];
  if (status === "in_doubt") return [button("resolveSucceeded"), button("resolveFailed"), ...retry];
  if (status === "running") return [button("cancel"), button("abandon")];
  if (!endedAt) return [button("cancel")];
  return [...retry, ...(changed && !isDryRun ? [button("undoJob")] : [])];
}

/** @type {(job: Request) => Element} */
function request(job) {
  const asked = Object.fromEntries(Object.entries(job).filter(([name]) => !SHOWN_ELSEWHERE.includes(name)));
  /** @type {(path: string, field: unknown) => string} */
  const shown = (path, field) => {
    if (field === null) return "null (remove it)";
    return ["not_before", "expires_at"].includes(path) ? localTimes(value(field)) : value(field);
  };
  return facts(fields(asked).map(([path, field]) => [path, shown(path, field)]));
}

/**
 * A run begins where a job that had ended is queued again.
 * @type {(timeline: Moment[]) => Child[]}
 */
function runs(timeline) {
  const ends = ["failed", "cancelled", "expired", "in_doubt"];
  /** @type {Moment[][]} */
  const all = [[]];
  for (const entry of timeline) {
    if (entry.what === "queued" && all.at(-1)?.some(({ what }) => ends.includes(what))) all.push([]);
    all.at(-1)?.push(entry);
  }
  return all.flatMap((run, position) => [
    all.length > 1 && html("h4", {}, `Run ${position + 1}`),
    html("ol", { class: "timeline" }, ...run.map(step)),
  ]);
}

/** @type {(job: Job) => Child} */
function waiting({ waiting }) {
  if (!waiting) return null;
  const { job, job_owner: of } = waiting;
  const other = job && html("a", { href: linkWith({ job, of }), "data-key": job }, "Open that job");
  return note("busy", "Waiting", localTimes(waiting.message), other);
}

/** @type {(job: Job, error: Failure) => Element} */
function failure(job, error) {
  const isInDoubt = job.status === "in_doubt";
  const call = error.step ? `“${error.step}”` : "the job";
  const advice = `Look at ${job.vm ?? job.pool} and its task log on ${job.target} to see whether ${call} took effect.`;
  return html(
    "p",
    { class: `note ${job.status === "succeeded" ? "idle" : STATUS_TONES[job.status]}` },
    html("strong", {}, words(error.code)),
    error.message,
    isInDoubt && html("span", {}, advice, " Its other jobs wait until you resolve this one."),
  );
}

/** @type {(job: Job) => Element} */
function summary(job) {
  const { resource, error, first_error: firstError, batch, owner } = job;
  const found = resource && [`id ${resource.id}`, resource.node, resource.power, ...resource.addresses];
  /** @type {[string, Child][]} */
  const rows = [
    ["Key", html("code", {}, job.key)],
    ["Owner", owner && html("a", { href: linkTo({ owner }) }, owner)],
    ["Target", job.target],
    ["Health", job.health && badge(job.health)],
    ["Batch", batch && html("a", { href: linkTo({ batch, owner }) }, batch)],
    [
      job.pool ? "Pool" : "VM",
      html("span", {}, vmLink(job.target, job.vm ?? job.pool ?? ""), " ", found?.filter(Boolean).join(" · ")),
    ],
    ["Step", error?.step],
    ["Task", error?.task && html("code", {}, error.task)],
    ["First error", firstError && `${words(firstError.code)}: ${firstError.message}`],
    ["Submitted", dateAndTime(job.submitted_at)],
    ["Client", job.submitted_by],
    ["Asked by", job.actor],
    ["Took", job.ended_at && elapsed(job.submitted_at, job.ended_at)],
    ["Attempts", job.attempts > 1 && String(job.attempts)],
    ["Metadata", job.metadata && html("code", {}, JSON.stringify(job.metadata))],
  ];
  return facts(rows);
}

/** @type {(job: Job) => Element} */
function changes(job) {
  /** @type {(tag: "del" | "ins", field: unknown) => Element} */
  const cell = (tag, field) => html("td", {}, html(field === null ? "i" : tag, {}, value(field)));
  const rows = job.changes.map(({ path, from, to }) =>
    html("tr", {}, html("td", {}, path), cell("del", from), cell("ins", to)),
  );
  const names = ["Field", "Before", "After"].map((name) => html("th", { scope: "col" }, name));
  return html("table", {}, html("thead", {}, html("tr", {}, ...names)), html("tbody", {}, ...rows));
}

/** @type {(listed: (Thing & {reason?: string})[]) => Element} */
function things(listed) {
  const items = listed.map(({ kind, name, reason }) =>
    html("li", {}, `${words(kind)} `, html("code", {}, name), reason && `: ${reason}`),
  );
  return html("ul", {}, ...items);
}

/** @type {(entry: Moment) => Element} */
function step({ at, what, detail, by }) {
  const isStep = what === "step";
  return html(
    "li",
    { class: STATUS_TONES[what] ?? "minor" },
    html("span", { class: "what" }, isStep ? detail : words(what)),
    html(
      "span",
      { class: "muted grow" },
      [!isStep && detail && localTimes(detail), by && `by ${by}`].filter(Boolean).join(" "),
    ),
    moment(at, clock(at)),
  );
}
