// The worker's HTTP API. Paths are relative, so the page also works under a proxy's prefix.

/** @typedef {Record<string, string | string[] | undefined>} Query */

const TOKEN = "vmjobs.token";
const TIMEOUT_MS = 15_000;
/** A browser has six connections to a host. This leaves one for events, and one to ask what is wrong. */
const READS_AT_ONCE = 4;
let clockOffset = 0;
let reads = 0;
/** @type {((value?: unknown) => void)[]} */
const waitingReads = [];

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

/** @type {(text: string) => string} */
export const sentence = (text) => (/[.?!]$/.test(text) ? text : `${text}.`);

/** @type {(error: unknown) => string} */
export const explain = (error) =>
  error instanceof Problem ? sentence(error.message) : `The answer cannot be read: ${error}`;

/** @type {() => never} */
function unanswered() {
  throw new Problem(504, "The worker does not answer.");
}

/** @type {(error: unknown, ...statuses: number[]) => boolean} */
export const hasStatus = (error, ...statuses) => error instanceof Problem && statuses.includes(error.status);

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

/** @type {(path: string[], query: Query, init: RequestInit) => Promise<Response>} */
export async function request(path, query, init) {
  const url = new URL(`v1/${path.map(encodeURIComponent).join("/")}`, document.baseURI);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value) url.searchParams.append(name, value);
  }
  const headers = new Headers(init.headers);
  // Escaped only so that a mistyped token gets the server's refusal, and not an exception here.
  const secret = token.get()?.replace(/[^ -~]/g, "?");
  if (secret) headers.set("Authorization", `Bearer ${secret}`);

  const response = await fetch(url, { cache: "no-store", ...init, headers }).catch(unanswered);
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockOffset = Math.abs(offset) > 5000 ? offset : 0;
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  // Without a problem's body, the answer is a proxy's.
  throw new Problem(response.status, detail ?? `The worker does not answer (HTTP ${response.status}).`);
}

/**
 * @template T
 * @param {string[]} path
 * @param {Query} [query]
 * @param {AbortSignal} [unwanted]
 * @returns {Promise<T>}
 */
export async function get(path, query = {}, unwanted) {
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(unwanted ? [unwanted] : [])]);
  if (reads < READS_AT_ONCE) reads += 1;
  else await new Promise((resolve) => waitingReads.push(resolve));
  try {
    return await (await request(path, query, { signal })).json().catch(unanswered);
  } finally {
    const next = waitingReads.shift();
    if (next) next();
    else reads -= 1;
  }
}

/**
 * @template T
 * @param {string[]} path
 * @param {Query} [query]
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function post(path, query = {}, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  return (await request(path, query, { method: "POST", headers, body: JSON.stringify(body), signal })).json();
}
