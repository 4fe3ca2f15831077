// One view as a table that can be sorted and searched, a page at a time.

import { button, capital, fill, h, noteBox, roving } from "./dom.js";
import { counted } from "./units.js";

/** @typedef {Record<string, import("./data.js").Cell>} TableRow */

const PAGE_ROWS = 15;
const ORDER = new Intl.Collator("en", { numeric: true });

/** @type {(key: string) => string} */
const titleOf = (key) => capital(key.replace(/_ns$/, "").replaceAll("_", " "));

export class DataTable {
  /** @type {{key: string, sign: number} | null} */
  sorted = null;
  /** @type {TableRow | null} The row whose every cell is shown in full. */
  opened = null;
  page = 0;

  /** @param {import("./data.js").View} view */
  constructor(view) {
    this.view = view;
    const rows = view.rows();
    const hasTitles = view.columns.some(({ title }) => title);
    this.columns = view.columns
      .filter(({ key, title }) => (title || !hasTitles) && rows.some((row) => row[key] && row[key].shown !== "-"))
      .map(({ key, title }) => ({
        key,
        title: title || titleOf(key),
        isNumber: rows.some((row) => typeof row[key]?.value === "number"),
      }));
    const oninput = () => this.arrange();
    this.search = h("input", {
      type: "search",
      placeholder: `Search ${view.name}`,
      "aria-label": `Search ${view.name}`,
      oninput,
    });
    this.heads = this.columns.map(({ title, isNumber }, at) =>
      h(
        isNumber ? "th.number" : "th",
        { scope: "col" },
        button(title, () => this.sortBy(this.columns[at])),
      ),
    );
    this.body = h("tbody");
    this.position = h("span.muted", { role: "status" });
    this.turners = [button("Previous", () => this.turn(-1)), button("Next", () => this.turn(1))];
    const cut = view.isCut && {
      text: `this page includes only the first ${counted(view.length, "row")}`,
      remedy: `exporting with --steps A:B, or kerntap report --view ${view.name} --format csv for all rows`,
    };
    this.element = h(
      "div",
      {},
      h("div.bar", {}, h("p.muted", {}, view.about), view.length > 0 && this.search),
      [...view.notes, cut].filter(Boolean).map(noteBox),
      view.length > 0 && h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, this.heads)), this.body)),
      h("div.bar", {}, this.position, view.length > PAGE_ROWS && h("div.choice", {}, this.turners)),
    );
    this.arrange();
  }

  /** @type {(column: {key: string, isNumber: boolean}) => void} One way, then the other, then the view's own order. */
  sortBy({ key, isNumber }) {
    const first = isNumber ? -1 : 1;
    if (this.sorted?.key !== key) this.sorted = { key, sign: first };
    else this.sorted = this.sorted.sign === first ? { key, sign: -first } : null;
    this.arrange();
  }

  arrange() {
    const words = this.search.value.toLowerCase().split(" ").filter(Boolean);
    const has = (row, word) =>
      Object.values(row).some((cell) => cell && `${cell.shown} ${cell.value}`.toLowerCase().includes(word));
    this.rows = this.view.rows().filter((row) => words.every((word) => has(row, word)));
    const { key, sign } = this.sorted ?? {};
    // What is unknown comes last either way.
    const compare = (a, b) => {
      const [isNumber, isOtherNumber] = [typeof a?.value === "number", typeof b?.value === "number"];
      if (isNumber && isOtherNumber) return sign * (a.value - b.value);
      if (a && b && !isNumber && !isOtherNumber) return sign * ORDER.compare(a.shown.trim(), b.shown.trim());
      return !a - !b || isOtherNumber - isNumber;
    };
    if (key) this.rows.sort((a, b) => compare(a[key], b[key]));
    this.columns.forEach((column, at) => {
      this.heads[at].ariaSort = column.key !== key ? null : sign > 0 ? "ascending" : "descending";
    });
    this.isInOwnOrder = !key && words.length === 0;
    this.page = 0;
    this.draw();
  }

  /** @type {(pages: number) => void} */
  turn(pages) {
    if (this.rows[(this.page + pages) * PAGE_ROWS]) this.page += pages;
    this.draw();
  }

  /** @type {(row: TableRow, column: {key: string, isNumber: boolean}) => HTMLElement} */
  cell(row, { key, isNumber }) {
    const cell = row[key];
    if (!cell) return h(isNumber ? "td.number.muted" : "td.muted", { title: "not known" }, "–");
    if (key === "straggler" && cell.value === "yes") return h("td.alert", {}, cell.shown);
    // A tree's indentation means nothing in another order.
    if (!isNumber) return h("td.text", { title: cell.value }, this.isInOwnOrder ? cell.shown : cell.shown.trim());
    const mark = row.error_percent && /_ns$|_per_s$|^percent$|^peak_percent$/.test(key) ? "~" : "";
    const isShare = key.endsWith("percent") && key !== "error_percent";
    return h(
      isShare ? "td.number.share" : "td.number",
      { style: isShare ? { "--share": `${cell.value}%` } : {} },
      mark + cell.shown,
    );
  }

  /** @type {(row: TableRow) => HTMLElement} */
  whole(row) {
    const fact = ({ key, title }) => {
      const text = typeof row[key]?.value === "number" ? row[key].shown : row[key]?.value || row[key]?.shown;
      return (
        text && h(text.length > 40 ? "div.long" : "div", {}, h("dt", {}, title || titleOf(key)), h("dd", {}, text))
      );
    };
    return h("tr.whole", {}, h("td", { colspan: this.columns.length }, h("dl.facts", {}, this.view.columns.map(fact))));
  }

  /** @type {(focused?: TableRow) => void} */
  draw(focused) {
    const first = this.page * PAGE_ROWS;
    const rows = this.rows.slice(first, first + PAGE_ROWS);
    const lines = rows.map((row, at) => {
      const onclick = () => {
        this.opened = this.opened === row ? null : row;
        this.draw(row);
      };
      const onkeydown = (event) => {
        const action = {
          Enter: onclick,
          ArrowUp: () => lines[at - 1]?.focus(),
          ArrowDown: () => lines[at + 1]?.focus(),
        }[event.key];
        if (action) event.preventDefault();
        action?.();
      };
      return h(
        row === this.opened ? "tr.opened" : "tr",
        { onclick, onkeydown },
        this.columns.map((column) => this.cell(row, column)),
      );
    });
    roving(lines);
    fill(
      this.body,
      lines.flatMap((line, at) => [line, rows[at] === this.opened && this.whole(rows[at])]),
    );
    this.position.textContent =
      rows.length > 0 ? `${first + 1}–${first + rows.length} of ${counted(this.rows.length, "row")}` : "No rows";
    this.turners[0].ariaDisabled = String(first === 0);
    this.turners[1].ariaDisabled = String(first + PAGE_ROWS >= this.rows.length);
    lines[rows.indexOf(focused)]?.focus();
  }

  /** @type {(wanted: Record<string, string | number | undefined>) => void} Opens the first row that has those values. */
  reveal(wanted) {
    this.search.value = "";
    this.arrange();
    const at = this.rows.findIndex((row) => Object.entries(wanted).every(([key, value]) => row[key]?.value === value));
    this.opened = this.rows[at] ?? null;
    this.page = Math.floor(Math.max(at, 0) / PAGE_ROWS);
    this.draw(this.opened);
  }
}
