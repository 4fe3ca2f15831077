// The flame graph of what was alive at the peak of GPU memory.

import { viewOf } from "./data.js";
import { byId, choice, fill, h, heading, noteBox } from "./dom.js";
import { drawFlame } from "./flame.js";
import { ancestry, frameAt, framesOf, layerPath, newFrame } from "./flame-tree.js";
import { bandColor, bandName } from "./memory-bands.js";
import { amount, counted, percent } from "./units.js";

/** @typedef {import("./flame-tree.js").Frame} Frame */

/**
 * By layers, a stack is the category, the layers and the line. By lines, it is the category, the file, the line and the layer.
 * @type {(report: import("./data.js").Report, order: string) => Frame}
 */
function memoryTree({ memory, texts }, order) {
  const root = newFrame("At the peak", "all", null);
  for (const { band, path, line, blockBytes, bytes } of memory.leaves) {
    const { layers, layer, file, place } = framesOf(texts, path, line);
    const size = blockBytes != null && ["line", `blocks of ${amount(blockBytes, "B")}`, blockBytes];
    const inside = order === "Layers" ? [...layers, place, size] : [file, place, layer, size];
    // The bytes that no recorded block accounts for have no category, layer or line.
    const stack = band ? [["category", bandName(band, memory.hasTensors)], ...inside] : [["category", layer[1]]];
    for (let frame = frameAt(root, stack); frame; frame = frame.parent) {
      frame.size += bytes;
      frame.color = frame.parent ? bandColor(band ?? "other") : "step";
    }
  }
  return root;
}

/** @type {import("./flame.js").Measure} */
const MEMORY_MEASURE = {
  empty: "Nothing that matches the filters was alive at the peak.",
  amount: ({ size }) => amount(size, "B"),
  style: ({ color }) => ({ "--forward": `var(--${color})`, "--forward-share": "100%" }),
  describe(frame) {
    const [[root, category], layers] = [ancestry(frame), layerPath(frame)];
    return [
      frame.kind === "layer" ? layers : frame.name,
      `${amount(frame.size, "B")}, ${percent((100 * frame.size) / root.size)} of the total`,
      category !== frame && category?.name,
      frame.kind !== "layer" && layers && `In ${layers}`,
    ].filter(Boolean);
  },
};

/** @param {import("./data.js").Report} report */
export function showMemoryFlame(report) {
  if (!report.memory) return;
  const { whose, bytes, deviceBytes, hasTensors, omitted, leaves } = report.memory;
  const graph = h("div.flame");
  const redraw = (order) => drawFlame(graph, MEMORY_MEASURE, memoryTree(report, order));
  const capacity = deviceBytes ? ` of ${amount(deviceBytes, "B")}` : "";
  const about = [
    `${hasTensors ? "Tensors" : "Allocations"} peak at ${amount(bytes, "B")}${capacity} in ${whose}.`,
    omitted > 0 && `It omits the smallest ${counted(omitted, "stack")}.`,
    "Click a frame to zoom in. The timeline shows memory over time.",
  ];
  const hasLines = leaves.some(({ line }) => line);
  fill(
    byId("memory"),
    heading(
      "Memory at the peak",
      about.filter(Boolean).join(" "),
      hasLines && choice("Group memory by", ["Layers", "Lines"], redraw),
    ),
    viewOf(report, "memory")?.notes.map(noteBox),
    graph,
  ).hidden = false;
  document.querySelector('nav [href="#memory"]').hidden = false;
  redraw("Layers");
}
