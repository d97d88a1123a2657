// The table of jobs, and its filter.

/** @import {Job, JobPage, Target} from "./types.js" */
import { find, html, show } from "./dom.js";
import { age, badge, elapsed, moment, STATUS_TONES, value, words } from "./format.js";
import { here, linkTo, linkWith } from "./place.js";

const COLUMNS = ["Status", "Key", "Action", "VM", "Target", "Details", "Took", "Submitted"];
const FILTERS = /** @type {const} */ (["owner", "target", "status", "vm", "batch"]);

/** @type {(page: JobPage) => (Element | false)[]} */
export function jobTable({ jobs, next }) {
  const place = here();
  const isFiltered = FILTERS.some((name) => place[name]);
  const nothing = isFiltered || place.cursor ? "No job matches." : "No jobs yet.";
  const links = [
    isFiltered && html("a", { href: linkTo({}) }, "Clear the filter"),
    Boolean(place.cursor) && html("a", { href: linkWith({ cursor: "" }) }, "Newest"),
    next !== null && html("a", { href: linkWith({ cursor: next }) }, "Older"),
  ];
  return [
    jobs.length === 0
      ? html("p", { class: "empty" }, next ? "No match among these jobs. There are older ones." : nothing)
      : html(
          "table",
          {},
          html("thead", {}, html("tr", {}, ...COLUMNS.map((name) => html("th", { scope: "col" }, name)))),
          html("tbody", {}, ...jobs.map((job) => row(job, job.key === place.job && job.owner === place.of))),
        ),
    links.some(Boolean) && html("nav", { "aria-label": "Pages" }, ...links),
  ];
}

/** @type {(job: Job, isOpen: boolean) => Element} */
function row(job, isOpen) {
  const subject = job.vm ?? job.pool ?? "";
  const href = linkWith({ job: job.key, of: job.owner });
  return html(
    "tr",
    { "aria-current": isOpen && "true" },
    html("td", {}, badge(job.status)),
    html("td", {}, html("a", { class: "key", href, title: job.key }, job.key)),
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
  if (job.waiting) return job.waiting.message;
  const changes = job.changes.map(({ path, from, to }) => `${path} ${value(from)} → ${value(to)}`);
  const story = job.error ? job.error.message : (changes.length > 0 ? changes : (job.steps ?? [])).join(", ");
  const things = job.destroys?.map(({ kind, name }) => `${words(kind)} ${name}`).join(", ");
  const losses = things && `${job.dry_run ? "would destroy" : "destroyed"} ${things}`;
  const parts = [losses, story, job.reverted && "reverted"];
  return parts.filter(Boolean).join("; ") || (job.ended_at ? "no change" : "");
}

/**
 * Makes the filter's fields say what the address does, except one that is being typed in.
 * @type {(targets: Target[]) => void}
 */
export function showFilter(targets) {
  /** @type {(name: string, label: string) => Element} */
  const option = (name, label) => html("option", { value: name }, label);
  const statuses = Object.keys(STATUS_TONES).map((status) => option(status, words(status)));
  show(find("#filter [name=status]", Element), option("", "Any status"), ...statuses);
  show(
    find("#filter [name=target]", Element),
    option("", "Any target"),
    ...targets.map(({ name }) => option(name, name)),
  );
  for (const name of FILTERS) {
    const field = /** @type {HTMLInputElement} */ (find(`#filter [name=${name}]`, Element));
    if (field !== document.activeElement) field.value = here()[name] ?? "";
  }
}

/** @type {(form: HTMLFormElement) => string} */
export function linkOfFilter(form) {
  const fields = new FormData(form);
  return linkTo(Object.fromEntries(FILTERS.map((name) => [name, String(fields.get(name) ?? "").trim()])));
}
