// The nodes and the regions.

/** @import {Page} from "./api.js" */
import { html, note, show, table } from "./dom.js";
import { size } from "./format.js";

/** @returns {Page} */
export function clusterPage() {
  const place = html("div");
  return {
    content: [html("h1", {}, "Nodes"), place],
    update({ cluster }) {
      if (!cluster) return show(place, note("To see the nodes, log in as root, or as a user with system: true."));
      const regions = cluster.regions.map(({ leader, nodes, in_sync, bytes }, region) => ({
        region,
        leader: leader ?? "none: it has no majority",
        "copies on": nodes.join(", "),
        "up to date": in_sync.join(", "),
        size: size(bytes),
      }));
      const nodes = cluster.nodes.map((node) => ({ ...node, problem: node.problem ?? "" }));
      show(place, table("Nodes", nodes), html("h2", {}, "Regions"), table("Regions", regions));
    },
  };
}
