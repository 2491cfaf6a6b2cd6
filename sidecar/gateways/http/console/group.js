// The pages of a group or a connector, and of a topic.

/** @import {Page, Part} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { html, note, show, table } from "./dom.js";
import { address, count, summary } from "./format.js";
import { samplesOf } from "./history.js";
import { plot, seriesOf } from "./plot.js";

const MAX_LISTED_STREAMS = 200;

/** @param {Part["kind"]} kind @param {string} name @param {(part: Part, parts: Part[]) => Child[]} details @returns {Page} */
function partPage(kind, name, details) {
  const place = html("div");
  return {
    content: [html("h1", {}, name), place],
    update({ parts }) {
      if (!parts) return;
      const part = parts.find((each) => each.kind === kind && each.name === name);
      if (part) show(place, ...summary(part), ...details(part, parts));
      else show(place, note(`There is no such ${kind} that you may see. Pick one in the flow.`));
    },
  };
}

/** @param {string} name */
export const groupPage = (name) =>
  partPage("group", name, (part) => {
    const subscriptions = part.subscriptions.map((each) => ({
      Topic: each.topic,
      State: each.state,
      Consumers: each.consumers.join(", ") || "none",
      Lag: count(each.lag_rows),
      "In flight": count(each.in_flight_rows),
      Committed: count(each.committed_rows),
      Rejected: count(each.rejected_rows),
      Lost: count(each.lost_rows),
    }));
    const lag = seriesOf(
      samplesOf(part).map(({ time, lag }) => ({ name: "rows of lag", time, value: lag ?? Number.NaN })),
    );
    return [
      ...(subscriptions.length ? [html("h2", {}, "Subscriptions"), table("Subscriptions", subscriptions)] : []),
      ...(lag.size ? [html("h2", {}, "Lag since the console was opened"), plot("Lag over time", lag)] : []),
    ];
  });

/** @param {string} name */
export const topicPage = (name) =>
  partPage("topic", name, (part, parts) => {
    const streams = part.inputs.slice(0, MAX_LISTED_STREAMS).flatMap((index) => parts[index] ?? []);
    if (!streams.length) return [note("It matches no stream that you may see. Check its database and table.")];
    return [
      table(
        "Streams",
        streams.map((stream) => ({ Stream: html("a", { href: address(stream) }, stream.name) })),
      ),
      streams.length < part.inputs.length && note("It matches more streams. Search the flow for one."),
    ];
  });
