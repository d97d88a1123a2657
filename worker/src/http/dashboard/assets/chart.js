// Draws throughput and failures as stacked bars.

/** @import {Bucket, Counts} from "./throughput.js" */
import { html, svg } from "./dom.js";
import { clock, duration, number } from "./format.js";
import { BUCKET_MS, BUCKETS } from "./throughput.js";

/** @type {(share: number) => string} */
const percent = (share) => `${(100 * share).toFixed(2)}%`;

/** @type {(counts: Counts) => Element[]} */
export function chart({ buckets, knownSince }) {
  const top = roundUp(Math.max(...buckets.map(({ good, bad }) => good + bad)));
  const unknown = buckets.filter(({ start }) => start < knownSince).length;
  /** @type {(kind: "good" | "bad") => string} */
  const total = (kind) => number(buckets.reduce((sum, bucket) => sum + bucket[kind], 0));
  const span = `jobs per ${duration(BUCKET_MS)}, last ${duration(BUCKETS * BUCKET_MS)}`;
  return [
    html(
      "header",
      {},
      html("h2", {}, "Throughput"),
      html("span", { class: "muted grow" }, span),
      html("span", { class: "legend good" }, `${total("good")} succeeded`),
      html("span", { class: "legend bad" }, `${total("bad")} failed`),
    ),
    html(
      "div",
      { class: "plot" },
      svg(
        "svg",
        { role: "img", "aria-label": span },
        svg("rect", { class: "unknown", width: percent(unknown / BUCKETS), height: "100%" }),
        svg("text", { x: 8, y: 16 }, unknown > BUCKETS / 4 && "Some results may be missing here"),
        ...[0, 0.5, 1].map((share) => gridLine(share, top)),
        ...buckets.map((bucket, position) => column(bucket, position, top)),
      ),
    ),
  ];
}

/**
 * The least round number that is at least `count`, and whose half is whole.
 * @type {(count: number) => number}
 */
function roundUp(count) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(count, 1)));
  return ([1, 2, 4, 6, 8].find((step) => step * unit >= Math.max(count, 2)) ?? 10) * unit;
}

/** @type {(share: number, top: number) => Element} */
function gridLine(share, top) {
  const y = percent(1 - share);
  return svg(
    "g",
    {},
    svg("line", { x1: 0, x2: "100%", y1: y, y2: y }),
    svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, number(share * top)),
  );
}

/** @type {(bucket: Bucket, position: number, top: number) => Element} */
function column({ start, good, bad }, position, top) {
  const place = { x: percent((position + 0.12) / BUCKETS), width: percent(0.76 / BUCKETS), rx: 1.5 };
  return svg(
    "g",
    {},
    svg("title", {}, `${clock(start)}: ${good} succeeded, ${bad} failed`),
    svg("rect", { ...place, class: "good", y: percent(1 - (good + bad) / top), height: percent(good / top) }),
    svg("rect", { ...place, class: "bad", y: percent(1 - bad / top), height: percent(bad / top) }),
    start % 60_000 === 0 &&
      svg("text", { x: place.x, y: "100%", dy: 17, "text-anchor": "middle" }, clock(start, "short")),
  );
}
