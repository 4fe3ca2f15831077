// Step time over the run: a stacked bar for each step.

import { viewOf } from "./data.js";
import { byId, fill, h, heading, hideTip, legend, noteBox, showTip } from "./dom.js";
import { stepParts } from "./overview.js";
import { painted } from "./theme.js";
import { clamp, roundUp, time } from "./units.js";

/** @typedef {[number: number, phase: string, span: number[] | null, parts: number[] | null, kind: string]} Step */
/** @typedef {{name: string, sampled: boolean, onlyLaunches: boolean, rows: Step[]}} Series */

const CHART = { left: 56, top: 10, bottom: 22, minBar: 3 };

/** @type {(step: Step) => number} */
const wallOf = (step) => step[2]?.[1] ?? 0;

/** @type {(rows: Step[], width: number) => Step[]} Where steps must share a bar, the slowest has it. */
function barsOf(rows, width) {
  const each = Math.ceil(rows.length / Math.max(1, Math.floor((width - CHART.left) / CHART.minBar)));
  const slowest = (_, at) => rows.slice(at * each, (at + 1) * each).reduce((a, b) => (wallOf(b) > wallOf(a) ? b : a));
  return Array.from({ length: Math.ceil(rows.length / each) }, slowest);
}

/** @type {(surface: import("./theme.js").Surface, bars: Step[], chosen: number) => void} */
function paintSteps({ pen, width, height, color }, bars, chosen) {
  // A warm-up step can take a thousand times the others' time, so the scale is that of the steady ones.
  const steady = bars.filter((step) => step[1] === "steady");
  const tallest = (steps) => Math.max(1, ...steps.map(wallOf));
  const most = Math.min(tallest(bars), steady.length > 0 ? 1.3 * tallest(steady) : Number.POSITIVE_INFINITY);
  const tick = roundUp(most / 4);
  const ceiling = Math.ceil(most / tick) * tick;
  const y = (ns) => height - CHART.bottom - (Math.min(ns, ceiling) / ceiling) * (height - CHART.bottom - CHART.top);
  pen.textAlign = "right";
  for (let ns = 0; ns <= ceiling; ns += tick) {
    pen.fillStyle = color("line");
    pen.fillRect(CHART.left, Math.round(y(ns)), width, 1);
    pen.fillStyle = color("muted");
    pen.fillText(ns ? time(ns) : "0", CHART.left - 8, y(ns));
  }
  const pitch = (width - CHART.left) / bars.length;
  const thickness = Math.min(pitch * 0.78, 56);
  const labelled = roundUp(Math.max(1, 56 / pitch));
  pen.textAlign = "center";
  bars.forEach((step, at) => {
    const [number, phase, span, parts] = step;
    const middle = CHART.left + (at + 0.5) * pitch;
    if (at === chosen) {
      pen.fillStyle = color("wash");
      pen.fillRect(middle - pitch / 2, 0, pitch, y(0));
    }
    // A bar that is cut keeps the proportions of its parts.
    const scale = Math.min(1, ceiling / wallOf(step));
    let below = 0;
    pen.globalAlpha = phase === "steady" ? 1 : 0.45;
    (parts ?? []).forEach((ns, part) => {
      pen.fillStyle = color(stepParts(false)[part][0]);
      pen.fillRect(middle - thickness / 2, y(below + ns * scale), thickness, y(below) - y(below + ns * scale));
      below += ns * scale;
    });
    pen.globalAlpha = 1;
    pen.fillStyle = color("text");
    if (scale < 1) pen.fillText(thickness > 40 ? `↑${time(wallOf(step))}` : "↑", middle, CHART.top + 9);
    pen.fillStyle = color("muted");
    if (!span && pitch > 8) pen.fillText("?", middle, y(0) - 9);
    if (at % labelled === 0) pen.fillText(String(number), middle, height - 9);
  });
}

/** @type {(series: Series, step: Step) => string[]} */
function describeStep({ sampled, onlyLaunches }, [number, phase, span, parts, kind]) {
  const part = ([, label], at) => parts?.[at] > 0 && `${label} ${time(parts[at], sampled)}`;
  const title = `Step ${number}: ${time(span?.[1], sampled)}`;
  return [title, `${kind}, ${phase}`, ...stepParts(onlyLaunches).map(part)].filter(Boolean);
}

/** @type {(report: import("./data.js").Report, open: (start: number, end: number) => void) => void} */
export function showSteps(report, open) {
  const { series: all, stride } = report.steps;
  if (all.length === 0) {
    fill(byId("steps"), heading("Step time", "No steps to show"), viewOf(report, "steps").notes.map(noteBox));
    return;
  }
  let series = all.find(({ name }) => name === report.overview.lead) ?? all[0];
  let [bars, chosen] = [[], -1];
  const canvas = h("canvas.chart", {
    tabindex: 0,
    role: "application",
    "aria-label": "Step times. Arrow keys select a step, and Enter opens it.",
  });
  const said = h("p.unseen", { "aria-live": "polite" });
  const repaint = painted(canvas, (surface) => {
    bars = barsOf(series.rows, surface.width);
    paintSteps(surface, bars, chosen);
  });
  const choose = (at) => {
    chosen = clamp(at, 0, bars.length - 1);
    const [box, lines] = [canvas.getBoundingClientRect(), describeStep(series, bars[chosen])];
    showTip(box.left + CHART.left + ((chosen + 0.5) * (box.width - CHART.left)) / bars.length, box.top + 30, lines);
    said.textContent = lines.join(", ");
    repaint();
  };
  const leave = () => {
    chosen = -1;
    hideTip();
    repaint();
  };
  const point = (event) =>
    choose(Math.floor(((event.offsetX - CHART.left) / (canvas.clientWidth - CHART.left)) * bars.length));
  const openChosen = () => {
    const span = bars[chosen]?.[2];
    if (span) open(span[0], span[0] + span[1]);
  };
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && leave());
  canvas.addEventListener("blur", leave);
  canvas.addEventListener("click", openChosen);
  canvas.addEventListener("keydown", (event) => {
    const next = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: bars.length }[event.key];
    if (event.key === "Enter") openChosen();
    if (next === undefined) return;
    event.preventDefault();
    choose(next);
  });
  const onchange = ({ target }) => {
    series = all[target.selectedIndex];
    leave();
  };
  const options = all.map((one) => h("option", { selected: one === series }, one.name));
  const about = [
    series.sampled && "Estimated from samples.",
    stride > 1 && `One step in ${stride} is shown; export with --steps A:B to see every step of a range.`,
    series.rows.length > 300 && "Where several steps share a bar, it shows the slowest.",
    "Pale steps are not steady. Click one to see it on the timeline.",
  ];
  const used = stepParts(series.onlyLaunches).filter((_, at) =>
    all.some(({ rows }) => rows.some((step) => step[3]?.[at] > 0)),
  );
  const picker = all.length > 1 && h("select", { "aria-label": "Process and GPU", onchange }, options);
  fill(byId("steps"), heading("Step time", about.filter(Boolean).join(" "), legend(used), picker), canvas, said);
}
