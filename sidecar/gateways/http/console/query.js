// The box for SELECT.

/** @import {Page, Row} from "./api.js" */
import { csv, quotedStream, select } from "./api.js";
import { controls, html, note, Panel, show, table } from "./dom.js";
import { count } from "./format.js";
import { plot, seriesOf } from "./plot.js";

const [MAX_PLOTTED_ROWS, MAX_LISTED_ROWS] = [10_000, 500];

/** It stays while other pages are looked at. */
let draft = "";

/** Plots each column of numbers over the first of times, with a line for each combination of the strings. @param {Row[]} rows */
function plotOf(rows) {
  /** @param {(value: unknown) => boolean} fits */
  const columns = (fits) =>
    Object.keys(rows[0] ?? {}).filter((name) => fits(rows.find((row) => row[name] !== null)?.[name]));
  /** @param {unknown} value */
  const isTime = (value) => /^\d{4}-\d\d-\d\d(T|$)/.test(String(value));
  const [time] = columns(isTime);
  const numbers = columns((value) => typeof value === "number");
  const labels = columns((value) => typeof value === "string" && !isTime(value));
  /** @param {Row} row @param {string} number */
  const point = (row, number) => ({
    name: [...labels.map((label) => row[label]), number].join(" "),
    time: time ? Date.parse(String(row[time])) : Number.NaN,
    value: Number(row[number] ?? Number.NaN),
  });
  const series = seriesOf(rows.flatMap((row) => numbers.map((number) => point(row, number))));
  return series.size ? plot("The result over time", series) : note("For a plot, select a time and a number.");
}

/** @param {string} sql @param {AbortSignal} signal */
async function result(sql, signal) {
  const rows = await select(sql, signal, { limit: MAX_PLOTTED_ROWS });
  if (!rows.length) return [note("The query gave no rows.")];
  const total = `${rows.length === MAX_PLOTTED_ROWS ? "at least " : ""}${count(rows.length)}`;
  const heading =
    rows.length > MAX_LISTED_ROWS
      ? `The table has the first ${MAX_LISTED_ROWS} of ${total} rows. A download has all.`
      : `Rows: ${total}`;
  return [plotOf(rows), note(heading), table("Result", rows.slice(0, MAX_LISTED_ROWS))];
}

/** @param {string} sql @param {AbortSignal} signal */
async function download(sql, signal) {
  const href = URL.createObjectURL(await csv(sql, signal));
  html("a", { href, download: "result.csv" }).click();
  URL.revokeObjectURL(href);
  return [];
}

/** @param {string} _ @param {AbortSignal} page @returns {Page} */
export function queryPage(_, page) {
  const box = html("textarea", { rows: 6, "aria-label": "SQL", spellcheck: "false" }, draft);
  const [run, save] = [html("button", { type: "button" }, "Run"), html("button", { type: "button" }, "Download CSV")];
  const [shown, saved] = [new Panel(page), new Panel(page)];
  show(shown.element, note("Type a SELECT, and press Ctrl-Enter. Name a stream as database.table."));
  run.onclick = () => shown.load((signal) => result(box.value, signal));
  save.onclick = () => saved.load((signal) => download(box.value, signal));
  box.oninput = () => {
    draft = box.value;
  };
  box.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run.click();
  };
  return {
    content: [html("h1", {}, "Query"), box, controls(run, save), saved.element, shown.element],
    update({ parts }) {
      const stream = parts?.find((part) => part.role === "stream");
      if (!stream || draft || box === document.activeElement) return;
      draft = box.value = `SELECT * FROM ${quotedStream(stream.name)} LIMIT 100`;
    },
  };
}
