// Finds whatever a text names: a job's key, a VM by name or id, a batch or an owner.

/** @import {Child} from "./dom.js" */
/** @import {Job, JobPage, Vm} from "./types.js" */
import { explain, get, hasStatus, sentence } from "./api.js";
import { html, note } from "./dom.js";
import { vmLink } from "./format.js";
import { jobTable } from "./jobs.js";
import { linkTo } from "./place.js";

const LISTED = 50;
const MOST_VMS = 10;

/** @typedef {{text: string, vms: Vm[], jobs: Job[], gaps: string[]}} Found `gaps` is where it could not look. */

/** @type {(filter: Record<string, string | undefined>, signal: AbortSignal) => Promise<Job[]>} */
async function jobsWith(filter, signal) {
  try {
    return /** @type {JobPage} */ (await get(["jobs"], { limit: String(LISTED), ...filter }, signal)).jobs;
  } catch (error) {
    // A text that cannot be such a name, or an owner that is not this client's, names nothing.
    if (hasStatus(error, 400) || (hasStatus(error, 403) && filter.owner)) return [];
    throw error;
  }
}

/** @type {(lists: Job[][]) => Job[]} */
function merged(lists) {
  const distinct = new Map(lists.flat().map((job) => [JSON.stringify([job.owner, job.key]), job]));
  return [...distinct.values()].sort((a, b) => Date.parse(b.submitted_at) - Date.parse(a.submitted_at));
}

/**
 * The server lists a job only under the spelling that it gave.
 * @type {(vm: Vm | undefined, ...more: string[]) => string[]}
 */
const spellings = (vm, ...more) =>
  [...new Set([vm?.resource.name ?? "", vm?.resource.id ?? "", ...more])].filter(Boolean);

/** @type {(subject: Record<string, string>, signal: AbortSignal) => Promise<Job[]>} */
export async function jobsOfVm({ target = "", vm = "", owner }, signal) {
  /** @type {Vm | undefined} */
  const found = await get(["targets", target, "vms", vm], { owner }, signal).catch((error) => {
    if (!hasStatus(error, 404)) throw error;
  });
  const lists = spellings(found, vm).map((name) => jobsWith({ target, vm: name, owner }, signal));
  return merged(await Promise.all(lists)).slice(0, LISTED);
}

/** @type {(subject: Record<string, string>, signal: AbortSignal) => Promise<Found>} */
export async function search({ q: text = "", owner }, signal) {
  /** @type {(name: string | null | undefined) => boolean} */
  const fits = (name) => name?.toLowerCase() === text.toLowerCase();
  /** @type {Promise<{vms: Vm[], unlisted?: Record<string, string>}>} */
  const listing = get(["vms"], { owner }, signal);
  const [inventory, latest, ...lists] = await Promise.all([
    listing.catch((error) => ({ vms: [], unlisted: { "any target": explain(error) } })),
    // Keys and batches are indexed within their owner, so without one they can only be looked for.
    jobsWith({ owner, limit: "500" }, signal),
    ...["key", "batch", "vm", "owner"].map((field) => jobsWith({ owner, [field]: text }, signal)),
  ]);
  const vms = inventory.vms
    .filter(({ resource }) => fits(resource.name) || fits(resource.id))
    .slice(0, MOST_VMS);
  const ofVms = vms.flatMap((vm) =>
    spellings(vm).map((name) => jobsWith({ owner, target: vm.target, vm: name }, signal)),
  );
  const recent = latest.filter((job) => [job.key, job.batch, job.vm, job.pool].some(fits));
  const jobs = merged([recent, ...lists, ...(await Promise.all(ofVms))]);
  return {
    text,
    vms,
    jobs: jobs.toSorted((a, b) => Number(b.key === text) - Number(a.key === text)).slice(0, LISTED),
    gaps: Object.entries(inventory.unlisted ?? {}).map(
      ([target, why]) => `The VMs of ${target} were not searched: ${sentence(why)}`,
    ),
  };
}

/** @type {(found: Found) => Child[]} */
export function findings({ text, vms, jobs, gaps }) {
  const owners = new Set(jobs.filter((job) => job.batch === text).map((job) => job.owner));
  const links = [
    ...vms.map(({ target, vm, pool, resource: { id, name } }) =>
      vmLink(target, vm ?? pool ?? id, `${pool ? "Pool" : "VM"} ${name ?? id} (${id}) on ${target}`),
    ),
    ...[...owners].map((owner) =>
      html(
        "a",
        { href: linkTo({ batch: text, owner }) },
        owner ? `Batch ${text} of ${owner}` : `Batch ${text}`,
      ),
    ),
    ...(jobs.some((job) => job.owner === text)
      ? [html("a", { href: linkTo({ owner: text }) }, `Owner ${text}`)]
      : []),
  ];
  return [
    ...gaps.map((gap) => note("warn", "", gap)),
    links.length > 0 && html("div", { class: "buttons links" }, ...links),
    jobTable(
      jobs,
      "No job has this key, VM, batch or owner. For an owner's older key, filter by that owner first.",
    ),
    jobs.length === LISTED && html("p", { class: "muted" }, `Only the latest ${LISTED} jobs are listed.`),
  ];
}
