// The roofline: each op's arithmetic rate against its FLOPs for a byte, under the GPU's peaks.

import { viewOf } from "./data.js";
import { byId, fill, h, heading, legend, noteBox, roving, svg, tipped } from "./dom.js";
import { amount, percent, time } from "./units.js";

const PLOT = { height: 400, left: 84, right: 16, top: 18, bottom: 42 };
const MAX_POINTS = 300;
/** Of the highest rate. An op on a single number would stretch the axes by many powers of ten. */
const MIN_RATE_SHARE = 1e-5;

/** @type {(values: number[], from: number, to: number) => {at: (value: number) => number, ticks: number[], low: number, high: number}} */
function logScale(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values)) - 0.05);
  const high = Math.log10(Math.max(...values)) + 0.35;
  return {
    at: (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from),
    ticks: Array.from({ length: Math.floor(high) - low + 1 }, (_, at) => 10 ** (low + at)),
    low: 10 ** low,
    high: 10 ** high,
  };
}

/** @type {(op: import("./table.js").TableRow) => number} */
const intensityOf = (op) => op.flops_per_s.value / op.bytes_per_s.value;

/** @type {(op: import("./table.js").TableRow) => string[]} */
function describeOp(op) {
  const mark = op.error_percent ? "~" : "";
  return [
    op.op.value,
    [op.shapes?.shown, op.dtype?.shown].filter(Boolean).join(" "),
    `${mark}${amount(op.flops_per_s.value, "FLOP/s")}, ${mark}${amount(op.bytes_per_s.value, "B/s")}`,
    `${time(op.gpu_ns.value, Boolean(mark))} in total${op.peak_percent ? `, at ${mark}${percent(op.peak_percent.value)} of the peak` : ""}`,
  ];
}

/** @type {(ops: import("./table.js").TableRow[], roofs: any, width: number, reveal: import("./timeline-details.js").Reveal) => SVGElement} */
function rooflinePlot(ops, { bytesPerS, arithmetic }, width, reveal) {
  const peaks = arithmetic.map((roof) => roof.flopsPerS);
  const [right, bottom] = [width - PLOT.right, PLOT.height - PLOT.bottom];
  const x = logScale(
    [...ops.map(intensityOf), ...(bytesPerS ? peaks.map((peak) => (2 * peak) / bytesPerS) : [])],
    PLOT.left,
    right,
  );
  const y = logScale([...ops.map((op) => op.flops_per_s.value), ...peaks], bottom, PLOT.top);
  const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
  const text = (left, top, anchor, words) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  const grid = [
    ...x.ticks.flatMap((tick) => [
      line("grid", x.at(tick), PLOT.top, x.at(tick), bottom),
      text(x.at(tick), bottom + 16, "middle", String(+tick.toPrecision(1))),
    ]),
    ...y.ticks.flatMap((tick) => [
      line("grid", PLOT.left, y.at(tick), right, y.at(tick)),
      text(PLOT.left - 8, y.at(tick) + 4, "end", amount(tick, "FLOP/s").replace(/\.0+/, "")),
    ]),
    text((PLOT.left + right) / 2, PLOT.height - 6, "middle", "FLOPs per byte read or written"),
  ];
  const ceilings = arithmetic.flatMap(({ name, flopsPerS }) => [
    line("roof", x.at(bytesPerS ? flopsPerS / bytesPerS : x.low), y.at(flopsPerS), right, y.at(flopsPerS)),
    text(right, y.at(flopsPerS) - 5, "end", `${name}, ${amount(flopsPerS, "FLOP/s")}`),
  ]);
  if (bytesPerS) {
    const from = Math.max(x.low, y.low / bytesPerS);
    const to = Math.min(x.high, (peaks.length > 0 ? Math.max(...peaks) : y.high) / bytesPerS);
    const [x1, y1, x2, y2] = [x.at(from), y.at(from * bytesPerS), x.at(to), y.at(to * bytesPerS)];
    const label = text(0, -7, "middle", `memory, ${amount(bytesPerS, "B/s")}`);
    label.setAttribute(
      "transform",
      `translate(${(x1 + x2) / 2} ${(y1 + y2) / 2}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`,
    );
    ceilings.push(line("roof", x1, y1, x2, y2), label);
  }
  const points = ops.map((op) => {
    const onclick = () => reveal("ops", { op: op.op.value, shapes: op.shapes?.value, gpu_ns: op.gpu_ns.value });
    return svg("circle", {
      class: op.backward.value === "yes" ? "backward" : "forward",
      cx: x.at(intensityOf(op)),
      cy: y.at(op.flops_per_s.value),
      r: 3 + 11 * Math.sqrt(op.gpu_ns.value / ops[0].gpu_ns.value),
      role: "button",
      "aria-label": describeOp(op).join(". "),
      onclick,
      onkeydown: (event) => event.key === "Enter" && onclick(),
      ...tipped(() => describeOp(op)),
    });
  });
  roving(points);
  return svg(
    "svg",
    { width, height: PLOT.height, role: "group", "aria-label": "Ops on the roofline" },
    grid,
    ceilings,
    points,
  );
}

/** @type {(report: import("./data.js").Report, reveal: import("./timeline-details.js").Reveal) => void} */
export function showRoofline(report, reveal) {
  const view = viewOf(report, "ops");
  const all = view.rows().filter((op) => op.flops_per_s?.value > 0 && op.bytes_per_s?.value > 0);
  const fastest = Math.max(...all.map((op) => op.flops_per_s.value));
  const ops = all.filter((op) => op.flops_per_s.value >= MIN_RATE_SHARE * fastest).slice(0, MAX_POINTS);
  const about = "Each op compared with the GPU's peak compute and bandwidth";
  if (ops.length === 0) {
    const notes = view.notes.length > 0 ? view.notes : [{ text: "no op has both a FLOP count and a byte count" }];
    fill(byId("roofline"), heading("Roofline", about), notes.map(noteBox));
    return;
  }
  const remarks = [
    `${about}. A larger point took more time.`,
    all.length > ops.length && `The table has ${all.length - ops.length} more that are off the scale or too short.`,
    "Bytes are computed from shapes, so an op that hits the cache can lie above the bandwidth line.",
  ];
  const plot = h("div.plot");
  const lacksRoofs = !report.roofs.bytesPerS || report.roofs.arithmetic.length === 0;
  fill(
    byId("roofline"),
    heading(
      "Roofline",
      remarks.filter(Boolean).join(" "),
      legend([
        ["forward", "Forward"],
        ["backward", "Backward"],
      ]),
    ),
    lacksRoofs &&
      noteBox({ text: "some peaks are not known for this GPU, or the GPUs differ, so those are not drawn" }),
    plot,
  );
  new ResizeObserver(() => fill(plot, rooflinePlot(ops, report.roofs, plot.clientWidth, reveal))).observe(plot);
}
