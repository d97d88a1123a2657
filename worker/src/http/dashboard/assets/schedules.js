// Each schedule's last firing and its next.

/** @import {Child} from "./dom.js" */
/** @import {Schedule} from "./types.js" */
import { now } from "./api.js";
import { html, table } from "./dom.js";
import { badge, dateAndTime } from "./format.js";
import { linkTo } from "./place.js";

/** @type {(list: {schedules: Schedule[]}) => Child[]} */
export function scheduleTable({ schedules }) {
  if (schedules.length === 0) return [html("p", { class: "empty" }, "No worker has a schedule.")];
  const names = schedules.map(({ name }) => name);
  return [table(["Name", "Fires", "VMs", "Last", "Next"], schedules.map(row), names)];
}

/** @type {(schedule: Schedule) => Child[]} */
function row({
  name,
  cron,
  time_zone: zone,
  each,
  served,
  last,
  next_at: next,
  overdue_at: overdue,
  missed_at: missed,
}) {
  const isOverdue = Boolean(overdue) && Date.parse(overdue ?? "") < now();
  return [
    html(
      "div",
      { class: "buttons" },
      name,
      !served && badge("no worker", "bad"),
      isOverdue && badge("overdue", "bad"),
    ),
    html("span", {}, html("code", {}, cron), ` in ${zone}`),
    html("code", {}, each),
    html(
      "div",
      { class: "buttons" },
      last ? html("a", { href: linkTo({ batch: last.batch }) }, dateAndTime(last.due_at)) : "Never",
      last && badge(last.state),
      last?.error,
      missed && html("span", { class: "muted" }, `Missed ${dateAndTime(missed)}`),
    ),
    next && dateAndTime(next),
  ];
}
