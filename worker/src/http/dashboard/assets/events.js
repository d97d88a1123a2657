// Follows events. They make the page quicker and the chart exact, but nothing is current only through them.

/** @import {CloudEvent} from "./types.js" */
import { request } from "./api.js";

/** The worker sends something every 15 seconds. */
const SILENCE_MS = 18_000;
const RECONNECT_MS = 3000;

export class Events {
  /** Since when no event has been missed, or nothing while some may be. @type {number | undefined} */
  completeSince;
  /** @type {AbortController | undefined} */
  #stream;
  /** @type {string | undefined} */
  #owner;
  #heardAt = 0;
  #isOurs = false;
  // A stream holds one of the browser's six connections, so only the tab that was used last has one.
  #tabs = new BroadcastChannel("vmjobs.events");

  /** @param {(event: CloudEvent) => void} heard */
  constructor(heard) {
    this.heard = heard;
    this.#tabs.addEventListener("message", () => {
      this.#isOurs = false;
      this.#stop();
    });
    addEventListener("focus", () => this.#claim());
    if (!document.hidden) this.#claim();
  }

  /**
   * @param {boolean} isWanted
   * @param {string | undefined} owner
   */
  update(isWanted, owner) {
    const silence = Date.now() - this.#heardAt;
    if (!isWanted || owner !== this.#owner || silence > SILENCE_MS) this.#stop();
    this.#owner = owner;
    if (isWanted && this.#isOurs && !this.#stream && silence > RECONNECT_MS) this.#follow();
  }

  #claim() {
    this.#isOurs = true;
    this.#tabs.postMessage("mine");
  }

  #stop() {
    this.#stream?.abort();
    this.#stream = this.completeSince = undefined;
  }

  // `EventSource` cannot send a token.
  async #follow() {
    this.#stream = new AbortController();
    const { signal } = this.#stream;
    this.#heardAt = Date.now();
    try {
      const { body } = await request(["events"], { owner: this.#owner }, { signal });
      const reader = (body ?? new ReadableStream()).pipeThrough(new TextDecoderStream()).getReader();
      this.completeSince = Date.now();
      let rest = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        this.#heardAt = Date.now();
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines) {
          if (line.startsWith("data:")) this.heard(JSON.parse(line.slice("data:".length)));
        }
      }
    } catch {
      // The status says what is wrong.
    }
    if (!signal.aborted) this.#stop();
  }
}
