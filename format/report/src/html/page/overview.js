// What was run, the health line, the step's parts, and the advice.

import { viewOf } from "./data.js";
import { byId, capital, fill, h, heading, noteBox, swatch } from "./dom.js";
import { counted, percent, shortPlace, time } from "./units.js";

/** @type {(onlyLaunches: boolean) => string[][]} A step's parts: the colour and the label of each. */
export function stepParts(onlyLaunches) {
  return [
    ["compute", "Compute"],
    ["comm", "Communication"],
    ["copy", "Copies"],
    ["idle", onlyLaunches ? "Idle or copying" : "Idle"],
  ];
}

/** @type {(about: any) => HTMLElement} */
function healthLine(about) {
  const chip = (text, mood = "plain") => h(`li.${mood}`, {}, text);
  const devices = [...new Set(about.devices)].map((name) => {
    const same = about.devices.filter((other) => other === name).length;
    return chip(same > 1 ? `${same} × ${name}` : name);
  });
  return h(
    "ul.health",
    { "aria-label": "Health of the recording" },
    devices,
    chip(counted(about.processes, "process", "processes")),
    about.ranks > 1 && chip(counted(about.ranks, "rank")),
    chip(counted(about.kernels, "kernel")),
    about.complete && about.dropped + about.untimed === 0 && about.kernels > 0 && chip("none lost", "good"),
    about.dropped > 0 && chip(`${counted(about.dropped, "event")} lost`, "warn"),
    about.untimed > 0 && chip(`${counted(about.untimed, "kernel")} without times`, "warn"),
    !about.complete && chip("incomplete", "warn"),
    about.estimated &&
      chip(about.sampled ? "~ times estimated from samples" : "~ graph kernel times mostly estimated", "warn"),
    about.filters.length > 0 && chip(`filtered by ${about.filters.join(", ")}`, "warn"),
    chip(about.source),
  );
}

/** @type {(label: string, value: string) => HTMLElement} */
const figure = (label, value) =>
  h("div", {}, h("dt", {}, label), h(value === "unknown" ? "dd.muted" : "dd", {}, value));

/** @type {(names: string[][], times: (number | null)[], whole: number, estimated: boolean) => HTMLElement[]} */
function breakdown(names, times, whole, estimated) {
  const parts = names.map(([color, label], at) => ({ color, label, ns: times[at] })).filter(({ ns }) => ns > 0);
  const piece = ({ color, ns }) => h("i", { style: { flex: `${ns / whole} 0 2px`, background: `var(--${color})` } });
  const item = ({ color, label, ns }) =>
    h("span", {}, swatch(color), label, h("b", {}, time(ns, estimated)), percent((100 * ns) / whole));
  return [h("div.stack", { "aria-hidden": "true" }, parts.map(piece)), h("div.legend", {}, parts.map(item))];
}

/** @type {(report: import("./data.js").Report) => HTMLElement | false} Shown if there is more than one kind of step. */
function kindList(report) {
  const kinds = viewOf(report, "step_kinds").rows();
  const all = kinds.reduce((sum, { total_ns }) => sum + (total_ns?.value ?? 0), 0);
  const row = ({ kind, steps, wall_ns, total_ns, file, line }) => {
    const share = (100 * (total_ns?.value ?? 0)) / Math.max(all, 1);
    const words = [kind.value, counted(steps.value, "step"), file && shortPlace(file.value, line?.value)];
    return h(
      "li",
      { style: { "--share": `${share}%` } },
      h("span.name", {}, words.filter(Boolean).join(" · ")),
      h("b", {}, time(wall_ns?.value, report.overview.sampled)),
      h("span.muted", {}, percent(total_ns && share)),
    );
  };
  return kinds.length > 1 && h("ol.largest", { "aria-label": "Kinds of step" }, kinds.map(row));
}

/** @type {(report: import("./data.js").Report) => HTMLElement} */
function stepCard(report) {
  const about = report.overview;
  const { step } = about;
  const estimated = about.sampled;
  const steady = counted(step.steady, "steady step");
  const remarks = [
    (about.processes > 1 || about.devices.length > 1) && `This is ${about.lead}, the busiest.`,
    step.error_percent != null && `Compute time may be off by ±${Math.ceil(step.error_percent)}%.`,
    about.filters.some((name) => ["--kernels", "--layer"].includes(name)) &&
      "Compute and copies include only what matches the filters.",
    about.unsteadyPercent >= 30 && `${percent(about.unsteadyPercent)} of GPU time is outside the steady steps.`,
  ].filter(Boolean);
  return h(
    "div.card",
    { id: "breakdown" },
    heading("One step", `${capital(step.kind)}: the median of ${steady}, out of ${step.steps.toLocaleString("en")}`),
    h(
      "dl.figures",
      {},
      figure("Step time", time(step.wall_ns, estimated)),
      figure("GPU busy", (estimated ? "~" : "") + percent(100 - (100 * step.idle_ns) / Math.max(step.wall_ns, 1))),
      figure("Tensor-core share", percent(step.tensor_percent)),
      step.overhead_ns != null && figure("kerntap added", time(step.overhead_ns, true)),
    ),
    breakdown(
      stepParts(step.copy_ns == null),
      [step.compute_ns, step.comm_ns, step.copy_ns, step.idle_ns],
      step.wall_ns,
      estimated,
    ),
    remarks.length > 0 && h("p.muted", {}, remarks.join(" ")),
    kindList(report),
  );
}

/** @type {(about: any) => HTMLElement} For a run that has no timed steady step. */
function wholeCard({ step, busyNs, spanNs, kernelNs, estimated, onlyLaunches }) {
  const isKnown = busyNs != null && spanNs > 0;
  const why = !step ? "No steps were found" : step.steady > 0 ? "The steps have no times" : "No step is steady";
  return h(
    "div.card",
    { id: "breakdown" },
    heading("The whole recording", `${why}, so this covers the time from the first GPU work to the last`),
    h(
      "dl.figures",
      {},
      figure("Span", time(spanNs, estimated)),
      figure("GPU busy", isKnown ? (estimated ? "~" : "") + percent((100 * busyNs) / spanNs) : "unknown"),
      figure("Kernel time", time(kernelNs, estimated)),
    ),
    isKnown &&
      breakdown([["compute", "Busy"], stepParts(onlyLaunches)[3]], [busyNs, spanNs - busyNs], spanNs, estimated),
  );
}

/** @type {(report: import("./data.js").Report) => HTMLElement} Fills the room that the advice leaves. */
function largestKernels({ flame, texts }) {
  const sums = new Map();
  for (const [, , kernel, , ns] of flame.leaves) sums.set(kernel, (sums.get(kernel) ?? 0) + ns);
  const all = [...sums.values()].reduce((sum, ns) => sum + ns, 0);
  const estimated = flame.leaves.some((leaf) => leaf[5]);
  const row = ([kernel, ns]) =>
    h(
      "li",
      { style: { "--share": `${(100 * ns) / all}%` } },
      h("span.name", { title: texts[kernel] }, texts[kernel]),
      h("b", {}, time(ns / (flame.steps ?? 1), estimated)),
      h("span.muted", {}, percent((100 * ns) / all)),
    );
  return (
    all > 0 &&
    h(
      "ol.largest",
      {},
      [...sums]
        .sort((a, b) => b[1] - a[1])
        .slice(0, 4)
        .map(row),
    )
  );
}

/** @type {(report: import("./data.js").Report) => HTMLElement} */
function adviceCard(report) {
  const { step, estimated } = report.overview;
  const rows = viewOf(report, "advice").rows();
  const item = ({ saving_ns, finding, action, file, line }) =>
    h(
      "li",
      {},
      h("b.saving", {}, saving_ns ? time(saving_ns.value, estimated) : "Memory"),
      h(
        "div",
        {},
        h("b", {}, `${capital(finding.value)}. `),
        file && h("code", { title: file.value }, shortPlace(file.value, line?.value)),
        h("p.muted", {}, `${action.value}.`),
      ),
    );
  const period = step?.steady > 0 ? "per step" : "in this run";
  const group = (confidence, title, verb) => {
    const items = rows.filter((row) => row.confidence.value === confidence);
    const about = `The time that each change ${verb} save ${period}${items.length > 1 ? "; the savings overlap" : ""}`;
    return items.length > 0 ? [heading(title, about), h("ol.advice", {}, items.map(item))] : [];
  };
  const none = "kerntap found nothing to speed up";
  const content =
    rows.length > 0
      ? [...group("high", "Do this first", "would"), ...group("low", "Worth trying", "might")]
      : [
          heading("Advice", report.flame.leaves.length > 0 ? `${none}. These kernels take the most time` : none),
          largestKernels(report),
        ];
  return h("div.card", { id: "advice" }, content);
}

/** @param {import("./data.js").Report} report */
export function showOverview(report) {
  const about = report.overview;
  const title = about.title || about.source;
  document.title = `${title} · kerntap`;
  const breakdownCard = about.step?.wall_ns == null ? wholeCard(about) : stepCard(report);
  if (viewOf(report, "advice").length > 2) breakdownCard.append(largestKernels(report) || "");
  fill(
    byId("overview"),
    h("h1", { title: about.command }, title),
    healthLine(about),
    about.ending && h("pre.ending", { "aria-label": "How the run ended", tabindex: 0 }, about.ending),
    about.notes.map(noteBox),
    h("div.pair", {}, adviceCard(report), breakdownCard),
  );
  fill(
    byId("about"),
    `kerntap ${about.version} · ~ marks an estimate, and – marks an unknown value`,
    h("p", {}, about.command),
  );
}
