// One job: where it stands, its before and after, and its timeline.

/** @import {Child} from "./dom.js" */
/** @import {Failure, Job, Me, Moment, Thing} from "./types.js" */
import { action } from "./actions.js";
import { html } from "./dom.js";
import { badge, clock, elapsed, moment, STATUS_TONES, value, words } from "./format.js";
import { linkTo, linkWith } from "./place.js";

/** @type {(job: Job, me: Me) => Child[]} */
export function jobDetails(job, me) {
  const verbs = me.operator ? verbsFor(job) : [];
  const warnings = [
    ...(job.warnings ?? []),
    ...(job.reboot_required ? ["It takes effect at the next reboot."] : []),
    ...(job.reverted ? ["The VM could not start with the new values, so the old ones were put back."] : []),
  ];
  return [
    heading(`${words(job.action)} ${job.vm ?? job.pool}`, badge(job.status)),
    html(
      "div",
      { class: "notes" },
      waiting(job),
      job.error && failure(job, job.error),
      ...warnings.map((warning) => html("p", { class: "note warn" }, warning)),
      verbs.length > 0 && html("div", { class: "buttons" }, ...verbs),
    ),
    facts(job),
    job.destroys && section(job.dry_run ? "Would destroy" : "Destroyed", things(job.destroys)),
    job.spared && section(job.dry_run ? "Would spare" : "Spared", things(job.spared)),
    job.changes.length > 0 && section(job.dry_run ? "Would change" : "Changes", changes(job)),
    section("Timeline", html("ol", { class: "timeline" }, ...(job.timeline ?? []).map(step))),
  ];
}

/** @type {(key: string, reason: string) => Child[]} */
export const missingJob = (key, reason) => [heading(key), html("p", { class: "note bad" }, reason)];

/** @type {(title: string, status?: Element) => Element} */
const heading = (title, status) =>
  html(
    "header",
    {},
    html("h2", { class: "grow" }, title),
    status,
    html("a", { class: "close", href: linkWith({ job: "", of: "" }), "aria-label": "Close" }, "×"),
  );

/** @type {(title: string, content: Element) => Element} */
const section = (title, content) => html("section", { "aria-label": title }, html("h3", {}, title), content);

/** @type {(job: Job) => Element[]} */
function verbsFor({ key, owner, status, ended_at: endedAt }) {
  /** @type {(verb: Parameters<typeof action>[0]) => Element} */
  const button = (verb) => action(verb, key, { owner });
  if (status === "in_doubt") return [button("resolveSucceeded"), button("resolveFailed"), button("retry")];
  if (status === "running") return [button("cancel"), button("abandon")];
  if (!endedAt) return [button("cancel")];
  return status === "succeeded" ? [] : [action("retry", key, { style: "primary", owner })];
}

/** @type {(job: Job) => Child} */
function waiting({ waiting }) {
  if (!waiting) return null;
  const { job, job_owner: of } = waiting;
  const other = job && html("a", { href: linkWith({ job, of }) }, "Open that job");
  return html("p", { class: "note busy" }, html("strong", {}, "Waiting"), waiting.message, other);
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
function facts(job) {
  const { resource, error, first_error: firstError, batch, owner } = job;
  const found = resource && [`id ${resource.id}`, resource.node, resource.power, ...resource.addresses];
  /** @type {[string, Child][]} */
  const rows = [
    ["Key", html("code", {}, job.key)],
    ["Owner", owner && html("a", { href: linkTo({ owner }) }, owner)],
    ["Target", job.target],
    ["Batch", batch && html("a", { href: linkTo({ batch, owner }) }, batch)],
    [job.pool ? "Pool" : "VM", found?.filter(Boolean).join(" · ")],
    ["Step", error?.step],
    ["Task", error?.task && html("code", {}, error.task)],
    ["First error", firstError && `${words(firstError.code)}: ${firstError.message}`],
    [
      "Submitted",
      `${new Date(job.submitted_at).toLocaleDateString(undefined, { dateStyle: "medium" })}, ${clock(job.submitted_at)}`,
    ],
    ["Client", job.submitted_by],
    ["Asked by", job.actor],
    ["Took", job.ended_at && elapsed(job.submitted_at, job.ended_at)],
    ["Attempts", job.attempts > 1 && String(job.attempts)],
    ["Metadata", job.metadata && html("code", {}, JSON.stringify(job.metadata))],
  ];
  const given = rows.filter(([, shown]) => shown);
  return html(
    "dl",
    { class: "facts" },
    ...given.flatMap(([name, shown]) => [html("dt", {}, name), html("dd", {}, shown)]),
  );
}

/** @type {(job: Job) => Element} */
function changes(job) {
  /** @type {(tag: string, field: unknown) => Element} */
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
    html("span", { class: "muted grow" }, [!isStep && detail, by && `by ${by}`].filter(Boolean).join(" ")),
    moment(at, clock(at)),
  );
}
