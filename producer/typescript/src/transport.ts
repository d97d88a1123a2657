// Sends a request to one worker after another, until one answers or patience runs out.

import { Refused, Unreachable } from "./errors.js";
import { Exchange, sleep } from "./exchange.js";
import { locate, type Query } from "./wire.js";

export interface ClientOptions {
  /** The token of a client in the workers' configuration. */
  token?: string | undefined;
  /** Jobs are this owner's, and only what is theirs is seen. */
  owner?: string | undefined;
  /** For how many milliseconds a request is tried again. By default two minutes. */
  patience?: number | undefined;
  /** In place of the global one, for a private CA or a proxy. */
  fetch?: typeof fetch | undefined;
}

export interface Call {
  path: readonly string[];
  query: Query;
  /** Makes it a POST. */
  body?: string;
  signal: AbortSignal | undefined;
  patience?: number;
  /** A stream that is open beside the request, and may have the very place that this needs. */
  beside?: Exchange | undefined;
  /** The job was admitted, so it is missing only while a recovery or an upgrade hides it. */
  admitted?: boolean;
}

/** Why one attempt failed. `status` is 0 where no answer came. */
interface Failure {
  error: Refused | Unreachable;
  status: number;
  retryAfter: number;
}

export class Transport {
  readonly #workers: readonly string[];
  readonly #headers: Record<string, string> = {};
  readonly #patience: number;
  readonly #fetch: typeof fetch;
  /** Requests stay with the worker that last answered. */
  #turn = 0;

  constructor(urls: string | readonly string[], { token, patience = 120_000, fetch: send }: ClientOptions) {
    const listed = [urls].flat().flatMap((list) => list.split(","));
    this.#workers = listed.map((url) => url.trim().replace(/\/+$/, "")).filter(Boolean);
    if (
      !this.#workers.length ||
      !this.#workers.every((url) => /^https?:\/\/[^@]+$/i.test(url) && URL.canParse(url))
    ) {
      throw new TypeError("give one URL or more, each starting with http:// or https://, and with no login");
    }
    if (token !== undefined) {
      if (!/^[ -~]+$/.test(token.trim())) throw new TypeError("the token must be one line of text");
      this.#headers.authorization = `Bearer ${token.trim()}`;
    }
    this.#patience = patience;
    this.#fetch = send ?? ((url, request) => fetch(url, request));
  }

  /** An answer that does not arrive whole counts as lost. */
  json<T>(call: Call): Promise<T> {
    return this.#send(call, "json", async (response, exchange) => {
      const body: T = await exchange.timed(response.json());
      exchange.close();
      return body;
    });
  }

  /** For after a long poll that has brought nothing. A worker that is stopping answers each at once. */
  async moveOnIfCutShort(asked: number, signal: AbortSignal | undefined): Promise<void> {
    if (performance.now() - asked >= 1000) return;
    this.#turn = (this.#turn + 1) % this.#workers.length;
    await sleep(250, signal);
  }

  /** The caller closes it. */
  stream(call: Call): Promise<Exchange> {
    return this.#send(call, "event-stream", async (_, exchange) => exchange);
  }

  async #send<T>(
    call: Call,
    kind: string,
    read: (response: Response, exchange: Exchange) => Promise<T>,
  ): Promise<T> {
    const [location, count] = [locate(call.path, call.query), this.#workers.length];
    const request: RequestInit = call.body
      ? { method: "POST", headers: { ...this.#headers, "content-type": "application/json" }, body: call.body }
      : { headers: this.#headers };
    let [turn, deadline, mayHaveHadEffect] = [this.#turn, Number.POSITIVE_INFINITY, false];
    for (let failures = 1; ; failures++) {
      const [worker, exchange] = [this.#workers[turn], new Exchange(call.signal)];
      let failure: Failure;
      try {
        const response = await exchange.send(this.#fetch, worker + location, request);
        // A proxy's login page is a 200 too.
        if (response.ok && contentType(response).endsWith(kind)) return await read(response, exchange);
        failure = await exchange.timed(failureOf(response, worker));
      } catch (cause) {
        failure = { error: new Unreachable(`no answer from ${worker}`, { cause }), status: 0, retryAfter: 0 };
      }
      exchange.close();
      call.beside?.close();
      call.signal?.throwIfAborted();

      const { error, status, retryAfter } = failure;
      const hasUntried = failures < count;
      mayHaveHadEffect ||= call.body !== undefined && error instanceof Unreachable && !wasUnsent(error);
      // A refusal would hide that an earlier attempt may have got through, unless the key is another job's.
      const isMisleading = mayHaveHadEffect && error instanceof Refused && error.code !== "key_conflict";
      const lastWord = isMisleading ? new Unreachable(error.message, { cause: error }) : error;
      if (!isTransient(failure, call) && !(status === 421 && hasUntried)) throw lastWord;
      turn = this.#turn = (turn + 1) % count;
      deadline = Math.min(deadline, performance.now() + (call.patience ?? this.#patience));
      // After a 429 any other worker would say the same.
      if (hasUntried && status !== 429) continue;
      const backoff = Math.min(100 * 2 ** Math.floor(failures / count), 5000) * (0.5 + Math.random() / 2);
      const pause = Math.max(backoff, retryAfter);
      if (performance.now() + pause > deadline) throw lastWord;
      await sleep(pause, call.signal);
    }
  }
}

/** Node says why `fetch` failed. Elsewhere any request may have arrived. */
function wasUnsent({ cause }: Unreachable): boolean {
  const code = (cause as { cause?: { code?: string } } | undefined)?.cause?.code;
  return code === "ECONNREFUSED" || code === "ENOTFOUND";
}

function contentType(response: Response): string {
  return response.headers.get("content-type")?.split(";")[0] ?? "";
}

async function failureOf(response: Response, worker: string | undefined): Promise<Failure> {
  const { status } = response;
  const retryAfter = 1000 * Number(response.headers.get("retry-after")) || 0;
  if (contentType(response) !== "application/problem+json") {
    return { error: new Unreachable(`${worker} answered ${status}, as no worker would`), status, retryAfter };
  }
  const refusal = new Refused(await response.json());
  return { error: status === 503 ? new Unreachable(refusal.message) : refusal, status, retryAfter };
}

function isTransient({ error, status }: Failure, call: Call): boolean {
  const fromProxy = error instanceof Unreachable && [502, 504].includes(status);
  return [0, 408, 429, 503].includes(status) || fromProxy || (status === 404 && call.admitted === true);
}
