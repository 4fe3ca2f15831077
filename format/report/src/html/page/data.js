// Unpacks the page's blocks of data.

import { byId } from "./dom.js";

/** @typedef {{shown: string, value: string | number} | null} Cell Null is unknown. */
/**
 * @typedef {object} View
 * @property {string} name
 * @property {string | null} about
 * @property {import("./dom.js").Note[]} notes
 * @property {{key: string, title: string}[]} columns
 * @property {number} length
 * @property {boolean} isCut There were more rows.
 * @property {() => Record<string, Cell>[]} rows
 */
/** @typedef {{overview: any, views: View[], host: View | null, steps: any, flame: any, memory: any, stalls: any, roofs: any, texts: string[]}} Report */

/** @type {(text: string) => Uint8Array} */
function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return bytes;
}

/** @type {(id: string) => Response} */
export function unpack(id) {
  const block = byId(id);
  block.remove();
  return new Response(new Response(fromBase64(block.textContent)).body.pipeThrough(new DecompressionStream("gzip")));
}

/** @returns {Promise<Report>} */
export async function readReport() {
  const report = await unpack("report-data").json();
  const { texts } = report;
  const cell = (packed) => packed && { shown: texts[packed[0]], value: packed[2] ?? texts[packed[1]] };
  const readView = ({ table: { columns, rows, isCut }, ...view }) => {
    const row = (cells) => Object.fromEntries(columns.map(({ key }, at) => [key, cell(cells[at])]));
    let unpacked;
    return { ...view, columns, isCut, length: rows.length, rows: () => (unpacked ??= rows.map(row)) };
  };
  report.views = report.views.map(readView);
  report.host &&= readView(report.host);
  return report;
}

/** @type {(report: Report, name: string) => View | undefined} */
export const viewOf = (report, name) => report.views.find((view) => view.name === name);
