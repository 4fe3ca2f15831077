// Sums the leaves of a flame graph into a tree.

import { shortPlace } from "./units.js";

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} kind "all", "category", "layer", "file", "line" or "kernel"
 * @property {Frame | null} parent
 * @property {Map<string, Frame>} children
 * @property {number} size Nanoseconds, or bytes in the graph of memory.
 * @property {string} [color] Only in the graph of memory.
 * @property {number} backwardNs
 * @property {boolean} estimated
 */

/** @type {(name: string, kind: string, parent: Frame | null) => Frame} */
export const newFrame = (name, kind, parent) => ({
  name,
  kind,
  parent,
  children: new Map(),
  size: 0,
  backwardNs: 0,
  estimated: false,
});

/** @type {(frame: Frame) => Frame[]} From the root down to it. */
export const ancestry = (frame) => (frame ? [...ancestry(frame.parent), frame] : []);

/** @type {(frame: Frame) => string} The full name of the layer that it is in. */
export function layerPath(frame) {
  return ancestry(frame)
    .filter((one) => one.kind === "layer")
    .map((one) => one.name)
    .join(".");
}

/** @type {(texts: string[], path: number[], line: number[] | null) => any} The entries that a leaf's stack can have. */
export function framesOf(texts, path, line) {
  const layers = path.map((id) => ["layer", texts[id]]);
  return {
    layers,
    layer: ["layer", layers.map(([, name]) => name).join(".")],
    file: line ? ["file", shortPlace(texts[line[0]], null), line[0]] : ["file", "(no line)"],
    place: line && ["line", `${shortPlace(texts[line[0]], line[1])} ${texts[line[2]]}`, String(line)],
  };
}

/** @type {(root: Frame, stack: any[]) => Frame} Adds the frames that the tree lacks, and returns the innermost. */
export function frameAt(root, stack) {
  let frame = root;
  for (const [kind, name, identity = name] of stack.filter(Boolean)) {
    const key = `${kind} ${identity}`;
    if (!frame.children.has(key)) frame.children.set(key, newFrame(name, kind, frame));
    frame = frame.children.get(key);
  }
  return frame;
}

/**
 * By layers, a stack is the layers, the line and the kernel. By lines, it is the file, the line, the layer and the kernel.
 * @type {(report: import("./data.js").Report, order: string, pass: string) => Frame}
 */
export function flameTree({ flame, texts }, order, pass) {
  const root = newFrame("All GPU time", "all", null);
  for (const [path, line, kernel, backward, total, estimated] of flame.leaves) {
    if (pass !== "Both" && backward !== (pass === "Backward")) continue;
    const { layers, layer, file, place } = framesOf(texts, path, line);
    const stack = [...(order === "Layers" ? [...layers, place] : [file, place, layer]), ["kernel", texts[kernel]]];
    const ns = total / (flame.steps ?? 1);
    for (let frame = frameAt(root, stack); frame; frame = frame.parent) {
      frame.size += ns;
      frame.backwardNs += backward ? ns : 0;
      frame.estimated ||= estimated;
    }
  }
  return root;
}
