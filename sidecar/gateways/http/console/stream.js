// A stream or a table: its columns, its tail, and a plot of one field.

/** @import {Page, Part, Row} from "./api.js" */
import { backticked, literal, quoted, quotedStream, select } from "./api.js";
import { choice, controls, html, note, Panel, show, table } from "./dom.js";
import { count, size, summary } from "./format.js";
import { MAX_SERIES, plot, seriesOf } from "./plot.js";

const TAIL_ROWS = 50;
const POINTS = 200;
const SPANS = new Map([
  ["15 minutes", 900],
  ["6 hours", 21_600],
  ["7 days", 604_800],
  ["1 year", 31_536_000],
]);
const PLOT_INTERVAL = 15_000;

/**
 * The rows that arrived last, whatever their clocks say. A table keeps no order of arrival.
 * @param {Part} part @param {AbortSignal} signal
 */
function tail({ name, stored }, signal) {
  const query = `SELECT * FROM ${quotedStream(name)}`;
  if (stored?.rows == null) return select(`${query} LIMIT ${TAIL_ROWS}`, signal);
  return select(`${query} ORDER BY event_time DESC`, signal, { lastRows: Math.ceil(TAIL_ROWS / stored.partitions) });
}

/**
 * The mean of a field over time, for the first few devices whose names have `filter` in them.
 * @param {Part} part
 * @param {{field: string, tags: string[], filter: string, seconds: number}} settings
 * @param {AbortSignal} signal
 */
async function means(part, { field, tags, filter, seconds }, signal) {
  // It ends with the latest row whose clock is not ahead, so a stream that has fallen silent still has a plot.
  const times = (await tail(part, signal))
    .map((row) => Date.parse(String(row.event_time)))
    .sort((one, other) => one - other);
  const end = times.findLast((time) => time <= Date.now()) ?? times[0];
  if (end === undefined) return [];
  /** @param {number} spans */
  const time = (spans) => `to_timestamp_millis(${Math.round(end + spans * seconds * 1_000)})`;
  const device = tags.length ? `concat_ws(' ', ${tags.map(quoted)})` : literal(field);
  const sql = `SELECT ${device} AS name, date_bin(INTERVAL '${Math.ceil(seconds / POINTS)} seconds', event_time) AS start,
      avg(CAST(${quoted(field)} AS DOUBLE)) AS mean
    FROM ${quotedStream(part.name)}
    WHERE event_time >= ${time(-1)} AND event_time < ${time(1)} AND strpos(${device}, ${literal(filter)}) > 0
    GROUP BY ${tags.length ? "1, " : ""}2 ORDER BY 1, 2 LIMIT ${2 * POINTS * MAX_SERIES + 1}`;
  const rows = (await select(sql, signal)).filter((row) => row.mean !== null);
  return rows.map((row) => ({ name: String(row.name), time: Date.parse(String(row.start)), value: Number(row.mean) }));
}

/** @param {Part} part @param {Row[]} columns @param {AbortSignal} page */
function plotSection(part, columns, page) {
  /** @param {(column: Row) => boolean} isWanted */
  const names = (isWanted) => columns.filter(isWanted).map((column) => String(column.ColumnName));
  const numbers = names((column) => /^(int|float|double|decimal)/.test(String(column.DataType)));
  if (!numbers.length) return [note("It has no column of numbers to plot.")];
  const tags = names((column) => String(column.Category).toLowerCase() === "tag");

  const [field, span, filter] = [choice(numbers), choice([...SPANS.keys()]), html("input", { type: "search" })];
  const panel = new Panel(page);
  /** @param {AbortSignal} signal */
  const draw = async (signal) => {
    const settings = { field: field.value, tags, filter: filter.value, seconds: SPANS.get(span.value) ?? 0 };
    const series = seriesOf(await means(part, settings, signal));
    return [
      series.size
        ? plot(`${field.value} over time`, series)
        : note("There are no such values. Choose a longer time, or another field or device."),
    ];
  };
  field.onchange = span.onchange = filter.onchange = () => panel.load(draw);
  panel.load(draw);
  // A longer span would read much, and change little.
  const timer = setInterval(() => span.selectedIndex === 0 && !document.hidden && panel.refresh(draw), PLOT_INTERVAL);
  page.addEventListener("abort", () => clearInterval(timer));
  const device = tags.length > 0 && html("label", {}, "Device", filter);
  return [controls(html("label", {}, "Field", field), html("label", {}, "Last", span), device), panel.element];
}

/** @param {string} name @param {AbortSignal} page @returns {Page} */
export function streamPage(name, page) {
  const [head, rows] = [html("div"), html("div")];
  const [described, latest] = [new Panel(page), new Panel(page)];
  const isLive = html("input", { type: "checkbox", checked: "" });

  /** @param {Part} part */
  function showRows(part) {
    if (!rows.hasChildNodes()) {
      const heading = part.stored?.rows == null ? "Some rows" : "Latest rows";
      show(
        rows,
        described.element,
        html("h2", {}, heading),
        controls(html("label", {}, isLive, "Live")),
        latest.element,
      );
      described.load(async (signal) => {
        const columns = await select(`DESCRIBE ${quotedStream(name, backticked)}`, signal);
        const listed = html("details", {}, html("summary", {}, `${columns.length} columns`), table("Columns", columns));
        return [listed, html("h2", {}, "Plot"), ...plotSection(part, columns, page)];
      });
    }
    if (!isLive.checked) return;
    latest.refresh(async (signal) => {
      const found = await tail(part, signal);
      return [found.length ? table("Rows", found) : note("It has no rows yet. They will show here as they come.")];
    });
  }

  return {
    content: [html("h1", {}, name), head, rows],
    update({ parts }) {
      if (!parts) return;
      const part = parts.find((each) => each.kind === "stream" && each.name === name);
      if (!part) return show(head, note("There is no such stream that you may see. Pick one in the flow."));
      const { stored } = part;
      if (!stored)
        return show(
          head,
          ...summary(part),
          note("Its rows are not stored. To see them, end its definition with (store stream)."),
        );
      const sizes = stored.rows === null ? [] : [`${count(stored.rows)} rows`, size(stored.bytes ?? 0)];
      show(head, ...summary(part, ...sizes, `partitions: ${stored.partitions}`));
      showRows(part);
    },
  };
}
