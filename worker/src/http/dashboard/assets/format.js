// Words, numbers and times as people read them.

import { now } from "./api.js";
import { html } from "./dom.js";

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

/** @type {(name: string) => string} */
export const words = (name) => name.replaceAll("_", " ");

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString("en");

/** @type {(name: string, tone?: string) => Element} */
export const badge = (name, tone = STATUS_TONES[name] ?? "idle") =>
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

/** @type {(field: unknown) => string} */
export function value(field) {
  if (field === null) return "unset";
  return typeof field === "string" && field !== "" ? field : JSON.stringify(field);
}
