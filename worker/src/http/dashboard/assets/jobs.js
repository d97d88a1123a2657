// The table of jobs, and its filter.

/** @import {Job, JobPage, Target} from "./types.js" */
import { find, html, show } from "./dom.js";
import {
  age,
  badge,
  change,
  elapsed,
  jobLink,
  localTimes,
  moment,
  STATUS_TONES,
  vmLink,
  words,
} from "./format.js";
import { here, linkTo, linkWith } from "./place.js";

const COLUMNS = ["Status", "Key", "Action", "VM", "Target", "Details", "Took", "Submitted"];
const FIELDS = /** @type {const} */ (["owner", "target", "status"]);

/** @type {(page: JobPage) => (Element | false)[]} */
export function jobPage({ jobs, next }) {
  const place = here();
  const isFiltered = Boolean(place.batch) || FIELDS.some((name) => place[name]);
  const nothing = isFiltered || place.cursor ? "No job matches." : "No jobs yet.";
  const links = [
    isFiltered && html("a", { href: linkTo({}) }, "Clear the filter"),
    Boolean(place.cursor) && html("a", { href: linkWith({ cursor: "" }) }, "Newest"),
    next !== null && html("a", { href: linkWith({ cursor: next }) }, "Older"),
  ];
  return [
    jobTable(jobs, next ? "No match among these jobs. There are older ones." : nothing),
    links.some(Boolean) && html("nav", { "aria-label": "Pages" }, ...links),
  ];
}

/** @type {(jobs: Job[], nothing: string) => Element} */
export function jobTable(jobs, nothing) {
  if (jobs.length === 0) return html("p", { class: "empty" }, nothing);
  const place = here();
  return html(
    "table",
    { class: "jobs" },
    html("thead", {}, html("tr", {}, ...COLUMNS.map((name) => html("th", { scope: "col" }, name)))),
    html("tbody", {}, ...jobs.map((job) => row(job, job.key === place.job && job.owner === place.of))),
  );
}

/** @type {(job: Job, isOpen: boolean) => Element} */
function row(job, isOpen) {
  const subject = vmLink(job.target, job.vm ?? job.pool ?? "");
  return html(
    "tr",
    { "aria-current": isOpen && "true", "data-key": JSON.stringify([job.key, job.owner]) },
    html("td", {}, badge(job.status)),
    html("td", {}, jobLink(job.key, job.owner)),
    html("td", {}, words(job.action), job.dry_run && html("span", { class: "muted" }, " (dry run)")),
    html("td", {}, subject, job.owner && html("span", { class: "muted" }, ` of ${job.owner}`)),
    html("td", {}, job.target),
    html("td", { class: "muted", title: gist(job) }, gist(job)),
    html("td", { class: "muted" }, job.ended_at && elapsed(job.submitted_at, job.ended_at)),
    html("td", { class: "muted" }, moment(job.submitted_at, `${age(job.submitted_at)} ago`)),
  );
}

/** @type {(job: Job) => string} */
function gist(job) {
  if (job.waiting) return localTimes(job.waiting.message);
  const changes = job.changes.map(change);
  const story = job.error ? job.error.message : (changes.length > 0 ? changes : (job.steps ?? [])).join(", ");
  const things = job.destroys?.map(({ kind, name }) => `${words(kind)} ${name}`).join(", ");
  const losses = things && `${job.dry_run ? "would destroy" : "destroyed"} ${things}`;
  const parts = [losses, story, job.reverted && "reverted", job.health !== "healthy" && job.health];
  const otherwise = job.changed ? "changed" : job.status === "succeeded" ? "no change" : "";
  return parts.filter(Boolean).join("; ") || otherwise;
}

/** @type {(name: string, label?: string) => Element} */
const option = (name, label = name) => html("option", { value: name, "data-key": name }, label);

/** @type {(targets: Target[]) => void} */
export function showTargetChoice(targets) {
  const { target = "" } = here();
  const choice = find("#filter [name=target]", HTMLSelectElement);
  const names = new Set(["", ...targets.map(({ name }) => name), target]);
  show(choice, ...[...names].map((name) => option(name, name || "Any target")));
}

/** Makes the filter's fields say what the address does. */
export function showFilter() {
  const statuses = Object.keys(STATUS_TONES).map((status) => option(status, words(status)));
  show(find("#filter [name=status]", Element), option("", "Any status"), ...statuses);
  for (const name of FIELDS) {
    /** @type {HTMLInputElement} */ (find(`#filter [name=${name}]`, Element)).value = here()[name] ?? "";
  }
}

/** @type {(form: HTMLFormElement) => string} */
export function linkOfFilter(form) {
  const fields = new FormData(form);
  const chosen = Object.fromEntries(FIELDS.map((name) => [name, String(fields.get(name) ?? "").trim()]));
  return linkTo({ batch: here().batch, ...chosen });
}
