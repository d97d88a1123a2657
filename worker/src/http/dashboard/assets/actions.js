// What an operator can do. Each verb looks up its consequences, and gives them with the way to carry it out.

/** @import {Child} from "./dom.js" */
/** @import {Context, DrainPlan, Job, JobPage, Request, Undoing} from "./types.js" */
import { get, Problem, post } from "./api.js";
import { html } from "./dom.js";
import { fields, value, words } from "./format.js";
import { linkTo } from "./place.js";

/** @typedef {{name: string, owner?: string, target?: string, runs?: number}} Subject `runs` is as the user saw it. */
/**
 * Without `run` there is nothing to do. `isRepeatable` says that the server does it once, however often it is sent.
 * @typedef {{effects: Child[], run?: () => Promise<unknown>, isRepeatable?: boolean}} Plan
 */
/** @typedef {{label: string, ask: string, plan: (subject: Subject) => Promise<Plan>}} Verb */

const NAMED = 20;

/** @type {(text: string) => Element} */
const say = (text) => html("p", {}, text);

/** @type {(title: string, names: string[], hasMore?: boolean) => Child} */
function named(title, names, hasMore = false) {
  const rest = names.length - NAMED;
  const shown = [
    ...names.slice(0, NAMED),
    ...(hasMore ? ["and more"] : rest > 0 ? [`and ${rest} more`] : []),
  ];
  const list = html("ul", {}, ...shown.map((name) => html("li", {}, html("code", {}, name))));
  return names.length > 0 && html("section", { "aria-label": title }, html("h3", {}, title), list);
}

/** @type {(title: string, filter: Record<string, string | undefined>) => Promise<Child>} */
async function namedJobs(title, filter) {
  /** @type {JobPage} */
  const { jobs, next } = await get(["jobs"], { ...filter, limit: String(NAMED) });
  return named(
    title,
    jobs.map((job) => `${job.key} (${words(job.action)} ${job.vm ?? job.pool})`),
    next !== null,
  );
}

/**
 * `others` are the jobs behind it in its VM's line that do not depend on it.
 * @type {(subject: Subject) => Promise<Omit<Context, "job"> & {job: Job, others: string[]}>}
 */
async function lookUp({ name, owner, runs }) {
  /** @type {[Job, Context]} */
  const [job, context] = await Promise.all([
    get(["jobs", name], { owner }),
    get(["jobs", name, "context"], { owner }),
  ]);
  if (job.runs !== runs) throw new Problem(409, "It has been retried or resolved since. Look at it again.");
  return { ...context, job, others: context.behind.filter((key) => !context.dependants.includes(key)) };
}

const CANCELLED = "Cancelled, since they come after it (as are any that come after them)";

/** @type {(subject: Subject, verdict: string, effects: Child[]) => Plan} */
function resolution({ name, owner, runs }, verdict, effects) {
  const field = html("input", { maxlength: 500 });
  const body = () => ({ as: verdict, note: field.value.trim() || undefined });
  return {
    effects: [...effects, html("label", {}, "Note (optional)", field)],
    run: () => post(["jobs", name, "resolve"], { owner, runs: String(runs) }, body()),
    isRepeatable: true,
  };
}

/** @type {(job: Request) => string} */
function gistOf({ action, vm, pool, spec, params }) {
  const asked = fields({ ...spec, ...params }).map(([path, field]) => `${path} ${value(field)}`);
  return `${words(action)} ${vm ?? pool}${asked.length > 0 ? `: ${asked.join(", ")}` : ""}`;
}

/** @type {(kind: string, subject: Subject, isDryRun: boolean) => Promise<Omit<Undoing, "next">>} */
async function undo(kind, { name, owner }, isDryRun) {
  /** @type {Undoing[]} */
  const pages = [];
  do {
    const body = { dry_run: isDryRun, cursor: pages.at(-1)?.next ?? undefined };
    pages.push(await post([kind, name, "undo"], { owner }, body));
  } while (pages.at(-1)?.next);
  return { jobs: pages.flatMap(({ jobs }) => jobs), lasting: pages.flatMap(({ lasting }) => lasting) };
}

/** @type {(kind: string, subject: Subject, ...more: Child[]) => Promise<Plan>} */
async function undoing(kind, subject, ...more) {
  const { jobs, lasting } = await undo(kind, subject, true);
  const run = async () => {
    const [first] = (await undo(kind, subject, false)).jobs;
    const { owner } = subject;
    if (first)
      location.hash = linkTo(first.batch ? { batch: first.batch.id, owner } : { job: first.key, of: owner });
  };
  const effects = [
    ...more,
    named("Submitted, unless an earlier undo has", jobs.map(gistOf)) || say("There is nothing to take back."),
    named(
      "Not undone",
      lasting.map(({ vm, reason }) => `${vm}: ${reason}`),
    ),
  ];
  return { effects, run: jobs.length > 0 ? run : undefined, isRepeatable: true };
}

/** @type {(subject: Subject, verb: string) => string[]} */
const onNode = ({ name, target = "" }, verb) => ["targets", target, "nodes", name, verb];

/** @satisfies {Record<string, Verb>} */
export const VERBS = {
  cancel: {
    label: "Cancel job",
    ask: "Cancel this job?",
    async plan(subject) {
      const { job, dependants, others } = await lookUp(subject);
      return {
        effects: [
          say(job.status === "queued" ? "It does not run." : "It stops after its present step."),
          named(CANCELLED, dependants) || say("No other job is cancelled."),
          named("Still run on this VM", others),
        ],
        run: () => post(["jobs", subject.name, "cancel"], { owner: subject.owner }),
      };
    },
  },
  abandon: {
    label: "Abandon",
    ask: "Give this job up?",
    async plan(subject) {
      const { dependants, others } = await lookUp(subject);
      return {
        effects: [
          say(
            "Its slot is freed at once. If it has begun to write, it ends in doubt and its VM may stay off.",
          ),
          named("Wait if it ends in doubt, and are cancelled otherwise", dependants),
          named("Wait if it ends in doubt, and run otherwise", others),
        ],
        run: () => post(["jobs", subject.name, "abandon"], { owner: subject.owner }),
      };
    },
  },
  retry: {
    label: "Retry",
    ask: "Run this job again?",
    async plan(subject) {
      const { job, dependants, others, retry_refusal: refusal } = await lookUp(subject);
      if (refusal) throw new Problem(409, refusal);
      return {
        effects: [
          say(
            `The ${words(job.action)} of ${job.vm ?? job.pool} runs again, from the back of its VM's line.`,
          ),
          named("Run before it", others),
          job.status === "in_doubt" && named(CANCELLED, dependants),
        ],
        run: () =>
          post(["jobs", subject.name, "retry"], { owner: subject.owner, runs: String(subject.runs) }),
        isRepeatable: true,
      };
    },
  },
  resolveSucceeded: {
    label: "Resolve as succeeded",
    ask: "Did the call take effect?",
    async plan(subject) {
      const { job, dependants, others } = await lookUp(subject);
      const isLost = job.error?.code === "state_lost";
      return resolution(subject, "succeeded", [
        say(
          isLost ? "The job ends as succeeded. No step runs." : "The job goes on with any steps that remain.",
        ),
        named("Run if it then succeeds", dependants),
        named("Run after it on this VM", others),
      ]);
    },
  },
  resolveFailed: {
    label: "Resolve as failed",
    ask: "Did the call have no effect?",
    async plan(subject) {
      const { dependants, others } = await lookUp(subject);
      return resolution(subject, "failed", [
        say("The job ends as failed. No step runs, so a VM that it stopped stays off."),
        named(CANCELLED, dependants),
        named("Then run on this VM", others),
      ]);
    },
  },
  undoJob: {
    label: "Undo",
    ask: "Take this job's changes back?",
    plan: (subject) => undoing("jobs", subject),
  },
  undoBatch: {
    label: "Undo",
    ask: "Take this batch's changes back?",
    async plan(subject) {
      const filter = { batch: subject.name, owner: subject.owner, status: "queued" };
      return undoing("batches", subject, await namedJobs("Cancelled first", filter));
    },
  },
  resumeBatch: {
    label: "Resume",
    ask: "Resume this batch?",
    plan: async ({ name, owner }) => ({
      effects: [
        say("It gets a new budget of failures. Jobs that failed are not run again."),
        await namedJobs("Start, as its limits allow", { batch: name, owner, status: "queued" }),
      ],
      run: () => post(["batches", name, "resume"], { owner }),
    }),
  },
  cancelBatch: {
    label: "Cancel rest",
    ask: "Cancel this batch?",
    plan: async ({ name, owner }) => ({
      effects: [
        say("Jobs that have started finish. No job of this batch can be retried afterwards."),
        await namedJobs("Cancelled", { batch: name, owner, status: "queued" }),
      ],
      run: () => post(["batches", name, "cancel"], { owner }),
      isRepeatable: true,
    }),
  },
  pauseTarget: {
    label: "Pause",
    ask: "Pause this target?",
    plan: async ({ name }) => ({
      effects: [
        say("No job starts until the target is resumed."),
        await namedJobs("Go on to their end", { target: name, status: "running" }),
        await namedJobs("Wait", { target: name, status: "queued" }),
      ],
      run: () => post(["targets", name, "pause"]),
    }),
  },
  resumeTarget: {
    label: "Resume",
    ask: "Resume this target?",
    plan: async ({ name }) => ({
      effects: [
        (await namedJobs("Start, unless something else holds them", { target: name, status: "queued" })) ||
          say("No job is queued."),
      ],
      run: () => post(["targets", name, "resume"]),
    }),
  },
  cordon: {
    label: "Cordon",
    ask: "Cordon this node?",
    plan: async (node) => ({
      effects: [say("No VM is made on it or moved to it. Its guests stay.")],
      run: () => post(onNode(node, "cordon")),
    }),
  },
  uncordon: {
    label: "Uncordon",
    ask: "Let VMs come to this node again?",
    plan: async (node) => ({
      effects: [say("No guest moves back.")],
      run: () => post(onNode(node, "uncordon")),
    }),
  },
  drain: {
    label: "Drain",
    ask: "Empty this node?",
    async plan(node) {
      /** @type {DrainPlan} */
      const { jobs, staying } = await get(onNode(node, "drain"));
      return {
        effects: [
          say("The node is cordoned first, and stays so."),
          named(
            "Move",
            jobs.map(({ vm, params }) => `${vm} to ${params?.node}`),
          ) || say("No guest moves."),
          named(
            "Stay",
            Object.entries(staying).map(([vm, reason]) => `${vm}: ${reason}`),
          ),
        ],
        async run() {
          await post(onNode(node, "cordon"));
          for (const job of jobs) await post(["jobs"], {}, job);
          if (jobs[0]?.batch) location.hash = linkTo({ batch: jobs[0].batch.id });
        },
        // The jobs keep their keys.
        isRepeatable: true,
      };
    },
  },
};
