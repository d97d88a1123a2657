import { JobFailed, Refused, Unreachable, VmjobsError } from "./errors.js";
import type { Exchange } from "./exchange.js";
import { type Call, type ClientOptions, Transport } from "./transport.js";
import type {
  BatchView,
  Event,
  Job,
  JobPage,
  JobView,
  Report,
  ResultEvent,
  ResultPage,
  Status,
  Step,
  VmList,
  VmView,
} from "./types.js";
import { encode, hasEnded, type Query } from "./wire.js";

const LONG_POLL = "30s";

export interface RequestOptions {
  /** Ends the call with the signal's reason. A job that was sent carries on. */
  signal?: AbortSignal | undefined;
}

export interface WaitOptions extends RequestOptions {
  /** Told of each write as it begins. It may miss those of an outage. */
  onStep?: ((step: Step) => unknown) | undefined;
}

export interface JobFilter extends RequestOptions {
  target?: string;
  vm?: string;
  status?: Status;
  batch?: string;
  client?: string;
  since?: Date;
  pageSize?: number;
}

export interface VmFilter extends RequestOptions {
  /** By default, every target. */
  target?: string;
  node?: string;
  /** As in `["team=web", "backup"]`. */
  labels?: readonly string[];
}

export interface EventFilter extends RequestOptions {
  target?: string | readonly string[];
  vm?: string | readonly string[];
  key?: string | readonly string[];
  client?: string | readonly string[];
  status?: Status | readonly Status[];
  steps?: boolean;
  /** Called whenever listening has begun, which is the time to look up what you were waiting for. */
  onConnect?: () => unknown;
}

/**
 * Submits jobs through the workers' HTTP API, and looks things up there. After a lost answer, a 429 or a 503
 * the request goes to the next worker.
 */
export class Client {
  readonly #urls: string | readonly string[];
  readonly #owner: string | undefined;
  #transport: Transport;

  /** `url` is one worker's, or several. */
  constructor(url: string | readonly string[], options: ClientOptions = {}) {
    this.#urls = url;
    this.#owner = options.owner;
    this.#transport = new Transport(url, options);
  }

  /** A client for this owner, with the same settings. */
  forOwner(owner: string): Client {
    if (!owner) throw new TypeError("an owner must be named");
    const client = new Client(this.#urls, { owner });
    client.#transport = this.#transport;
    return client;
  }

  /** Gives the job as it stands, once it is admitted. From then on it is not lost. */
  async submit(job: Job, { signal }: RequestOptions = {}): Promise<Report> {
    return this.#report({ ...this.#call(["jobs"], {}, signal), body: encode(job) });
  }

  /** Submits the job and gives its result, or throws `JobFailed`. */
  async run(job: Job, options: WaitOptions = {}): Promise<Report> {
    const client = job.owner && !this.#owner ? this.forOwner(job.owner) : this;
    const submitted = await client.#withSteps(job.key, options, async (stream) => {
      const report = await client.submit(job, options);
      if (!report.replayed) await relaySteps(stream, report, options);
      return report;
    });
    return client.#awaitResult(submitted, options);
  }

  /** Like `run`, for a job that has been admitted. */
  async wait(key: string, options: WaitOptions = {}): Promise<Report> {
    return this.#awaitResult(
      await this.#report(this.#call(["jobs", key, "result"], {}, options.signal)),
      options,
    );
  }

  /** A job, its timeline, and why it is waiting. */
  job(key: string, { signal }: RequestOptions = {}): Promise<JobView> {
    return this.#transport.json(this.#call(["jobs", key], {}, signal));
  }

  /** The jobs that fit every filter, newest first. Pages are fetched as they are needed. */
  async *jobs({ pageSize = 100, signal, ...filter }: JobFilter = {}): AsyncGenerator<JobView, void> {
    let cursor: string | undefined;
    do {
      const page: JobPage = await this.#transport.json(
        this.#call(["jobs"], { ...filter, limit: pageSize, cursor }, signal),
      );
      yield* page.jobs;
      cursor = page.next ?? undefined;
    } while (cursor !== undefined);
  }

  /** How far a batch has come. */
  batch(id: string, { signal }: RequestOptions = {}): Promise<BatchView> {
    return this.#transport.json(this.#call(["batches", id], {}, signal));
  }

  /** One VM as it is now, with its state. */
  vm(target: string, vm: string, { signal }: RequestOptions = {}): Promise<VmView> {
    return this.#transport.json(this.#call(["targets", target, "vms", vm], {}, signal));
  }

  /** The VMs that fit every filter. */
  vms({ target, labels, signal, ...filter }: VmFilter = {}): Promise<VmList> {
    const path = target === undefined ? ["vms"] : ["targets", target, "vms"];
    return this.#transport.json(this.#call(path, { ...filter, label: labels }, signal));
  }

  /** This client's own results after `cursor`, without end. Store a page's `next` once it is dealt with. */
  async *results(cursor?: string, { signal }: RequestOptions = {}): AsyncGenerator<ResultPage, void> {
    for (let next = cursor; ; ) {
      const page: ResultPage = await this.#transport.json(
        this.#call(["results"], { cursor: next, wait: LONG_POLL }, signal),
      );
      next = page.next;
      if (page.results.length || page.lost_rejections) yield page;
    }
  }

  /** Live events, without end. Those of an outage are missed. */
  async *events({ onConnect, signal, ...filter }: EventFilter = {}): AsyncGenerator<Event, void> {
    for (;;) {
      const stream = await this.#transport.stream(this.#call(["events"], filter, signal));
      try {
        await onConnect?.();
        yield* stream.events();
      } finally {
        stream.close();
      }
    }
  }

  #call(path: readonly string[], query: Query, signal: AbortSignal | undefined): Call {
    // A filter that names an owner would otherwise be dropped, and show everybody's.
    if ("owner" in query) throw new TypeError("name the owner with `forOwner`");
    return { path, query: { ...query, owner: this.#owner }, signal };
  }

  async #report(call: Call): Promise<Report> {
    const answer = await this.#transport.json<ResultEvent | JobView>(call);
    return "data" in answer ? answer.data : answer;
  }

  async #awaitResult(job: Report, options: WaitOptions): Promise<Report> {
    let report = job;
    while (!hasEnded(report)) {
      report = await this.#withSteps(job.key, options, async (stream) => {
        const call = this.#call(
          ["jobs", job.key, "result"],
          { wait: stream ? "0s" : LONG_POLL },
          options.signal,
        );
        const now = await this.#report({ ...call, admitted: true }).catch((cause: unknown) => {
          if (!(cause instanceof Refused)) throw cause;
          throw new Unreachable(`job ${job.key} was admitted, but its result is unknown: ${cause.message}`, {
            cause,
          });
        });
        if (!hasEnded(now)) await relaySteps(stream, now, options);
        return now;
      });
    }
    if (report.status !== "succeeded") throw new JobFailed(report);
    return report;
  }

  /** Steps are a courtesy, so no job waits for a stream that is not to be had at once. */
  async #withSteps<T>(
    key: string,
    { onStep, signal }: WaitOptions,
    use: (stream?: Exchange) => Promise<T>,
  ): Promise<T> {
    if (!onStep) return use();
    const call = { ...this.#call(["events"], { key, steps: true }, signal), patience: 0 };
    const stream = await this.#transport.stream(call).catch((error: unknown) => {
      if (error instanceof VmjobsError) return undefined;
      throw error;
    });
    return use(stream).finally(stream?.close);
  }
}

/** Returns when there may be a result. The one in the stream could be of another job with this key. */
async function relaySteps(stream: Exchange | undefined, job: Report, { onStep }: WaitOptions): Promise<void> {
  for await (const { data } of stream?.events() ?? []) {
    if (!("key" in data) || data.owner !== job.owner) continue;
    if (hasEnded(data)) return;
    if (data.step) await onStep?.(data.step);
  }
}
