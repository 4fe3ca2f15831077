// Builds the page. The timeline comes last, since its data is by far the largest.

import { readReport } from "./data.js";
import { byId, hideTip } from "./dom.js";
import { Events } from "./events.js";
import { showFlame } from "./flame.js";
import { showMemoryFlame } from "./memory-flame.js";
import { showOverview } from "./overview.js";
import { showRoofline } from "./roofline.js";
import { showStalls } from "./stalls.js";
import { showSteps } from "./steps.js";
import { showHost, showRanks, showTables } from "./tabs.js";
import { setUpTheme } from "./theme.js";
import { showTimeline } from "./timeline-input.js";

async function buildPage() {
  setUpTheme();
  addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
  const report = await readReport();
  let timeline = null;
  showOverview(report);
  showHost(report);
  showRanks(report);
  showSteps(report, (start, end) => {
    byId("timeline").scrollIntoView();
    if (!timeline || start >= timeline.last) return;
    timeline.frame(start, end, 0.04);
    timeline.canvas.focus();
  });
  showFlame(report);
  showMemoryFlame(report);
  const reveal = showTables(report);
  showStalls(report);
  showRoofline(report, reveal);
  byId("status").hidden = true;
  timeline = showTimeline(report, await Events.read(), reveal);
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  document.body.dataset.readyMs = String(Math.round(performance.now()));
}

buildPage().catch((error) => {
  const status = byId("status");
  status.hidden = false;
  status.textContent = `The report cannot be shown: ${error.message}. Try a browser from 2023 or later, or export it again.`;
  throw error;
});
