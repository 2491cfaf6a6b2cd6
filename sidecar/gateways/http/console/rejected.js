// The rows that could not be used, by database.

/** @import {Page} from "./api.js" */
import { quotedStream, select } from "./api.js";
import { choice, controls, html, note, Panel, show, table } from "./dom.js";

/** @param {string} stream @param {AbortSignal} signal */
async function report(stream, signal) {
  const from = `FROM ${quotedStream(stream)}`;
  const reasons = await select(
    `SELECT source, reason, count(*) AS "rows", max(event_time) AS latest ${from} GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 50`,
    signal,
  );
  const rows = await select(`SELECT * ${from} ORDER BY event_time DESC LIMIT 100`, signal);
  return [table("Reasons", reasons), html("h2", {}, "The latest"), table("Rejected rows", rows)];
}

/** @param {string} _ @param {AbortSignal} page @returns {Page} */
export function rejectedPage(_, page) {
  const place = html("div");
  let listed = "unknown";
  return {
    content: [html("h1", {}, "Rejected rows"), place],
    update({ parts }) {
      const streams = parts
        ?.filter((part) => part.role === "rejected rows" && part.stored?.rows)
        .map((part) => part.name);
      if (!streams || streams.join() === listed) return;
      listed = streams.join();
      if (!streams.length)
        return show(place, note("There are none that you may see. Seeing them needs a grant on the table _rejected."));

      const [stream, again, panel] = [choice(streams), html("button", { type: "button" }, "Refresh"), new Panel(page)];
      const load = () => panel.load((signal) => report(stream.value, signal));
      stream.onchange = again.onclick = load;
      show(place, controls(html("label", {}, "Stream", stream), again), panel.element);
      load();
    },
  };
}
