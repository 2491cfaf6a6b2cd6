// The graph of parts. Rows flow from left to right.

/** @import {Page, Part} from "./api.js" */
import { controls, cut, html, note, scrolling, show, svg } from "./dom.js";
import { address, count, pace } from "./format.js";
import { rateOf } from "./history.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [200, 68, 64, 16];
/** Parts in trouble get these places first. */
const MAX_IN_COLUMN = 30;

/** @typedef {{part: Part, inputs: Vertex[], outputs: Vertex[], column: number, x: number, y: number}} Vertex */

/** Each vertex gets a column after those of its inputs. Topics and groups come after all streams. @param {Part[]} parts */
function graph(parts) {
  /** @type {Vertex[]} */
  const vertices = parts.map((part) => ({ part, inputs: [], outputs: [], column: 0, x: 0, y: 0 }));
  for (const vertex of vertices) {
    vertex.inputs = vertex.part.inputs.flatMap((index) => vertices[index] ?? []);
    for (const input of vertex.inputs) input.outputs.push(vertex);
  }
  const waiting = new Map(vertices.map((vertex) => [vertex, vertex.inputs.length]));
  const placed = vertices.filter((vertex) => !vertex.inputs.length);
  for (const vertex of placed) {
    for (const output of vertex.outputs) {
      output.column = Math.max(output.column, vertex.column + 1);
      waiting.set(output, (waiting.get(output) ?? 0) - 1);
      if (waiting.get(output) === 0) placed.push(output);
    }
  }
  const last = vertices.reduce((last, { part, column }) => (part.kind === "stream" ? Math.max(last, column) : last), 0);
  for (const vertex of vertices) {
    if (vertex.part.kind === "topic") vertex.column = last + 1;
    if (vertex.part.kind === "group" && vertex.inputs.length) vertex.column = last + 2;
  }
  return vertices;
}

/** The vertices, and all that is upstream or downstream of them. @param {Vertex[]} vertices */
function connected(vertices) {
  /** @param {"inputs" | "outputs"} direction */
  const reach = (direction) => {
    const reached = new Set(vertices);
    for (const vertex of reached) for (const next of vertex[direction]) reached.add(next);
    return [...reached];
  };
  return [...new Set([...reach("inputs"), ...reach("outputs")])];
}

/** Positions as many as fit, each near its inputs. @param {Vertex[]} vertices @param {Set<Vertex>} found */
function layOut(vertices, found) {
  /** @type {Set<Vertex>} */
  const shown = new Set();
  /** @param {Vertex} vertex */
  const rank = (vertex) => (vertex.part.trouble ? 0 : 2) + (found.has(vertex) ? 0 : 1);
  /** @param {Vertex} vertex */
  const pull = (vertex) => {
    const inputs = vertex.inputs.filter((input) => shown.has(input));
    return inputs.reduce((sum, input) => sum + input.y, 0) / (inputs.length || 1);
  };
  const columns = [...Map.groupBy(vertices, (vertex) => vertex.column)].sort(([one], [other]) => one - other);
  for (const [index, [, column]] of columns.entries()) {
    const fitting = column.sort((one, other) => rank(one) - rank(other)).slice(0, MAX_IN_COLUMN);
    for (const [row, vertex] of fitting.sort((one, other) => pull(one) - pull(other)).entries()) {
      vertex.x = GAP_Y + index * (WIDTH + GAP_X);
      vertex.y = GAP_Y + row * (HEIGHT + GAP_Y);
      shown.add(vertex);
    }
  }
  return shown;
}

/** @param {Vertex} from @param {Vertex} to */
function edge(from, to) {
  const [x, y, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
  const bend = to.x - GAP_X / 2;
  const d = `M${x},${y}H${Math.max(x, to.x - GAP_X)}C${bend},${y} ${bend},${endY} ${to.x},${endY}`;
  return svg("path", { class: rateOf(to.part) || rateOf(from.part) ? "edge busy" : "edge", d });
}

/** @param {Vertex} vertex */
function box({ part, x, y }) {
  const description = [part.name, part.role, pace(part), part.trouble].filter(Boolean).join("\n");
  return svg(
    "a",
    { href: address(part), class: part.trouble ? "part troubled" : "part", "aria-label": description },
    svg("title", {}, description),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { x: x + 12, y: y + 22, class: "name" }, cut(`${part.trouble ? "⚠ " : ""}${part.name}`, 21)),
    svg("text", { x: x + 12, y: y + 40 }, part.role),
    svg("text", { x: x + 12, y: y + 57 }, pace(part)),
  );
}

/** @param {Part[]} parts @param {string} search @param {boolean} onlyTrouble */
function drawing(parts, search, onlyTrouble) {
  const all = graph(parts).filter(
    ({ part, outputs }) => part.role !== "rejected rows" || part.stored?.rows || outputs.length,
  );
  if (!all.length) {
    return [
      note(
        "There is no stream that you may see. Apply a Stream, or write a file: runnel write plant.readings readings.csv",
      ),
    ];
  }
  const found = all.filter(
    ({ part }) => part.name.toLowerCase().includes(search.toLowerCase()) && (part.trouble || !onlyTrouble),
  );
  if (!found.length)
    return [note(search ? "Nothing has such a name. Try a shorter part of it." : "Nothing is in trouble.")];

  const wanted = connected(found);
  const shown = layOut(wanted, new Set(found));
  const vertices = [...shown];
  const edges = vertices.flatMap((to) => to.inputs.filter((from) => shown.has(from)).map((from) => edge(from, to)));
  const width = Math.max(...vertices.map(({ x }) => x)) + WIDTH + GAP_Y;
  const height = Math.max(...vertices.map(({ y }) => y)) + HEIGHT + GAP_Y;
  return [
    shown.size < wanted.length &&
      note(
        `These are ${shown.size} of ${count(wanted.length)}, with those in trouble first. Search to see the others.`,
      ),
    scrolling("The flow", svg("svg", { width, height }, ...edges, ...vertices.map(box))),
  ];
}

/** @param {string} name @returns {Page} */
export function flowPage(name) {
  const search = html("input", { type: "search", value: name });
  const onlyTrouble = html("input", { type: "checkbox" });
  const place = html("div");
  /** @type {Part[]} */
  let parts = [];
  const draw = () => show(place, ...drawing(parts, search.value.trim(), onlyTrouble.checked));
  search.oninput = onlyTrouble.onchange = draw;
  return {
    content: [
      html("h1", {}, "Flow"),
      controls(html("label", {}, "Search", search), html("label", {}, onlyTrouble, "Only trouble")),
      place,
    ],
    update(overview) {
      if (!overview.parts) return;
      parts = overview.parts;
      draw();
    },
  };
}
