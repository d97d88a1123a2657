// Counts results over time: from the lists for what came before the page, and from events after that.

/** @import {CloudEvent, JobPage, Report} from "./types.js" */
import { get, now } from "./api.js";

export const BUCKET_MS = 5000;
export const BUCKETS = 60;
const HISTORY = "500";

/** @typedef {{start: number, good: number, bad: number}} Bucket */

/** @type {Record<string, "good" | "bad">} */
const COUNTED = { succeeded: "good", failed: "bad", in_doubt: "bad" };

export class Throughput {
  /** Results from before this time may be missing. */
  knownSince = Number.POSITIVE_INFINITY;
  /** @type {Map<number, Bucket>} */
  #buckets = new Map();
  /**
   * Results that the lists gave, which may also come as events.
   * @type {Set<string>}
   */
  #listed = new Set();

  /**
   * Starts afresh from the lists. Subscribe first, so that nothing falls in between.
   * @param {string} [owner]
   * @returns {Promise<void>}
   */
  async recall(owner) {
    /** @type {JobPage[]} */
    const pages = await Promise.all(
      Object.keys(COUNTED).map((status) => get(["jobs"], { owner, status, limit: HISTORY })),
    );
    this.#buckets.clear();
    this.#listed.clear();
    this.knownSince = 0;
    for (const { jobs, next } of pages) {
      const times = jobs.map((job) => {
        const time = Date.parse(job.ended_at ?? job.submitted_at);
        this.#count(job, time);
        this.#listed.add(`${time} ${job.key}`);
        return time;
      });
      // Lists go by admission, so the jobs beyond a page may have ended at any time that the chart shows.
      if (next && (times.at(-1) ?? now()) > now() - BUCKETS * BUCKET_MS) this.knownSince = now();
    }
  }

  /**
   * @param {CloudEvent} event
   * @returns {void}
   */
  note(event) {
    if (!event.type.startsWith("vmjobs.job.")) return;
    const report = /** @type {Report} */ (event.data);
    const time = Date.parse(event.time);
    if (!report.replayed && !this.#listed.has(`${time} ${report.key}`)) this.#count(report, time);
  }

  /**
   * The latest buckets, oldest first.
   * @returns {Bucket[]}
   */
  recent() {
    const first = startOf(now()) - (BUCKETS - 1) * BUCKET_MS;
    return Array.from({ length: BUCKETS }, (_, position) => this.#bucketAt(first + position * BUCKET_MS));
  }

  /** @type {(report: Report, time: number) => void} */
  #count = (report, time) => {
    const kind = COUNTED[report.status];
    // A resolved job was counted when it ended in doubt.
    if (!kind || report.resolved_by) return;
    const bucket = this.#bucketAt(startOf(time));
    bucket[kind] += 1;
    this.#buckets.set(bucket.start, bucket);
    for (const start of this.#buckets.keys()) {
      if (start < now() - BUCKETS * BUCKET_MS) this.#buckets.delete(start);
    }
  };

  /** @type {(start: number) => Bucket} */
  #bucketAt = (start) => this.#buckets.get(start) ?? { start, good: 0, bad: 0 };
}

/** @type {(time: number) => number} */
const startOf = (time) => time - (time % BUCKET_MS);
