// A VM's page: its state, snapshots and backups as its platform has them, and its history.

/** @import {Child} from "./dom.js" */
/** @import {History, HistoryEntry, Vm} from "./types.js" */
import { explain, get, hasStatus } from "./api.js";
import { facts, html, section, table } from "./dom.js";
import { badge, bytes, change, dateAndTime, fields, jobLink, value, words } from "./format.js";

const EXTRAS = ["snapshots", "backups", "usage"];

/** @typedef {{vm: Vm, lacks: Record<string, string>}} Seen `lacks` says why an extra could not be read. */

/** @type {(subject: Record<string, string>, signal: AbortSignal) => Promise<Seen>} */
export async function loadVm({ target = "", vm: name = "", owner }, signal) {
  /** @type {(include: string[]) => Promise<Vm>} */
  const read = (include) => get(["targets", target, "vms", name], { owner, include }, signal);
  try {
    return { vm: await read(EXTRAS), lacks: {} };
  } catch (error) {
    if (!hasStatus(error, 400, 403, 409, 502)) throw error;
  }
  // A platform without backups still has the rest.
  /** @type {Seen} */
  const seen = { vm: await read([]), lacks: {} };
  for (const extra of EXTRAS) {
    try {
      Object.assign(seen.vm.resource, (await read([extra])).resource);
    } catch (error) {
      seen.lacks[extra] = explain(error);
    }
  }
  return seen;
}

/** @type {(seen: Seen) => Child[]} */
export function vmDetails({ vm: { resource, state }, lacks }) {
  const { id, name, node, power, addresses, usage, snapshots, backups } = resource;
  /** @type {(extra: string, columns: string[], rows?: Child[][]) => Element} */
  const listing = (extra, columns, rows) =>
    rows?.length
      ? table(columns, rows)
      : html("p", { class: "muted" }, rows ? "None." : (lacks[extra] ?? "The platform does not tell."));
  /** @type {(thing: {name: string, usable: boolean}) => string} */
  const nameOf = (thing) => (thing.usable ? thing.name : `${thing.name} (not usable)`);
  const summary = facts([
    ["Power", power && badge(power, power === "running" ? "good" : "idle")],
    ["Name", name],
    ["Id", id],
    ["Node", node],
    ["Addresses", addresses.join(", ")],
    ["CPU in use", typeof usage?.cpu_percent === "number" && `${usage.cpu_percent}%`],
    ["Memory in use", typeof usage?.memory_bytes === "number" && bytes(usage.memory_bytes)],
  ]);
  const snapshotRows = snapshots?.map((it) => [nameOf(it), it.taken_at && dateAndTime(it.taken_at)]);
  const backupRows = backups?.map((it) => [
    nameOf(it),
    dateAndTime(it.taken_at),
    it.storage,
    it.bytes ? bytes(it.bytes) : "",
  ]);
  return [
    summary,
    section("Configuration", facts(fields(state ?? {}).map(([path, field]) => [path, value(field)]))),
    section("Snapshots", listing("snapshots", ["Name", "Taken"], snapshotRows)),
    section("Backups", listing("backups", ["Name", "Taken", "Storage", "Size"], backupRows)),
  ];
}

/** @type {(history: History) => Child[]} */
export function vmHistory({ entries, deleted, has_more: hasMore }) {
  return [
    deleted && html("p", {}, "A job has deleted this VM."),
    entries.length === 0
      ? html("p", { class: "empty" }, "No job has changed it.")
      : table(
          ["When", "Job", "By", "Changes"],
          entries.map(row),
          entries.map(({ at, key }) => `${at} ${key}`),
        ),
    hasMore &&
      html(
        "p",
        { class: "muted" },
        "Older entries are left out. ",
        html("code", {}, "vmjobs history"),
        " has them.",
      ),
  ];
}

/** @type {(entry: HistoryEntry) => Child[]} */
function row({ at, outside, key, owner, client, actor, action, status, changes, omitted }) {
  const cause = outside ? "Changed outside vmjobs" : action ? words(action) : "Found changed";
  return [
    dateAndTime(at),
    html(
      "div",
      { class: "buttons" },
      cause,
      key && jobLink(key, owner ?? undefined),
      status && badge(status),
    ),
    [actor, client].filter(Boolean).join(" through "),
    [...changes.map(change), ...(omitted ? [`and ${omitted} more`] : [])].join(", "),
  ];
}
