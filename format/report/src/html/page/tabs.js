// Every view, each under a tab, and the ranks and the host in sections of their own.

import { viewOf } from "./data.js";
import { button, byId, capital, fill, h, heading, roving } from "./dom.js";
import { DataTable } from "./table.js";

/** @type {(report: import("./data.js").Report) => import("./timeline-details.js").Reveal} */
export function showTables({ views }) {
  const tables = new Map();
  const panel = h("div", { role: "tabpanel" });
  const open = (name) => {
    const at = views.findIndex((view) => view.name === name);
    if (!tables.has(name)) tables.set(name, new DataTable(views[at]));
    for (const tab of tabs) tab.ariaSelected = String(tab === tabs[at]);
    fill(panel, tables.get(name).element).ariaLabel = name;
    return tables.get(name);
  };
  const tabs = views.map(({ name, length }) => {
    const label = ["api", "dla"].includes(name) ? name.toUpperCase() : capital(name);
    return button(label, () => open(name), { role: "tab", class: length === 0 && "empty" });
  });
  roving(tabs);
  const about = "Click a heading to sort, or a row to see all its values. The tables include warm-up steps.";
  fill(
    byId("tables"),
    heading("Tables", about),
    h("div.tabs", { role: "tablist", "aria-label": "Views" }, tabs),
    panel,
  );
  open(views[0].name);
  return (name, wanted) => {
    const table = open(name);
    byId("tables").scrollIntoView();
    table.reveal(wanted);
  };
}

/** @param {import("./data.js").Report} report */
export function showHost({ host }) {
  if (!host?.length) return;
  const table = new DataTable(host).element.querySelector(".scroll");
  const title = heading("Where the GPU waits for the host", `${host.about}. The Host tab has every row.`);
  fill(byId("host"), title, table).hidden = false;
}

/** @param {import("./data.js").Report} report */
export function showRanks(report) {
  const view = viewOf(report, "ranks");
  if (!view || report.overview.ranks < 2) return;
  fill(byId("ranks"), heading("Ranks", null), new DataTable(view).element).hidden = false;
  document.querySelector('nav [href="#ranks"]').hidden = false;
}
