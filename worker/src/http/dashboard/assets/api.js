// The worker's HTTP API. Paths are relative, so the page also works under a proxy's prefix.

/** @import {CloudEvent} from "./types.js" */

const TOKEN = "vmjobs.token";
const TIMEOUT_MS = 15_000;
let clockOffset = 0;

/** An answer that is no success, with the server's own words. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @type {(error: unknown) => string} */
export const explain = (error) => (error instanceof Problem ? error.message : "The worker does not answer.");

export const token = {
  /** @type {() => string | null} */
  get: () => sessionStorage.getItem(TOKEN),
  /** @type {(value: string) => void} */
  set: (value) => sessionStorage.setItem(TOKEN, value),
  /** @type {() => void} */
  forget: () => sessionStorage.removeItem(TOKEN),
};

/**
 * The server's time in milliseconds, so that a wrong clock here makes no job look old.
 * @type {() => number}
 */
export const now = () => Date.now() + clockOffset;

/** @type {(path: string[], query: Record<string, string | undefined>, init: RequestInit) => Promise<Response>} */
async function request(path, query, init) {
  const url = new URL(`v1/${path.map(encodeURIComponent).join("/")}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value) url.searchParams.set(name, value);
  }
  const headers = new Headers(init.headers);
  // Escaped only so that a mistyped token gets the server's refusal, and not an exception here.
  const secret = token.get()?.replace(/[^ -~]/g, "?");
  if (secret) headers.set("Authorization", `Bearer ${secret}`);

  const response = await fetch(url, { cache: "no-store", ...init, headers });
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockOffset = Math.abs(offset) > 5000 ? offset : 0;
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Problem(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

/**
 * @template T
 * @param {string[]} path
 * @param {Record<string, string | undefined>} [query]
 * @returns {Promise<T>}
 */
export async function get(path, query = {}) {
  return (await request(path, query, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
}

/** @type {(path: string[], owner?: string, body?: object) => Promise<void>} */
export async function post(path, owner, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  await request(path, { owner }, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/**
 * Subscribes, and gives the events from then on. `EventSource` cannot send a token.
 * @type {(owner?: string) => Promise<AsyncIterable<CloudEvent>>}
 */
export async function subscribe(owner) {
  const { body } = await request(["events"], { owner }, {});
  return eventsIn(body ?? new ReadableStream());
}

/** @type {(body: NonNullable<Response["body"]>) => AsyncGenerator<CloudEvent>} */
async function* eventsIn(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
      }
    }
  } finally {
    await reader.cancel();
  }
}
