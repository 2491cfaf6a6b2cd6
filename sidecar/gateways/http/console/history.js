// What the overviews have said since the page was opened. A node keeps no history of its figures.

/** @import {Overview, Part} from "./api.js" */
/** @typedef {{time: number, passed: number | null, lag: number | null}} Sample */

const SAMPLES_OF_RATE = 6;
/** An hour's worth. Of other parts, only the rate is shown. */
const SAMPLES_OF_GROUP = 1_800;

/** @type {Map<string, Sample[]>} */
let samples = new Map();

/** @param {Part} part */
const key = ({ kind, name }) => `${kind}/${name}`;

/** @param {Overview} overview */
export function record({ time, parts }) {
  if (!parts) return;
  /** @param {Part} part */
  const extended = (part) => {
    const own = samplesOf(part);
    own.push({ time, passed: part.passed_rows, lag: part.lag_rows });
    if (own.length > (part.kind === "group" ? SAMPLES_OF_GROUP : SAMPLES_OF_RATE)) own.shift();
    return own;
  };
  samples = new Map(parts.map((part) => [key(part), extended(part)]));
}

/** @param {Part} part */
export const samplesOf = (part) => samples.get(key(part)) ?? [];

/** Rows a second, or null until there are two samples. @param {Part} part */
export function rateOf(part) {
  const recent = samplesOf(part).slice(-SAMPLES_OF_RATE);
  const [first, last] = [recent[0], recent.at(-1)];
  if (first?.passed == null || last?.passed == null || last.time <= first.time) return null;
  return (Math.max(last.passed - first.passed, 0) / (last.time - first.time)) * 1_000;
}
