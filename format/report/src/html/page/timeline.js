// The timeline's state: the window of time, the rows, and the chosen event.

import { fill, h } from "./dom.js";
import { painted } from "./theme.js";
import { eventDetails } from "./timeline-details.js";
import { MemorySeries } from "./timeline-memory.js";
import { AXIS_HEIGHT, paintTimeline } from "./timeline-paint.js";
import { clamp } from "./units.js";

const ROW_HEIGHTS = { title: 24, memory: 120, level: 40, work: 28, host: 28, other: 22 };
const MAX_TIMELINE_HEIGHT = 520;
const MIN_WINDOW_NS = 100;
/** A pointer this near to an event is on it, so that one of a single pixel can be hit. */
const REACH_PIXELS = 4;

export class Timeline {
  /** @type {number | null} */
  chosen = null;
  /** @type {number[]} The chosen event's launch, or its GPU work. */
  related = [];
  /** @type {import("./timeline-paint.js").Row[]} */
  rows = [];

  /** @param {import("./events.js").Events} events @param {import("./timeline-details.js").Reveal} reveal */
  constructor(events, reveal) {
    this.events = events;
    this.reveal = reveal;
    this.first = events.about.start;
    this.last = Math.max(events.about.until ?? events.about.end, this.first + MIN_WINDOW_NS);
    this.memory = events.about.memory.map((packed) => new MemorySeries(packed));
    const hasGroups = new Set([...events.about.tracks, ...this.memory].map(({ group }) => group)).size > 1;
    let top = AXIS_HEIGHT;
    const add = (row) => {
      this.rows.push({ ...row, top });
      // What the host was doing shares a row with the stream that follows it, and fills its blanks.
      if (row.lane?.track.kind !== "host") top += row.height;
    };
    const unplaced = new Set(this.memory);
    // A process's memory comes before its other rows.
    const startGroup = (group) => {
      if (hasGroups) add({ title: group, height: ROW_HEIGHTS.title });
      for (const memory of unplaced) {
        if (memory.group === group && unplaced.delete(memory)) add({ memory, height: ROW_HEIGHTS.memory });
      }
    };
    events.lanes.forEach((lane, at) => {
      const { group, kind } = lane.track;
      if (group !== events.lanes[at - 1]?.track.group) startGroup(group);
      add({ lane, height: (lane.depth === 0 && ROW_HEIGHTS[kind]) || ROW_HEIGHTS.other });
    });
    for (const { group } of unplaced) startGroup(group);
    // The canvas stays in place while the spacer scrolls, so that it is small however many rows there are.
    const height = Math.min(top + 2, MAX_TIMELINE_HEIGHT + (this.memory.length > 0 ? ROW_HEIGHTS.memory : 0));
    const label = "Timeline. Arrow keys select an event, plus and minus zoom, and L jumps to the launch.";
    this.canvas = h("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": label,
      style: { height: `${height}px` },
    });
    this.repaint = painted(this.canvas, (surface) => paintTimeline(surface, this));
    const spacer = h("div", { style: { height: `${top + 2 - height}px` } });
    this.scroller = h("div.tracks", { style: { height: `${height}px` }, onscroll: this.repaint }, this.canvas, spacer);
    this.details = h("div.details", { "aria-live": "polite" });
    this.show(this.first, this.last);
    this.choose(null);
  }

  get gutter() {
    return this.canvas.clientWidth < 600 ? 96 : 160;
  }

  get nsPerPixel() {
    return (this.to - this.from) / Math.max(1, this.canvas.clientWidth - this.gutter);
  }

  get scrolled() {
    return this.scroller.scrollTop;
  }

  /** @type {(ns: number) => number} */
  x(ns) {
    return this.gutter + (ns - this.from) / this.nsPerPixel;
  }

  /** @type {(x: number) => number} */
  ns(x) {
    return this.from + (x - this.gutter) * this.nsPerPixel;
  }

  /** @type {(event: number) => import("./timeline-paint.js").Row} */
  rowOf(event) {
    return this.rows.find(({ lane }) => lane && event < lane.stop);
  }

  /** @type {(x: number, y: number) => number | null} */
  eventAt(x, y) {
    if (x < this.gutter || y < AXIS_HEIGHT) return null;
    const { events, scrolled } = this;
    const rows = this.rows.filter(
      ({ lane, top, height }) => lane && y + scrolled >= top && y + scrolled < top + height,
    );
    // Where a row has two lanes, the GPU's work comes before the host's.
    const nearest = rows.reverse().map(({ lane }) => events.nearest(lane, this.ns(x)));
    const isInReach = (event) =>
      x > this.x(events.start[event]) - REACH_PIXELS && x < this.x(events.end[event]) + REACH_PIXELS;
    return nearest.find(isInReach) ?? null;
  }

  /** @type {(x: number, y: number) => MemorySeries | undefined} */
  memoryAt(x, y) {
    if (x < this.gutter || y < AXIS_HEIGHT) return undefined;
    return this.rows.findLast(({ top }) => top <= y + this.scrolled)?.memory;
  }

  /** @type {(from: number, to: number) => void} */
  show(from, to) {
    const width = clamp(to - from, MIN_WINDOW_NS, this.last - this.first);
    this.from = clamp((from + to - width) / 2, this.first, this.last - width);
    this.to = this.from + width;
    Object.assign(this.canvas.dataset, { from: this.from, to: this.to });
    this.repaint();
  }

  /** @type {(from: number, to: number, margin: number) => void} */
  frame(from, to, margin) {
    this.show(from - margin * (to - from), to + margin * (to - from));
  }

  /** @type {(factor: number, around?: number) => void} By default around the chosen event, if it is in view. */
  zoom(factor, around) {
    const chosen = (this.events.start[this.chosen] + this.events.end[this.chosen]) / 2;
    const fixed = around ?? (chosen > this.from && chosen < this.to ? chosen : (this.from + this.to) / 2);
    const scale = Math.max(factor, MIN_WINDOW_NS / (this.to - this.from));
    this.show(fixed - (fixed - this.from) * scale, fixed + (this.to - fixed) * scale);
  }

  /** @type {(ns: number) => void} */
  pan(ns) {
    this.show(this.from + ns, this.to + ns);
  }

  /** @type {(event: number | null) => void} Also brings it into view. */
  choose(event) {
    this.chosen = event;
    this.related = event == null ? [] : this.events.related(event);
    const hint = h(
      "p.muted",
      {},
      "Click a kernel to see its launch, its layer and its line, or a gap to see what the host was doing.",
    );
    fill(this.details, event == null ? hint : eventDetails(this, this.reveal));
    this.repaint();
    if (event == null) return;
    const [start, end, row] = [this.events.start[event], this.events.end[event], this.rowOf(event)];
    if (end < this.from || start > this.to) this.pan(start - (this.from + this.to) / 2);
    this.scroller.scrollTop = clamp(
      this.scrolled,
      row.top + row.height - this.canvas.clientHeight,
      row.top - AXIS_HEIGHT,
    );
  }

  /** Goes from GPU work to its launch, or back, with both in view. */
  follow() {
    if (this.related.length === 0) return;
    const both = [this.chosen, this.related[0]];
    const from = Math.min(...both.map((event) => this.events.start[event]));
    const to = Math.max(...both.map((event) => this.events.end[event]));
    if (from < this.from || to > this.to) this.frame(from, to, 0.15);
    this.choose(both[1]);
    this.canvas.focus();
  }

  /** Zooms to the chosen event. */
  fit() {
    if (this.chosen != null) this.frame(this.events.start[this.chosen], this.events.end[this.chosen], 1);
  }

  /** @type {(along: number, across: number) => void} Chooses a neighbour in the lane, or in the next lane. */
  move(along, across) {
    const { lanes, start, end } = this.events;
    if (lanes.length === 0) return;
    if (this.chosen == null) {
      const lane = lanes.find(({ track }) => track.kind === "work") ?? lanes[0];
      this.choose(this.events.nearest(lane, this.from));
      return;
    }
    const lane = lanes[clamp(lanes.indexOf(this.events.laneOf(this.chosen)) + across, 0, lanes.length - 1)];
    const middle = clamp((start[this.chosen] + end[this.chosen]) / 2, this.from, this.to);
    this.choose(across ? this.events.nearest(lane, middle) : clamp(this.chosen + along, lane.first, lane.stop - 1));
  }
}
