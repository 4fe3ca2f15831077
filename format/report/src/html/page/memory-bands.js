// The names and the colours of the bands that GPU memory is divided into, as in memory_bands.rs.

import { capital } from "./dom.js";

/** @type {(key: string) => string} */
export const bandColor = (key) => `memory-${key.replace("_", "-")}`;

/** @type {(key: string, hasTensors: boolean) => string} Without PyTorch, the driver's allocations are all there is. */
export function bandName(key, hasTensors) {
  if (key === "other_libraries" && !hasTensors) return "Allocated memory";
  return { other: "Other tensors", cached: "Cached by PyTorch" }[key] ?? capital(key.replace("_", " "));
}
