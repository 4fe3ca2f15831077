// Paints the timeline. The cost depends on the pixels, not on the events: those within one pixel are painted as one.

import { paintMemory } from "./timeline-memory.js";
import { clamp, instant, roundUp, time } from "./units.js";

/** @typedef {import("./timeline.js").Timeline} Timeline */
/** @typedef {import("./theme.js").Surface} Surface */
/** @typedef {{lane?: import("./events.js").Lane, title?: string, memory?: import("./timeline-memory.js").MemorySeries, top: number, height: number}} Row */

export const AXIS_HEIGHT = 26;
const RANGE_COLORS = 4;

/** @type {(description: any) => string} */
function colorOf({ kind, name, backward }) {
  if (kind === "kernel") return backward ? "backward" : "forward";
  return kind === "range" ? `range-${name % RANGE_COLORS}` : kind;
}

/** @type {(pen: CanvasRenderingContext2D, text: string, room: number) => string} */
function fitted(pen, text, room) {
  const start = text.slice(0, room / 3);
  const needed = pen.measureText(start).width;
  return needed <= room && start === text ? text : `${start.slice(0, Math.min(1, room / needed) * start.length - 2)}…`;
}

/** @type {(surface: Surface, timeline: Timeline, row: Row, y: number) => void} */
function paintSpans({ pen, width, color }, timeline, { lane, height }, y) {
  const { events, gutter, to } = timeline;
  for (let at = events.firstUntil(lane, timeline.from); at < lane.stop && events.start[at] <= to; ) {
    const left = Math.max(gutter, timeline.x(events.start[at]));
    const length = Math.min(width, timeline.x(events.end[at])) - left;
    const description = events.description(at);
    pen.fillStyle = color(colorOf(description));
    if (length < 1) {
      const pixel = Math.floor(left);
      const [from, until] = [timeline.ns(pixel), timeline.ns(pixel + 1)];
      pen.globalAlpha = 0.4 + (0.6 * (events.busyBefore(lane, until) - events.busyBefore(lane, from))) / (until - from);
      pen.fillRect(pixel, y + 2, 1, height - 3);
      at = Math.max(at + 1, events.firstUntil(lane, until));
      continue;
    }
    pen.globalAlpha = description.estimated ? 0.55 : 1;
    pen.fillRect(left, y + 2, length > 3 ? length - 0.75 : length, height - 3);
    if (length > 32) {
      pen.globalAlpha = 1;
      pen.fillStyle = color(description.kind === "host" ? "text" : "ink");
      pen.fillText(
        fitted(pen, (description.estimated ? "~ " : "") + events.name(at), length - 9),
        left + 4,
        y + height / 2 + 1,
      );
    }
    at++;
  }
  pen.globalAlpha = 1;
}

/** @type {(surface: Surface, timeline: Timeline, row: Row, y: number) => void} Each pixel has its mean. */
function paintLevel({ pen, width, color }, timeline, { lane, height }, y) {
  pen.fillStyle = color("level");
  let before = timeline.events.busyBefore(lane, timeline.from);
  for (let x = timeline.gutter; x < width; x++) {
    const after = timeline.events.busyBefore(lane, timeline.ns(x + 1));
    const level = clamp((after - before) / timeline.nsPerPixel, 0, 1) * (height - 4);
    pen.fillRect(x, y + height - level, 1, level);
    before = after;
  }
}

/** @type {(surface: Surface, timeline: Timeline, each: (x: number, label: string) => void) => void} */
function eachTick({ width }, timeline, each) {
  const tick = roundUp(Math.max(1, timeline.nsPerPixel * 100));
  const decimals = clamp(9 - Math.floor(Math.log10(tick)), 0, 9);
  for (let ns = Math.ceil(timeline.from / tick) * tick; timeline.x(ns) < width; ns += tick) {
    each(Math.round(timeline.x(ns)), instant(ns, decimals));
  }
}

/** @type {(surface: Surface, timeline: Timeline) => void} Outlines the chosen event, and joins a launch to its work. */
function paintChoice({ pen, width, color }, timeline) {
  const { events, chosen, related } = timeline;
  const outline = (event) => {
    const row = timeline.rowOf(event);
    const [left, right] = [events.start[event], events.end[event]].map((ns) =>
      clamp(timeline.x(ns), -1e4, width + 1e4),
    );
    const y = row.top - timeline.scrolled;
    pen.strokeRect(left - 0.5, y + 1.5, Math.max(2, right - left), row.height - 2);
    return [left, y + row.height / 2];
  };
  pen.save();
  pen.beginPath();
  pen.rect(timeline.gutter, 0, width, 1e5);
  pen.clip();
  pen.strokeStyle = color("text");
  pen.lineWidth = 2;
  const [x, y] = outline(chosen);
  pen.lineWidth = 1;
  for (const [otherX, otherY] of related.slice(0, 200).map(outline)) {
    pen.beginPath();
    pen.moveTo(x, y);
    pen.bezierCurveTo(x, (y + otherY) / 2, otherX, (y + otherY) / 2, otherX, otherY);
    pen.stroke();
  }
  pen.restore();
}

/** @type {(surface: Surface, timeline: Timeline) => void} */
export function paintTimeline(surface, timeline) {
  const { pen, width, height, color } = surface;
  pen.fillStyle = color("wash");
  eachTick(surface, timeline, (x) => pen.fillRect(x, 0, 1, height));
  for (const row of timeline.rows) {
    const y = row.top - timeline.scrolled;
    if (y + row.height < AXIS_HEIGHT || y > height) continue;
    if (row.memory) paintMemory(surface, timeline, row, y);
    else if (!row.lane?.depth && row.lane?.track.kind !== "host") {
      pen.fillStyle = color(row.lane ? "line" : "wash");
      pen.fillRect(0, y, width, row.lane ? 1 : row.height);
      pen.fillStyle = color(row.lane ? "muted" : "text");
      pen.fillText(row.title ?? fitted(pen, row.lane.track.name, timeline.gutter - 16), 10, y + row.height / 2 + 1);
    }
    if (row.lane) (row.lane.track.kind === "level" ? paintLevel : paintSpans)(surface, timeline, row, y);
  }
  if (timeline.chosen != null) paintChoice(surface, timeline);
  pen.fillStyle = color("card");
  pen.fillRect(0, 0, width, AXIS_HEIGHT);
  pen.fillStyle = color("muted");
  eachTick(surface, timeline, (x, label) => {
    pen.fillRect(x, AXIS_HEIGHT - 16, 1, 16);
    pen.fillText(label, x + 5, AXIS_HEIGHT / 2 + 2);
  });
  pen.fillStyle = color("text");
  pen.fillText(`${time(timeline.to - timeline.from)} wide`, 10, AXIS_HEIGHT / 2 + 2);
}
