// Whether the worker, Redis and RabbitMQ are there. This is asked apart from all else, and answers at once.

/** @import {Status, Target} from "./types.js" */
import { explain, hasStatus, request, sentence } from "./api.js";
import { html, note } from "./dom.js";
import { linkTo } from "./place.js";
import { conditionOf } from "./targets.js";

const EVERY_MS = 2000;
const TIMEOUT_MS = 4000;

export class Servers {
  /** @type {Status | undefined} */
  #status;
  /** @type {string | undefined} */
  #silence;
  #isAsking = false;
  #answeredAt = 0;

  /** Why nothing can be read, if that is so. */
  get outage() {
    return this.#silence ?? (this.#status?.redis === "down" ? "Redis does not answer." : undefined);
  }

  /**
   * @param {() => void} changed
   * @param {() => void} refused Called when the token no longer counts.
   */
  async update(changed, refused) {
    const age = Date.now() - this.#answeredAt;
    if (this.#status && age > EVERY_MS + 2 * TIMEOUT_MS) {
      // The tab was hidden, or the machine slept.
      this.#status = undefined;
      changed();
    }
    if (this.#isAsking || age < EVERY_MS) return;
    this.#isAsking = true;
    try {
      const response = await request(["status"], {}, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      [this.#status, this.#silence] = [await response.json(), undefined];
    } catch (error) {
      if (hasStatus(error, 401)) return refused();
      [this.#status, this.#silence] = [undefined, explain(error)];
    }
    [this.#isAsking, this.#answeredAt] = [false, Date.now()];
    changed();
  }

  /**
   * A word each for the whole, the servers and the targets.
   * @param {Target[]} targets
   * @param {boolean} areCurrent Whether `targets` can be believed.
   */
  lights(targets, areCurrent) {
    const status = this.#status;
    const worker = status ? (status.ready ? "up" : "not ready") : this.#silence && "down";
    const servers = Object.entries({ Worker: worker, Redis: status?.redis, RabbitMQ: status?.rabbitmq });
    const isLive = areCurrent && servers.every(([, state]) => state === "up");
    return [
      html("strong", { class: `badge ${isLive ? "good" : "warn"}` }, isLive ? "Live" : "Not live"),
      ...servers.map(([name, state]) => {
        const tone = state === "up" ? "good" : state ? "bad" : "idle";
        return html("span", { class: `legend ${tone}` }, `${name} ${state ?? "unknown"}`);
      }),
      ...targets.map((target) => {
        const [state, tone] = areCurrent ? conditionOf(target) : ["unknown", "idle"];
        const link = {
          class: `legend ${tone}`,
          href: linkTo({ target: target.name }),
          "data-key": target.name,
        };
        return html("a", link, `${target.name} ${state}`);
      }),
    ];
  }

  /** What is wrong, and what that means for whoever looks. */
  warning() {
    const { rabbitmq = "up", ready = true, reason } = this.#status ?? {};
    if (this.outage) return note("bad", this.outage, "What is shown may be out of date.");
    const effect = "No job is admitted and no result is delivered until that ends.";
    if (rabbitmq === "down") return note("bad", "RabbitMQ does not answer.", effect);
    if (rabbitmq === "blocked") return note("bad", "RabbitMQ blocks publishers.", effect);
    return !ready && note("warn", "This worker is not ready.", reason && sentence(reason));
  }
}
