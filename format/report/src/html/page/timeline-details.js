// Says what an event is, and leads from a kernel to its launch, its layer and its line.

import { button, h } from "./dom.js";
import { amount, counted, instant, percent, shortPlace, time } from "./units.js";

/** @typedef {(view: string, wanted: Record<string, string | number | undefined>) => void} Reveal Shows a row of a table. */

/** @type {(events: import("./events.js").Events, event: number) => string[]} */
export function eventTip(events, event) {
  const { track } = events.laneOf(event);
  const ns = events.end[event] - events.start[event];
  if (track.kind === "level") return [`${track.name}: ${percent(events.what[event] / 10)}`, `over ${time(ns)}`];
  if (track.kind === "host") return [events.name(event), `The GPU waits ${time(ns)} for the host`];
  const { estimated, layer, backward } = events.description(event);
  const where = layer && (events.about.texts[layer[1]] || events.about.texts[layer[0]]);
  return [events.name(event), time(ns, estimated), where && where + (backward ? ", backward" : "")];
}

/** @type {(timeline: import("./timeline.js").Timeline, reveal: Reveal) => HTMLElement[]} */
export function eventDetails(timeline, reveal) {
  const { events, chosen, related } = timeline;
  const { texts } = events.about;
  const { track } = events.laneOf(chosen);
  const about = track.kind === "level" ? {} : events.description(chosen);
  const [start, ns] = [events.start[chosen], events.end[chosen] - events.start[chosen]];
  const fact = (label, value) => value && h("div", {}, h("dt", {}, label), h("dd", {}, value));
  const link = (label, onclick, title) => button(label, onclick, { class: "link", title });
  const other = related.length > 0 && link(events.name(related[0]), () => timeline.follow());
  const [model, layer] = (about.layer ?? []).map((id) => texts[id]);
  const [file, line] = about.line ? [texts[about.line[0]], about.line[1] || undefined] : [];
  const lineLink =
    about.line &&
    link(`${shortPlace(file, line)} in ${texts[about.line[2]]}`, () => reveal("lines", { file, line }), file);
  const work = track.kind === "work" && [
    fact("Launch", other || "unknown"),
    fact(
      "Layer",
      link(layer || model, () => reveal("layers", { model, layer })),
    ),
    fact("Launched by", about.launchedBy && (texts[about.launchedBy[1]] || texts[about.launchedBy[0]])),
    fact("Line", lineLink || "unknown"),
    fact("Pass", about.backward && "backward"),
    fact("Delay after launch", other && time(Math.max(0, start - events.start[related[0]]), about.estimated)),
    fact("Size", about.bytes != null && amount(about.bytes, "B")),
  ];
  const kernel = about.kind === "kernel" && [
    fact("Grid", about.grid?.join(" × ") ?? "unknown"),
    fact("Block", about.block?.join(" × ") ?? "unknown"),
    fact("Registers", String(about.registers ?? "unknown")),
    fact("Shared memory", about.sharedBytes == null ? "unknown" : amount(about.sharedBytes, "B")),
    fact("Tensor cores", about.tensorCores),
  ];
  const call = track.kind === "call" && [
    fact(related.length > 1 ? `Launched ${counted(related.length, "item")}, first` : "Launched", other),
    fact("Line", lineLink),
    fact("Correlation", String(events.link[chosen])),
  ];
  const [innerFile, innerLine] = about.inner ? [texts[about.inner[0]], about.inner[1] || undefined] : [];
  const cause = texts[about.name];
  const hostRow = { model, layer, file, line, inner_file: innerFile, inner_line: innerLine, cause };
  const host = track.kind === "host" && [
    fact("Cause", cause),
    fact(
      "Layer",
      link(layer || model, () => reveal("host", hostRow)),
    ),
    fact("Line", about.line ? `${shortPlace(file, line)} in ${texts[about.line[2]]}` : "unknown"),
    fact("Inside", about.inner && `${shortPlace(innerFile, innerLine)} in ${texts[about.inner[2]]}`),
  ];
  const [title] = host ? ["The GPU waits for the host"] : eventTip(events, chosen);
  const whole = texts[about.whole];
  return [
    h("h3", {}, whole ? link(title, () => reveal("kernels", { name: whole }), whole) : title),
    h(
      "dl.facts",
      {},
      fact("Duration", time(ns, about.estimated)),
      fact("Start", (about.estimated ? "~" : "") + instant(start)),
      fact("Track", about.stream ? `GPU ${about.device} · stream ${about.stream}` : track.name),
      fact("Domain", texts[about.domain]),
      work,
      kernel,
      call,
      host,
    ),
  ];
}
