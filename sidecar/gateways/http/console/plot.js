// Lines over time.

import { html, note, svg } from "./dom.js";

/** @typedef {[time: number, value: number]} Point */

export const MAX_SERIES = 8;
const [WIDTH, HEIGHT, LEFT, EDGE, BOTTOM] = [1_100, 280, 80, 12, 28];
const DAY = 86_400_000;

/** Round values from at most `least` to at least `greatest`. @param {number} least @param {number} greatest */
function ticks(least, greatest) {
  const span = greatest - least || Math.abs(least) || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = power * ([1, 2, 5].find((factor) => power * factor * 5 >= span) ?? 10);
  const first = Math.floor(least / step);
  const length = Math.min(Math.max(Math.ceil(greatest / step) - first, 1), 10) + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(15)));
}

/** @param {number[]} numbers @returns {[number, number]} */
const range = (numbers) => [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))];

/**
 * Gathers points into series by their names. Those that are not finite are left out.
 * @param {{name: string, time: number, value: number}[]} points
 */
export function seriesOf(points) {
  const finite = points.filter(({ time, value }) => Number.isFinite(time) && Number.isFinite(value));
  /** @type {Map<string, Point[]>} */
  const series = new Map();
  for (const [name, own] of Map.groupBy(finite, (point) => point.name)) {
    own.sort((one, other) => one.time - other.time);
    series.set(
      name,
      own.map(({ time, value }) => [time, value]),
    );
  }
  return series;
}

/** @param {string} label @param {Map<string, Point[]>} all Must have a point. */
export function plot(label, all) {
  const series = [...all].sort(([one], [other]) => one.localeCompare(other)).slice(0, MAX_SERIES);
  const points = series.flatMap(([, own]) => own);
  const [start, end] = range(points.map(([time]) => time));
  const levels = ticks(...range(points.map(([, value]) => value)));
  const [low, high] = range(levels);
  /** @param {number} time */
  const x = (time) => LEFT + ((time - start) / (end - start || 1)) * (WIDTH - LEFT - EDGE);
  /** @param {number} value */
  const y = (value) => HEIGHT - BOTTOM - ((value - low) / (high - low || 1)) * (HEIGHT - BOTTOM - EDGE);

  const grid = levels.flatMap((level) => [
    svg("path", { class: "grid", d: `M${LEFT},${y(level)}H${WIDTH - EDGE}` }),
    svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, String(level)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, index) => {
    const time = start + ((end - start) * index) / 2;
    const text = new Date(time)
      .toISOString()
      .replace("T", " ")
      .slice(index && end - start < DAY ? 11 : 0, 19);
    return svg("text", { x: x(time), y: HEIGHT - 8, "text-anchor": anchor }, index ? text : `${text} UTC`);
  });
  const lines = series.map(([, own], index) => {
    const path = own.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join("L");
    return svg("path", { class: `series color-${index} ${own.length > 1 ? "" : "dots"}`, d: `M${path}h0` });
  });
  const legend = series.map(([name], index) => html("span", { class: `color-${index}` }, `● ${name}`));
  return html(
    "figure",
    {},
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, ...grid, ...times, ...lines),
    html("figcaption", {}, ...legend),
    all.size > MAX_SERIES && note(`These are the first ${MAX_SERIES} lines. Filter to see the others.`),
  );
}
