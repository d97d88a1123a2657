// Counts results over time: from events, and from the lists for any time in which events were missed.

/** @import {CloudEvent, JobPage, Report} from "./types.js" */
import { get, now } from "./api.js";

export const BUCKET_MS = 5000;
export const BUCKETS = 60;
const HISTORY = "500";
/** The lists are long, so a tab without events reads them no more often than this. */
const RECALL_MS = 10_000;

/** @typedef {{start: number, good: number, bad: number}} Bucket */
/** @typedef {{buckets: Bucket[], knownSince: number}} Counts Results from before `knownSince` may be missing. */

/** @type {Record<string, "good" | "bad">} */
const COUNTED = { succeeded: "good", failed: "bad", in_doubt: "bad" };

export class Throughput {
  /**
   * Each result once, however it came. One that a retry has replaced in the lists stays.
   * @type {Map<string, {time: number, kind: "good" | "bad"}>}
   */
  #results = new Map();
  /** @type {string | undefined} */
  #owner;
  #knownSince = 0;
  /** When the lists were last asked for, by this machine's clock. */
  #recalledAt = 0;
  /** Up to when results are counted, by the server's. */
  #until = 0;

  /**
   * The latest buckets, oldest first. They end where knowledge does, so that a gap is never drawn as zero.
   * @param {string | undefined} owner
   * @param {number | undefined} completeSince Since when every event has been noted.
   * @param {AbortSignal} signal
   * @returns {Promise<Counts>}
   */
  async counts(owner, completeSince, signal) {
    if (owner !== this.#owner) {
      this.#results.clear();
      [this.#owner, this.#recalledAt] = [owner, 0];
    }
    if (completeSince && completeSince <= this.#recalledAt) this.#until = now();
    else if (completeSince || Date.now() > this.#recalledAt + RECALL_MS) await this.#recall(signal);

    const first = this.#until - (this.#until % BUCKET_MS) - (BUCKETS - 1) * BUCKET_MS;
    const buckets = Array.from({ length: BUCKETS }, (_, n) => ({
      start: first + n * BUCKET_MS,
      good: 0,
      bad: 0,
    }));
    for (const [id, { time, kind }] of this.#results) {
      const bucket = buckets[Math.min(Math.floor((time - first) / BUCKET_MS), BUCKETS - 1)];
      if (bucket) bucket[kind] += 1;
      else this.#results.delete(id);
    }
    return { buckets, knownSince: this.#knownSince };
  }

  /** @param {CloudEvent} event */
  note(event) {
    const report = /** @type {Report} */ (event.data);
    if (event.type.startsWith("vmjobs.job.") && !report.replayed) this.#count(report, Date.parse(event.time));
  }

  /** @param {AbortSignal} signal */
  async #recall(signal) {
    const [askedAt, until] = [Date.now(), now()];
    /** @type {JobPage[]} */
    const pages = await Promise.all(
      Object.keys(COUNTED).map((status) =>
        get(["jobs"], { owner: this.#owner, status, limit: HISTORY }, signal),
      ),
    );
    [this.#recalledAt, this.#until, this.#knownSince] = [askedAt, until, 0];
    for (const { jobs, next } of pages) {
      let time = now();
      for (const job of jobs) {
        time = Date.parse(job.ended_at ?? job.submitted_at);
        this.#count(job, time);
      }
      // Lists go by admission, so the jobs beyond a page may have ended at any time that the chart shows.
      if (next && time > now() - BUCKETS * BUCKET_MS) this.#knownSince = now();
    }
  }

  /**
   * @param {Report} report
   * @param {number} time
   */
  #count({ status, key, owner, resolved_by: resolvedBy }, time) {
    const kind = COUNTED[status];
    // A resolved job was counted when it ended in doubt.
    if (kind && !resolvedBy) this.#results.set(JSON.stringify([time, owner, key]), { time, kind });
  }
}
