// Figures and names, as people read them.

/** @import {Part} from "./api.js" */
import { html, trouble } from "./dom.js";
import { rateOf } from "./history.js";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} bytes */
export const size = (bytes) => `${(bytes / 1e6).toLocaleString("en", { maximumFractionDigits: 1 })} MB`;

/** @param {Part} part */
export const address = ({ kind, name }) => `#${kind}/${encodeURIComponent(name)}`;

/** Its rate and its lag, as far as it has them. @param {Part} part */
export function pace(part) {
  const rate = rateOf(part);
  const figures = [
    rate !== null && `${COMPACT.format(Math.round(rate * 10) / 10)} rows/s`,
    part.lag_rows !== null && `lag ${COMPACT.format(part.lag_rows)}`,
  ];
  return figures.filter(Boolean).join(" · ");
}

/** What every part's page starts with. @param {Part} part @param {string[]} facts */
export function summary(part, ...facts) {
  const line = [part.role, pace(part), ...facts].filter(Boolean).join(" · ");
  const inFlow = html("a", { href: `#flow/${encodeURIComponent(part.name)}` }, "Show in the flow");
  return [
    html("p", {}, `${line} · `, inFlow),
    part.trouble && trouble(part.trouble),
    part.definition && html("pre", {}, part.definition),
  ];
}
