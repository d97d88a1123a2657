// One request and its answer, given up when the caller says so or the server falls silent.

import type { Event } from "./types.js";

/** Longer than a long poll, and than the gap between an event stream's signs of life. */
const LONGEST_SILENCE = 60_000;
/** Keeps a server that ends every stream at once from being asked in a tight loop. */
const STREAM_PAUSE = 250;

export class Exchange {
  readonly #controller = new AbortController();
  readonly #signal: AbortSignal | undefined;
  #response: Response | undefined;

  constructor(signal: AbortSignal | undefined) {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", this.close);
    this.#signal = signal;
  }

  readonly close = (): void => {
    this.#signal?.removeEventListener("abort", this.close);
    this.#controller.abort();
  };

  async send(send: typeof fetch, url: string, request: RequestInit): Promise<Response> {
    // Following a redirect would turn a POST into a GET.
    this.#response = await this.timed(
      send(url, { ...request, redirect: "manual", signal: this.#controller.signal }),
    );
    return this.#response;
  }

  async timed<T>(waiting: Promise<T>): Promise<T> {
    const watchdog = setTimeout(this.close, LONGEST_SILENCE);
    return waiting.finally(() => clearTimeout(watchdog));
  }

  /** The answer's server-sent events, until it ends or breaks. `null` is its sign of life, after 15 s with none. */
  async *events(): AsyncGenerator<Event | null, void> {
    const [reader, decoder] = [this.#response?.body?.getReader(), new TextDecoder()];
    let unread = "";
    while (reader) {
      const chunk = await this.timed(reader.read()).catch(() => undefined);
      if (!chunk || chunk.done) break;
      const lines = decoder.decode(chunk.value, { stream: true }).split("\n");
      lines[0] = unread + lines[0];
      unread = lines.pop() ?? "";
      for (const line of lines)
        if (line.startsWith("data:") || line === ":") yield JSON.parse(line.slice(5) || "null");
    }
    await sleep(STREAM_PAUSE, undefined);
  }
}

export async function sleep(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, milliseconds);
    signal?.addEventListener("abort", wake);
  });
  signal?.throwIfAborted();
}
