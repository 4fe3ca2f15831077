// The timeline's rows of GPU memory: stacked bands, with marks for the peak and for allocations that failed.

import { h, legend, swatch } from "./dom.js";
import { bandColor, bandName } from "./memory-bands.js";
import { amount, instant } from "./units.js";

/** @typedef {import("./timeline.js").Timeline} Timeline */
/** @typedef {import("./theme.js").Surface} Surface */

/** Above the bands, for the labels of the marks. */
const MARK_HEIGHT = 18;
/** A pointer this near to a mark is on it. */
const MARK_REACH_PIXELS = 5;

/** One process's memory on one GPU. Each sample holds until the next. */
export class MemorySeries {
  /** @param {any} packed As html/memory.rs writes it. */
  constructor(packed) {
    Object.assign(this, packed);
    const sums = (bands) => this.times.map((_, at) => bands.reduce((sum, { bytes }) => sum + bytes[at], 0));
    this.totals = sums(this.bands);
    this.allocated = sums(this.bands.filter(({ key }) => key !== "cached"));
    this.highest = this.totals.reduce((a, b) => Math.max(a, b), 1);
  }

  /** @type {(ns: number) => number} The sample that holds at that time, or -1 before the first. */
  at(ns) {
    let [low, high] = [0, this.times.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.times[middle] <= ns) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  /** @type {(from: number, to: number) => number} A pixel shows its fullest sample, so that no peak is lost. */
  fullest(from, to) {
    let best = this.at(from);
    for (let at = best + 1; this.times[at] <= to; at++) {
      if (best < 0 || this.allocated[at] >= this.allocated[best]) best = at;
    }
    return best;
  }
}

/** @type {(surface: Surface, timeline: Timeline, series: MemorySeries, y: number, height: number) => void} */
function paintMarks({ pen, width, color }, timeline, { peak, failures }, y, height) {
  const marks = [
    ...failures.map(({ time }) => [time, "failure", "Out of memory"]).reverse(),
    ...(peak ? [[peak.time, "text", `Peak ${amount(peak.bytes, "B")}`]] : []),
  ];
  const labelled = [];
  for (const [time, tone, label] of marks) {
    if (time < timeline.from || time > timeline.to) continue;
    const x = Math.min(Math.round(timeline.x(time)), width - 2);
    pen.fillStyle = color(tone);
    pen.fillRect(x, y + 3, tone === "failure" ? 2 : 1, height - 3);
    const length = pen.measureText(label).width;
    const isFree = ([left, line]) =>
      left >= timeline.gutter &&
      left + length <= width &&
      labelled.every(([from, to, taken]) => taken !== line || left > to + 8 || left + length < from - 8);
    // The peak is often just beside a failure, so its label may move down a line.
    const lines = tone === "failure" ? [0] : [0, 1];
    const [left, line] =
      lines.flatMap((line) => [x + 6, x - 5 - length].map((left) => [left, line])).find(isFree) ?? [];
    if (left == null) continue;
    labelled.push([left, left + length, line]);
    pen.fillText(label, left, y + (line + 0.5) * MARK_HEIGHT + 1);
  }
}

/** @type {(surface: Surface, timeline: Timeline, row: import("./timeline-paint.js").Row, y: number) => void} */
export function paintMemory(surface, timeline, { memory, height }, y) {
  const { pen, width, color } = surface;
  const scale = (height - MARK_HEIGHT) / memory.highest;
  const paintSample = (at, left, right) => {
    let below = 0;
    for (const { key, bytes } of memory.bands) {
      const [bottom, top] = [below, below + bytes[at]].map((level) => y + height - Math.round(level * scale));
      pen.fillStyle = color(bandColor(key));
      pen.fillRect(left, top, right - left, bottom - top);
      below += bytes[at];
    }
  };
  let [shown, since] = [-1, timeline.gutter];
  for (let x = timeline.gutter; x <= width; x++) {
    const at = x < width ? memory.fullest(timeline.ns(x), timeline.ns(x + 1)) : -1;
    if (at === shown) continue;
    if (shown >= 0) paintSample(shown, since, x);
    [shown, since] = [at, x];
  }
  pen.fillStyle = color("line");
  pen.fillRect(0, y, width, 1);
  pen.fillStyle = color("muted");
  pen.fillText(`GPU ${memory.device} · memory`, 10, y + height / 2 + 1);
  pen.textAlign = "right";
  pen.fillText(amount(memory.highest, "B"), timeline.gutter - 6, y + MARK_HEIGHT + 4);
  pen.fillText("0", timeline.gutter - 6, y + height - 7);
  pen.textAlign = "left";
  paintMarks(surface, timeline, memory, y, height);
}

/** @type {(timeline: Timeline, series: MemorySeries, x: number) => import("./dom.js").Child[] | null} */
export function memoryTip(timeline, series, x) {
  const isNear = ({ time }) => Math.abs(timeline.x(time) - x) <= MARK_REACH_PIXELS;
  const failure = series.failures.findLast(isNear);
  const isAtPeak = !failure && series.peak && isNear(series.peak);
  const mark = failure ?? (isAtPeak ? series.peak : null);
  const at = mark ? series.fullest(mark.time - 1, mark.time) : series.fullest(timeline.ns(x), timeline.ns(x + 1));
  if (at < 0 && !failure) return null;
  const band = ({ key, bytes }) =>
    bytes[at] > 0 &&
    h("span", {}, swatch(bandColor(key)), `${bandName(key, series.hasTensors)} ${amount(bytes[at], "B")}`);
  const requester = failure && [failure.layer, failure.line].filter(Boolean).join(", ");
  return [
    at >= 0 ? `${amount(series.totals[at], "B")} at ${instant(mark?.time ?? timeline.ns(x))}` : instant(failure.time),
    isAtPeak && `The peak${series.hasTensors ? " of tensors" : ""}: ${amount(series.peak.bytes, "B")}`,
    failure && `Out of memory: a request for ${amount(failure.bytes, "B")} failed in ${requester}`,
    failure?.fatal && "This error ended the process",
    ...series.bands.map(band).reverse(),
  ];
}

/** @type {(all: MemorySeries[]) => HTMLElement} */
export function memoryLegend(all) {
  const hasTensors = all.some((series) => series.hasTensors);
  const keys = new Set(all.flatMap(({ bands }) => bands.map(({ key }) => key)));
  const entries = [...keys].map((key) => [bandColor(key), bandName(key, hasTensors)]);
  if (all.some(({ failures }) => failures.length > 0)) entries.push(["failure", "Out of memory"]);
  const element = legend(entries);
  element.prepend(h("span", {}, "Memory:"));
  return element;
}
