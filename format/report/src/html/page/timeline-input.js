// The timeline's section: its controls, and what the pointer and the keys do.

import { viewOf } from "./data.js";
import { button, byId, fill, h, heading, hideTip, legend, noteBox, showTip } from "./dom.js";
import { Timeline } from "./timeline.js";
import { eventTip } from "./timeline-details.js";
import { memoryLegend, memoryTip } from "./timeline-memory.js";
import { counted, instant, time } from "./units.js";

/** A press that moves less than this is a click. */
const DRAG_PIXELS = 4;

/** @param {Timeline} timeline */
function listenToPointer(timeline) {
  const { canvas } = timeline;
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    press = { x: event.clientX, isDrag: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (press && (press.isDrag || Math.abs(event.clientX - press.x) > DRAG_PIXELS)) {
      timeline.pan((press.x - event.clientX) * timeline.nsPerPixel);
      press = { x: event.clientX, isDrag: true };
    }
    const under = press?.isDrag ? null : timeline.eventAt(event.offsetX, event.offsetY);
    canvas.style.cursor = under == null ? "grab" : "pointer";
    const memory = !press?.isDrag && timeline.memoryAt(event.offsetX, event.offsetY);
    const tip = under == null ? memory && memoryTip(timeline, memory, event.offsetX) : eventTip(timeline.events, under);
    if (tip) showTip(event.clientX, event.clientY, tip);
    else hideTip();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.isDrag) timeline.choose(timeline.eventAt(event.offsetX, event.offsetY));
    press = null;
  });
  canvas.addEventListener("pointercancel", () => {
    press = null;
  });
  canvas.addEventListener("pointerleave", hideTip);
  canvas.addEventListener("dblclick", () => timeline.fit());
  const onwheel = (event) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.ctrlKey || event.metaKey) timeline.zoom(1.005 ** (event.deltaY * unit), timeline.ns(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) timeline.pan(event.deltaX * unit * timeline.nsPerPixel);
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onwheel, { passive: false });
}

/** @param {Timeline} timeline */
function listenToKeys(timeline) {
  const actions = [
    [["+", "=", "w"], () => timeline.zoom(1 / 2)],
    [["-", "s"], () => timeline.zoom(2)],
    [["a"], () => timeline.pan((timeline.from - timeline.to) / 5)],
    [["d"], () => timeline.pan((timeline.to - timeline.from) / 5)],
    [["0"], () => timeline.show(timeline.first, timeline.last)],
    [["arrowleft"], () => timeline.move(-1, 0)],
    [["arrowright"], () => timeline.move(1, 0)],
    [["arrowup"], () => timeline.move(0, -1)],
    [["arrowdown"], () => timeline.move(0, 1)],
    [["f", "enter"], () => timeline.fit()],
    [["l"], () => timeline.follow()],
    [["escape"], () => timeline.choose(null)],
  ];
  timeline.canvas.addEventListener("keydown", (event) => {
    const action = actions.find(([keys]) => keys.includes(event.key.toLowerCase()));
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action[1]();
  });
}

/** @type {(timeline: Timeline) => HTMLElement} */
function finder(timeline) {
  const { events } = timeline;
  const onkeydown = ({ key, target }) => {
    if (key !== "Enter" || !target.value) return;
    const found =
      events.search(target.value, events.start[timeline.chosen] ?? timeline.from - 1) ??
      events.search(target.value, -1);
    timeline.choose(found ?? null);
    if (found == null) fill(timeline.details, h("p.muted", {}, `Nothing on the timeline is named “${target.value}”.`));
  };
  return h("input", {
    type: "search",
    placeholder: "Find next (Enter)",
    "aria-label": "Find on the timeline",
    onkeydown,
  });
}

/** @type {(report: import("./data.js").Report, timeline: Timeline) => number[] | undefined} A steady step of median length. */
function typicalStep({ steps, overview }, timeline) {
  const rows = steps.series.find(({ name }) => name === overview.lead)?.rows ?? [];
  const spans = rows.filter(([, phase, span]) => phase === "steady" && span && span[0] + span[1] <= timeline.last);
  const [start, ns] = spans.map((step) => step[2]).sort((a, b) => a[1] - b[1])[spans.length >> 1] ?? [];
  return ns && [start, start + ns];
}

/** @type {(report: import("./data.js").Report, about: any) => HTMLElement[]} */
function timelineNotes(report, { until, end, tooDeep, omittedWaitNs }) {
  const cut = until != null && {
    text: `the timeline stops at ${instant(until, 3)} of ${instant(end, 3)}, which is all that fits in a page; the other sections cover the whole run`,
    remedy: "exporting with --steps A:B or --rank N, to see another part",
  };
  const deep = tooDeep > 0 && { text: `the timeline omits ${counted(tooDeep, "event")} nested too deeply` };
  const waits = omittedWaitNs != null && {
    text: `what the host was doing is shown only where the GPU waits for more than ${time(omittedWaitNs)}`,
    remedy: "exporting with --steps A:B, to see the shorter waits",
  };
  return [...viewOf(report, "launches").notes, cut, deep, waits].filter(Boolean).map(noteBox);
}

/** @type {(report: import("./data.js").Report, events: import("./events.js").Events, reveal: import("./timeline-details.js").Reveal) => Timeline | null} */
export function showTimeline(report, events, reveal) {
  const notes = timelineNotes(report, events.about);
  if (events.lanes.length === 0 && events.about.memory.length === 0) {
    fill(byId("timeline"), heading("Timeline", "This trace has no individually timed events"), notes);
    return null;
  }
  const timeline = new Timeline(events, reveal);
  listenToPointer(timeline);
  listenToKeys(timeline);
  const step = typicalStep(report, timeline);
  if (step) timeline.frame(...step, 0.04);
  const { descriptions } = events.about;
  const colors = [
    descriptions.some(({ kind }) => kind === "call") && ["call", "API call"],
    descriptions.some(({ kind }) => kind === "kernel") && ["forward", "Kernel"],
    descriptions.some(({ backward }) => backward) && ["backward", "Backward"],
    descriptions.some(({ kind }) => kind === "copy") && ["copy", "Copy"],
    descriptions.some(({ kind }) => kind === "host") && ["host", "GPU waits for the host"],
  ];
  const keys = [
    ["Ctrl + wheel", "or"],
    ["W S", "zoom"],
    ["A D", "or drag to pan"],
    ["← → ↑ ↓", "select"],
    ["F", "fit"],
    ["L", "launch"],
  ];
  fill(
    byId("timeline"),
    heading(
      "Timeline",
      h(
        "span",
        {},
        keys.flatMap(([key, effect]) => [h("kbd", {}, key), ` ${effect} `]),
      ),
      finder(timeline),
      h(
        "div.choice",
        {},
        button("−", () => timeline.zoom(2), { "aria-label": "Zoom out" }),
        button("+", () => timeline.zoom(1 / 2), { "aria-label": "Zoom in" }),
        step && button("One step", () => timeline.frame(...step, 0.04)),
        button("All", () => timeline.show(timeline.first, timeline.last)),
      ),
    ),
    notes,
    timeline.scroller,
    legend(colors.filter(Boolean)),
    timeline.memory.length > 0 && memoryLegend(timeline.memory),
    timeline.details,
  );
  return timeline;
}
