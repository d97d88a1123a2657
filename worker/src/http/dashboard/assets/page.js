// Which parts the page has at each address, what each reads, and where it is drawn.

/** @import {Servers} from "./status.js" */
/** @import {Counts} from "./throughput.js" */
/** @import {Batch, History, JobPage, Me, Node, Schedule, Target, Worker} from "./types.js" */
import { get } from "./api.js";
import { attention } from "./attention.js";
import { batchList, loadRollout, rollout } from "./batches.js";
import { chart } from "./chart.js";
import { find, html, show } from "./dom.js";
import { jobDetails, jobHeading, loadJob } from "./job.js";
import { jobPage, jobTable, showTargetChoice } from "./jobs.js";
import { nodeCards } from "./nodes.js";
import { here } from "./place.js";
import { scheduleTable } from "./schedules.js";
import { findings, jobsOfVm, search } from "./search.js";
import { present, Source } from "./source.js";
import { targetCards } from "./targets.js";
import { loadVm, vmDetails, vmHistory } from "./vm.js";
import { workerTable } from "./workers.js";

const PAGE_SIZE = "50";
const MOST = "500";
/** For what is read from a platform. */
const SLOWLY_MS = 20_000;

/** @type {() => string} */
const view = () => (here().q ? "search" : (here().view ?? "jobs"));

/**
 * The subject of a part that only this view has: these fields of the address.
 * @type {(name: string, ...fields: (keyof import("./place.js").Place)[]) => () => Record<string, string> | false}
 */
const on =
  (name, ...fields) =>
  () =>
    view() === name && Object.fromEntries(fields.map((field) => [field, here()[field] ?? ""]));

/**
 * @param {Me} me
 * @param {(owner: string | undefined, signal: AbortSignal) => Promise<Counts>} counts
 */
export function sourcesFor(me, counts) {
  // Such a client can ask about only one owner at a time.
  const everything = () => ({ owner: me.owners && here().owner });
  const vm = on("vm", "target", "vm", "owner");
  return {
    /** @type {Source<{targets: Target[]}>} */
    targets: new Source(everything, (_, signal) => get(["targets"], {}, signal)),
    /** @type {Source<JobPage>} */
    doubts: new Source(everything, ({ owner }, signal) =>
      get(["jobs"], { owner, status: "in_doubt", limit: MOST }, signal),
    ),
    /** @type {Source<{batches: Batch[]}>} */
    paused: new Source(everything, ({ owner }, signal) =>
      get(["batches"], { owner, state: "paused", limit: MOST }, signal),
    ),
    job: new Source(() => Boolean(here().job) && { key: here().job ?? "", owner: here().of }, loadJob),
    /** @type {Source<JobPage>} */
    jobs: new Source(on("jobs", "owner", "target", "status", "batch", "cursor"), (filter, signal) =>
      get(["jobs"], { ...filter, limit: PAGE_SIZE }, signal),
    ),
    /** @type {Source<{batches: Batch[]}>} */
    batches: new Source(
      () => !here().batch && on("jobs", "owner")(),
      (filter, signal) => get(["batches"], filter, signal),
    ),
    rollout: new Source(() => Boolean(here().batch) && on("jobs", "batch", "owner")(), loadRollout, 5000),
    counts: new Source(
      () => view() === "jobs" && everything(),
      ({ owner }, signal) => counts(owner, signal),
    ),
    search: new Source(on("search", "q", "owner"), search, SLOWLY_MS),
    vm: new Source(vm, loadVm, SLOWLY_MS),
    vmJobs: new Source(vm, jobsOfVm, SLOWLY_MS),
    /** @type {Source<History>} */
    history: new Source(
      vm,
      ({ target = "", vm = "", owner }, signal) =>
        get(["targets", target, "vms", vm, "history"], { owner }, signal),
      SLOWLY_MS,
    ),
    /** @type {Source<{nodes: Node[]}>} */
    nodes: new Source(
      on("nodes", "target"),
      ({ target = "" }, signal) => get(["targets", target, "nodes"], {}, signal),
      SLOWLY_MS,
    ),
    /** @type {Source<{schedules: Schedule[]}>} */
    schedules: new Source(on("schedules"), (_, signal) => get(["schedules"], {}, signal)),
    /** @type {Source<{workers: Worker[]}>} */
    workers: new Source(on("workers"), (_, signal) => get(["workers"], {}, signal)),
  };
}

/** @type {(id: string) => HTMLElement} */
const part = (id) => find(`#${id}`, HTMLElement);

/** @type {(title: string) => Element} */
const titled = (title) => html("h2", {}, title);

/** @type {(sources: ReturnType<typeof sourcesFor>, servers: Servers, me: Me) => void} */
export function draw(sources, servers, me) {
  const { q, target = "", vm } = here();
  const targets = sources.targets.data?.targets ?? [];
  const doubts = sources.doubts.data?.jobs ?? [];
  const paused = sources.paused.data?.batches ?? [];

  show(part("lights"), ...servers.lights(targets, Boolean(sources.targets.current)));
  show(part("trouble"), servers.warning());
  const needs = attention(sources, Boolean(servers.outage), me);
  show(part("attention"), ...needs);
  part("attention").hidden = needs.length === 0;

  present(part("targets"), sources.targets, () => targetCards(targets, me));
  part("targets").hidden = part("jobs").hidden = view() !== "jobs";
  showTargetChoice(targets);
  present(part("chart"), sources.counts, chart);
  present(
    part("batches"),
    sources.batches,
    ({ batches }) => batchList(paused, batches, doubts, me),
    titled("Batches"),
  );
  present(part("rollout"), sources.rollout, (batch) => rollout(batch, doubts, me), titled("Batch"));
  present(part("job-list"), sources.jobs, jobPage);
  present(part("found"), sources.search, findings, titled(`Search for “${q}”`));
  present(part("vm"), sources.vm, vmDetails, titled(`${vm} on ${target}`));
  present(part("history"), sources.history, vmHistory, titled("History"));
  present(
    part("vm-jobs"),
    sources.vmJobs,
    (jobs) => [jobTable(jobs, "No job is kept for it.")],
    titled("Latest jobs"),
  );
  present(
    part("nodes"),
    sources.nodes,
    ({ nodes }) => nodeCards(target, nodes, me),
    titled(`Nodes of ${target}`),
  );
  present(part("schedules"), sources.schedules, scheduleTable, titled("Schedules"));
  present(part("workers"), sources.workers, workerTable, titled("Workers"));
  present(part("job"), sources.job, (job) => jobDetails(job, me), jobHeading(sources.job.data?.job));
}
