// Builds elements. A string always becomes a text node, so no value is ever taken for markup.

/** @import {Row} from "./api.js" */
/** @typedef {Node | string | null | false} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => children.filter((child) => child !== null && child !== false);

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces the content. The keyboard's focus, and what is scrolled, stay. @param {Element} parent @param {Child[]} children */
export function show(parent, ...children) {
  const focusable = () => [...parent.querySelectorAll("a, [tabindex]")];
  const focused = focusable().find((element) => element === document.activeElement);
  const scrolled = [...parent.querySelectorAll(".scroll")].map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
  parent.replaceChildren(...present(children));
  for (const [index, element] of parent.querySelectorAll(".scroll").entries()) {
    const [left = 0, top = 0] = scrolled[index] ?? [];
    element.scrollTo(left, top);
  }
  /** @param {Element} element */
  const key = (element) => element.getAttribute("href") ?? element.getAttribute("aria-label");
  const twin = focused && focusable().find((element) => key(element) === key(focused));
  if (twin instanceof HTMLElement || twin instanceof SVGElement) twin.focus({ preventScroll: true });
}

/** @param {Child[]} children */
export const note = (...children) => html("p", { class: "note" }, ...children);

/** @param {string} text */
export const trouble = (text) => html("p", { class: "trouble" }, text);

/** @param {Child[]} children */
export const controls = (...children) => html("div", { class: "controls" }, ...children);

/** @param {string} label @param {Child[]} children */
export const scrolling = (label, ...children) =>
  html("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, ...children);

/** A longer value is cut. A download has all of it. */
const MAX_CELL_LENGTH = 2_000;

/** @param {string} label @param {Row[]} rows */
export function table(label, rows) {
  const columns = Object.keys(rows[0] ?? {});
  /** @param {unknown} value */
  const cell = (value) => {
    if (value === null) return html("td", { class: "note" }, "null");
    return html("td", {}, value instanceof Node ? value : cut(String(value), MAX_CELL_LENGTH));
  };
  const head = html("thead", {}, html("tr", {}, ...columns.map((name) => html("th", { scope: "col" }, name))));
  const body = html("tbody", {}, ...rows.map((row) => html("tr", {}, ...columns.map((name) => cell(row[name])))));
  return scrolling(label, html("table", {}, head, body));
}

/** @param {string} text @param {number} length */
export const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** @param {string[]} names */
export const choice = (names) => html("select", {}, ...names.map((name) => html("option", { value: name }, name)));

/** A place for what takes a while to make. A new load stops the one before, as does leaving the page. */
export class Panel {
  element = html("div");
  isLoading = false;
  #current = new AbortController();
  #page;

  /** @param {AbortSignal} page */
  constructor(page) {
    this.#page = page;
  }

  /** @param {(signal: AbortSignal) => Promise<Child[]>} make */
  load(make) {
    show(this.element, note("Loading…"));
    return this.#run(make);
  }

  /** Like `load`, but keeps the old content meanwhile. @param {(signal: AbortSignal) => Promise<Child[]>} make */
  refresh(make) {
    if (!this.isLoading) return this.element.hasChildNodes() ? this.#run(make) : this.load(make);
  }

  /** @param {(signal: AbortSignal) => Promise<Child[]>} make */
  async #run(make) {
    this.#current.abort();
    this.#current = new AbortController();
    const signal = AbortSignal.any([this.#page, this.#current.signal]);
    this.isLoading = true;
    const content = await make(signal).catch((error) => [trouble(error.message)]);
    if (signal.aborted) return;
    this.isLoading = false;
    show(this.element, ...content);
  }
}
