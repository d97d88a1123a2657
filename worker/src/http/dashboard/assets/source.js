// Something that the page reads again and again. Each source loads, fails and goes stale by itself.

/** @import {Child} from "./dom.js" */
import { explain, hasStatus, now } from "./api.js";
import { html, note, show } from "./dom.js";
import { clock } from "./format.js";

/** An answer that takes longer than this leaves the last one marked as old. */
const PATIENCE_MS = 4000;
/** What is read less often than this always says when it was. */
const SHOWN_AS_NOW_MS = 5000;
/** However many events come, a source asks no more often than this. */
const SOONEST_MS = 1000;

/**
 * @template T
 * @template [S=any]
 */
export class Source {
  /** @type {T | undefined} */
  data;
  /** @type {string | undefined} */
  problem;
  loadedAt = 0;
  /** @type {string | undefined} */
  #subject;
  /** @type {AbortController | undefined} */
  #reading;
  #askedAt = 0;
  #due = 0;

  /**
   * @param {() => S | undefined | false} subject What to read now, or nothing while it is not wanted.
   * @param {(subject: S, signal: AbortSignal) => Promise<T>} load
   * @param {number} every Milliseconds between reads.
   */
  constructor(subject, load, every = 3000) {
    this.subject = subject;
    this.load = load;
    this.every = every;
  }

  get isWanted() {
    return this.#subject !== undefined;
  }

  /** The data, unless it may be out of date. */
  get current() {
    return this.problem ? undefined : this.data;
  }

  /** Has the next `update` read again. */
  expire() {
    this.#due = Math.min(this.#due, this.#askedAt + SOONEST_MS);
  }

  /**
   * Reads if that is due, and calls `changed` whenever there is something else to show.
   * @param {string | undefined} outage Why nothing can be read.
   * @param {() => void} changed
   */
  update(outage, changed) {
    const subject = this.subject() || undefined;
    if (JSON.stringify(subject) !== this.#subject) {
      // What was read for another subject must never stand under this one's address.
      this.#drop();
      this.#subject = JSON.stringify(subject);
      this.data = this.problem = undefined;
      changed();
    }
    if (subject === undefined) return;
    const before = this.problem;
    if (outage) {
      this.#drop();
      this.problem = outage;
    } else if (this.data && now() - this.loadedAt > this.every + PATIENCE_MS) {
      this.problem ??= "Waiting for a newer answer.";
    }
    if (this.problem !== before) changed();
    if (!outage && !this.#reading && Date.now() >= this.#due) this.#read(subject).then(changed);
  }

  #drop() {
    this.#reading?.abort();
    this.#reading = undefined;
    this.#due = 0;
  }

  /** @param {S} subject */
  async #read(subject) {
    this.#reading = new AbortController();
    const { signal } = this.#reading;
    this.#askedAt = Date.now();
    this.#due = this.#askedAt + this.every;
    try {
      const data = await this.load(subject, signal);
      if (signal.aborted) return;
      [this.data, this.problem, this.loadedAt] = [data, undefined, now()];
    } catch (error) {
      if (signal.aborted) return;
      this.problem = explain(error);
      if (hasStatus(error, 400, 403, 404)) this.data = undefined;
    }
    this.#reading = undefined;
  }
}

/**
 * Shows a source in `element`, and says so if it is loading, has failed or is old.
 * @template T
 * @param {HTMLElement} element
 * @param {Source<T>} source
 * @param {(data: T) => Child[]} draw
 * @param {Child} [heading] Shown in every state.
 */
export function present(element, { data, problem, loadedAt, isWanted, every }, draw, heading) {
  element.hidden = !isWanted;
  element.classList.toggle("stale", Boolean(data && problem));
  const warning = problem && note("warn lapse", data ? `Not current: as of ${clock(loadedAt)}` : "", problem);
  const content = data ? draw(data) : [isWanted && !problem && html("p", { class: "empty" }, "Loading…")];
  const isSlow = Boolean(data) && !problem && every > SHOWN_AS_NOW_MS;
  const asOf = isSlow && html("p", { class: "muted" }, `As of ${clock(loadedAt)}`);
  show(element, heading, warning || asOf, ...content);
}
