// What goes over the wire, with no I/O.

import type { Job, Report } from "./types.js";

type Scalar = string | number | boolean | Date | undefined;
export type Query = Record<string, Scalar | readonly Scalar[]>;

export function locate(path: readonly string[], query: Query): string {
  if (path.some((name) => name === undefined || name === null || /^\.{0,2}$/.test(name))) {
    throw new TypeError("a name must not be missing, empty, or only dots");
  }
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value === undefined || value === null) continue;
      parameters.append(name, value instanceof Date ? value.toISOString() : String(value));
    }
  }
  return `/v1/${path.map(encodeURIComponent).join("/")}?${parameters}`;
}

/** `JSON.stringify` alone writes `null` for `NaN` and an invalid date, and `null` resets a field. */
export function encode(job: Job): string {
  return JSON.stringify(job, function (this: Record<string, unknown>, name, value: unknown) {
    const becomesNull = value === null || (typeof value === "number" && !Number.isFinite(value));
    if ((becomesNull && this[name] !== null) || value instanceof Map || value instanceof Set) {
      throw new TypeError(`the job's \`${name}\` has a value that JSON cannot hold`);
    }
    return value;
  });
}

export function hasEnded(job: Report): boolean {
  return !["queued", "running", "retrying"].includes(job.status);
}
