// Why warps wait: a bar for each kernel or layer, divided by reason.

import { viewOf } from "./data.js";
import { byId, capital, choice, fill, h, heading, noteBox, roving, swatch, tipped } from "./dom.js";
import { counted, percent } from "./units.js";

/** @typedef {{label: string, percent: number, meaning: string | null, action: string | null}} Reason */
/** @typedef {{name: string, samples: number, apportioned: boolean, reasons: Reason[]}} StallBar */

/** The largest reasons have these colours, and the rest are grey. */
const REASON_COLORS = ["forward", "backward", "level", "comm", "copy", "range-1"];

/** @type {(bars: StallBar[]) => Reason[]} By their samples. */
function largestReasons(bars) {
  const sums = new Map();
  for (const { samples, reasons } of bars) {
    for (const reason of reasons)
      sums.set(reason.label, { ...reason, sum: (sums.get(reason.label)?.sum ?? 0) + samples * reason.percent });
  }
  return [...sums.values()].sort((a, b) => b.sum - a.sum).slice(0, REASON_COLORS.length);
}

/** @type {(bar: StallBar, named: Reason[]) => HTMLElement} */
function stallBar({ name, samples, apportioned, reasons }, named) {
  const place = ({ label }) => (named.findIndex((one) => one.label === label) + named.length + 1) % (named.length + 1);
  const share = (reason) => `${reason.label} ${apportioned ? "~" : ""}${percent(reason.percent)}`;
  const piece = (reason) => {
    const color = place(reason) < named.length ? REASON_COLORS[place(reason)] : "idle";
    return h(
      "i",
      { style: { flex: `${reason.percent} 0 0`, background: `var(--${color})` } },
      reason.percent >= 14 && h("span", {}, share(reason)),
    );
  };
  const lines = [name, ...reasons.slice(0, 6).map(share), counted(samples, "sample")];
  const pieces = [...reasons].sort((a, b) => place(a) - place(b)).map(piece);
  return h(
    "li",
    { "aria-label": lines.join(", "), ...tipped(() => lines) },
    h("span.name", {}, name),
    h("div.stack", {}, pieces),
  );
}

/** @param {import("./data.js").Report} report */
export function showStalls(report) {
  const { kernels, layers } = report.stalls;
  const named = largestReasons(kernels);
  const list = h("ol.stalls");
  const draw = (subject) => {
    const bars = (subject === "Layers" ? layers : kernels).map((bar) => stallBar(bar, named));
    roving(bars);
    fill(list, bars);
  };
  const explain = ({ label, meaning, action }, at) =>
    h(
      "div",
      {},
      h("dt", {}, swatch(REASON_COLORS[at]), capital(label)),
      h("dd", {}, meaning && `${capital(meaning)}. `, action && `${action}.`),
    );
  const about = `What warps wait for${kernels.length > 0 ? ", in the kernels or layers with the most samples" : ""}`;
  fill(
    byId("stalls"),
    heading("Stalls", about, layers.length > 0 && choice("Stalls of", ["Layers", "Kernels"], draw)),
    viewOf(report, "stalls").notes.map(noteBox),
    kernels.length > 0 && [list, h("dl.reasons", {}, named.map(explain))],
  );
  draw(layers.length > 0 ? "Layers" : "Kernels");
}
