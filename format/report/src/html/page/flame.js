// Draws a flame graph, and shows the one of GPU time by layers and lines.

import { viewOf } from "./data.js";
import { byId, choice, fill, h, heading, legend, noteBox, roving, tipped } from "./dom.js";
import { ancestry, flameTree, layerPath } from "./flame-tree.js";
import { counted, percent, time } from "./units.js";

/** @typedef {import("./flame-tree.js").Frame} Frame */
/**
 * @typedef {object} Measure What a flame graph says about the size of a frame.
 * @property {string} empty
 * @property {(frame: Frame) => string} amount
 * @property {(frame: Frame) => object} style
 * @property {(frame: Frame) => string[]} describe
 */

const FRAME_HEIGHT = 25;
/** Of the width. A narrower frame appears when its parent is zoomed into. */
const MIN_FRAME_SHARE = 0.002;

/** @type {(zoomed: Frame) => {frame: Frame, depth: number, left: number, share: number}[]} Row by row. */
function placeFrames(zoomed) {
  const placed = ancestry(zoomed).map((frame, depth) => ({ frame, depth, left: 0, share: 1 }));
  for (let at = placed.length - 1; at < placed.length; at++) {
    let { left } = placed[at];
    for (const frame of [...placed[at].frame.children.values()].sort((a, b) => b.size - a.size)) {
      const share = frame.size / zoomed.size;
      if (share >= MIN_FRAME_SHARE) placed.push({ frame, depth: placed[at].depth + 1, left, share });
      left += share;
    }
  }
  return placed;
}

/** @type {Measure} */
const TIME_MEASURE = {
  empty: "No timed GPU work to show.",
  amount: ({ size, estimated }) => time(size, estimated),
  style: ({ size, backwardNs }) => ({ "--forward-share": `${100 - (100 * backwardNs) / size}%` }),
  describe(frame) {
    const { size: ns, backwardNs, estimated, kind } = frame;
    const layers = layerPath(frame);
    return [
      kind === "layer" ? layers : frame.name,
      `${time(ns, estimated)}, ${percent((100 * ns) / ancestry(frame)[0].size)} of the total`,
      backwardNs > 0 && `Forward ${time(ns - backwardNs, estimated)}, backward ${time(backwardNs, estimated)}`,
      kind !== "layer" && layers && `In ${layers}`,
    ].filter(Boolean);
  },
};

/** @type {(graph: HTMLElement, measure: Measure, zoomed: Frame, takesFocus?: boolean) => void} */
export function drawFlame(graph, measure, zoomed, takesFocus) {
  const placed = zoomed.size > 0 ? placeFrames(zoomed) : [];
  const boxes = new Map();
  for (const { frame, depth, left, share } of placed) {
    const onkeydown = (event) => {
      const below = () => placed.find((one) => one.frame.parent === frame)?.frame;
      if (event.key === "Escape") drawFlame(graph, measure, ancestry(frame)[0], true);
      if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
      event.preventDefault();
      boxes.get(event.key === "ArrowUp" ? frame.parent : below())?.focus();
    };
    const style = {
      left: `${100 * left}%`,
      width: `${100 * share}%`,
      top: `${depth * FRAME_HEIGHT}px`,
      ...measure.style(frame),
    };
    const onclick = () => drawFlame(graph, measure, frame, true);
    const label = share > 0.015 && h("span", {}, frame.name, h("small", {}, measure.amount(frame)));
    const properties = { type: "button", "aria-label": measure.describe(frame).join(". "), style, onclick, onkeydown };
    boxes.set(
      frame,
      h(`button.frame.${frame.kind}`, { ...properties, ...tipped(() => measure.describe(frame)) }, label),
    );
  }
  roving([...boxes.values()]);
  fill(graph, [...boxes.values()], placed.length === 0 && h("p.muted", {}, measure.empty));
  graph.style.height = `${((placed.at(-1)?.depth ?? 0) + 1) * FRAME_HEIGHT}px`;
  if (takesFocus) boxes.get(zoomed).focus();
}

/** @param {import("./data.js").Report} report */
export function showFlame(report) {
  const { steps, leaves, omitted } = report.flame;
  const graph = h("div.flame");
  const chosen = { order: "Layers", pass: "Both" };
  const redraw = (change) => {
    Object.assign(chosen, change);
    drawFlame(graph, TIME_MEASURE, flameTree(report, chosen.order, chosen.pass));
  };
  const hasBackward = leaves.some((leaf) => leaf[3]);
  const whose = report.overview.processes > 1 ? ` of ${report.overview.lead}` : "";
  const about = [
    steps ? `GPU time of the mean steady step${whose}.` : "GPU time of the whole recording.",
    omitted > 0 && `It omits ${counted(omitted, "stack")} with no time or very little.`,
    "Click a frame to zoom in.",
  ];
  fill(
    byId("flame"),
    heading(
      "Flame graph",
      about.filter(Boolean).join(" "),
      hasBackward &&
        legend([
          ["forward", "Forward"],
          ["backward", "Backward"],
        ]),
      leaves.some((leaf) => leaf[1]) && choice("Group by", ["Layers", "Lines"], (order) => redraw({ order })),
      hasBackward && choice("Pass", ["Both", "Forward", "Backward"], (pass) => redraw({ pass })),
    ),
    viewOf(report, "layers").notes.map(noteBox),
    graph,
  );
  redraw({});
}
