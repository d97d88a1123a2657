import { JobFailed, Refused, Unreachable } from "./errors.js";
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
/** Steps are a courtesy, so they hold a job up for no more milliseconds than this. */
const FOR_STEPS = 2000;

export interface RequestOptions {
  /** Ends the call with the signal's reason. The job may run or not: submit it again under the same key. */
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
    if (options.owner === "") throw new TypeError("an owner must be named");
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
      const call = client.#call(["jobs"], {}, options.signal);
      const report = await client.#report({ ...call, body: encode(job), beside: stream });
      return stream && !report.replayed ? client.#relaySteps(stream, report, options) : report;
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
      const asked = performance.now();
      const page: ResultPage = await this.#transport.json(
        this.#call(["results"], { cursor: next, wait: LONG_POLL }, signal),
      );
      next = page.next;
      if (page.results.length || page.lost_rejections) yield page;
      else await this.#transport.moveOnIfCutShort(asked, signal);
    }
  }

  /** Live events, without end. Those of an outage are missed. */
  async *events({ onConnect, signal, ...filter }: EventFilter = {}): AsyncGenerator<Event, void> {
    for (;;) {
      const stream = await this.#transport.stream(this.#call(["events"], filter, signal));
      try {
        await onConnect?.();
        for await (const event of stream.events()) if (event) yield event;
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
    const answer = await this.#transport.json<Partial<ResultEvent & JobView> | null>(call);
    const report = answer?.data ?? answer;
    if (!report?.digest) throw new Unreachable("something answered as no worker would");
    return report as Report;
  }

  async #awaitResult(job: Report, options: WaitOptions): Promise<Report> {
    let report = job;
    while (!hasEnded(report)) {
      report = await this.#withSteps(job.key, options, async (stream) => {
        const asked = performance.now();
        const now = await this.#lookAgain(job.key, stream, options);
        if (hasEnded(now)) return now;
        if (stream) return this.#relaySteps(stream, now, options);
        await this.#transport.moveOnIfCutShort(asked, options.signal);
        return now;
      });
    }
    if (report.status !== "succeeded") throw new JobFailed(report);
    return report;
  }

  /** With no stream to tell of the result, it waits for that. */
  async #lookAgain(key: string, stream: Exchange | undefined, { signal }: WaitOptions): Promise<Report> {
    const call = this.#call(["jobs", key, "result"], { wait: stream ? "0s" : LONG_POLL }, signal);
    return this.#report({ ...call, beside: stream, admitted: true }).catch((cause: unknown) => {
      if (!(cause instanceof Refused)) throw cause;
      throw new Unreachable(`job ${key} was admitted, but its result is unknown: ${cause.message}`, {
        cause,
      });
    });
  }

  async #withSteps<T>(
    key: string,
    { onStep, signal }: WaitOptions,
    use: (stream?: Exchange) => Promise<T>,
  ): Promise<T> {
    if (!onStep) return use();
    signal?.throwIfAborted();
    const stopper = new AbortController();
    const stop = (): void => stopper.abort();
    const impatience = setTimeout(stop, FOR_STEPS);
    signal?.addEventListener("abort", stop);
    try {
      const call = { ...this.#call(["events"], { key, steps: true }, stopper.signal), patience: 0 };
      const stream = await this.#transport.stream(call).catch(() => undefined);
      clearTimeout(impatience);
      return await use(stream);
    } finally {
      signal?.removeEventListener("abort", stop);
      stop();
    }
  }

  /** Gives the job as last looked up. A result in the stream could be of another job with this key. */
  async #relaySteps(stream: Exchange, job: Report, options: WaitOptions): Promise<Report> {
    const impatience = hasEnded(job) ? setTimeout(stream.close, FOR_STEPS) : undefined;
    try {
      for await (const event of stream.events()) {
        const heard = event && "key" in event.data ? event.data : undefined;
        if (heard && heard.owner !== job.owner) continue;
        if (heard?.step) await options.onStep?.(heard.step);
        else if (!heard || hasEnded(heard)) {
          const now = hasEnded(job) ? job : await this.#lookAgain(job.key, stream, options);
          if (hasEnded(now)) return now;
        }
      }
      return job;
    } finally {
      clearTimeout(impatience);
    }
  }
}
