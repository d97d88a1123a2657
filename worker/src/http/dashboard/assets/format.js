// Words, numbers and times as people read them.

import { now } from "./api.js";
import { html } from "./dom.js";
import { here, linkTo, linkWith } from "./place.js";

/** @type {Record<string, string>} */
export const STATUS_TONES = {
  queued: "idle",
  running: "busy",
  retrying: "warn",
  succeeded: "good",
  failed: "bad",
  cancelled: "idle",
  expired: "idle",
  in_doubt: "doubt",
};

/** @type {Record<string, string>} */
export const HEALTH_TONES = { healthy: "good", unhealthy: "bad", unverified: "warn" };

/** @type {Record<string, string>} */
const TONES = { ...STATUS_TONES, ...HEALTH_TONES, paused: "warn" };

/** @type {(name: string) => string} */
export const words = (name) => name.replaceAll("_", " ");

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString("en");

/** @type {(amount: number, noun: string) => string} */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(amount: number) => string} */
export function bytes(amount) {
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), 4);
  return `${number(Number((amount / 1024 ** power).toFixed(1)))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(key: string, owner: string | undefined) => Element} */
export const jobLink = (key, owner) =>
  html(
    "a",
    { class: "key", href: linkWith({ job: key, of: owner }), "data-key": JSON.stringify([key, owner]) },
    key,
  );

/** @type {(target: string, vm: string, text?: string) => Element} */
export const vmLink = (target, vm, text = vm) =>
  html("a", { href: linkTo({ view: "vm", target, vm, owner: here().owner }) }, text);

/** @type {(name: string, tone?: string) => Element} */
export const badge = (name, tone = TONES[name] ?? "idle") =>
  html("span", { class: `badge ${tone}` }, words(name));

/** @type {(milliseconds: number) => string} */
export function duration(milliseconds) {
  const seconds = Math.floor(Math.max(milliseconds, 0) / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

/** @type {(from: string, to: string) => string} */
export function elapsed(from, to) {
  const milliseconds = Date.parse(to) - Date.parse(from);
  return milliseconds < 10_000 ? `${(milliseconds / 1000).toFixed(1)} s` : duration(milliseconds);
}

/** @type {(time: string) => string} */
export const age = (time) => duration(now() - Date.parse(time));

/** @type {(time: string, text: string) => Element} */
export const moment = (time, text) =>
  html("time", { datetime: time, title: new Date(time).toLocaleString() }, text);

/** @type {(time: string | number, timeStyle?: "short" | "medium") => string} */
export const clock = (time, timeStyle = "medium") =>
  new Date(time).toLocaleTimeString(undefined, { timeStyle, hourCycle: "h23" });

/** @type {(time: string) => string} */
export const dateAndTime = (time) =>
  `${new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" })}, ${clock(time)}`;

/**
 * The server writes times in UTC, and the page shows none but local ones.
 * @type {(text: string) => string}
 */
export const localTimes = (text) => text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, dateAndTime);

/**
 * The leaves of an object, by their dotted paths.
 * @type {(object: object, prefix?: string) => [string, unknown][]}
 */
export const fields = (object, prefix = "") =>
  Object.entries(object).flatMap(([name, field]) =>
    field?.constructor === Object && Object.keys(field).length > 0
      ? fields(field, `${prefix}${name}.`)
      : [[prefix + name, field]],
  );

/** @type {(change: import("./types.js").Change) => string} */
export const change = ({ path, from, to }) => `${path} ${value(from)} → ${value(to)}`;

/** @type {(field: unknown) => string} */
export function value(field) {
  if (field === null) return "unset";
  return typeof field === "string" && field !== "" ? field : JSON.stringify(field);
}
