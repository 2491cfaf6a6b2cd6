// The calls to the node.

/**
 * @typedef {Record<string, unknown>} Row
 *
 * @typedef {object} Subscription
 * @property {string} topic
 * @property {string} state
 * @property {string[]} consumers
 * @property {number} lag_rows
 * @property {number} in_flight_rows
 * @property {number} committed_rows
 * @property {number} lost_rows
 * @property {number} rejected_rows
 *
 * @typedef {object} Part A vertex of the flow, as `overview/flow.rs` of `runnel-status` describes it.
 * @property {"stream" | "topic" | "group"} kind
 * @property {string} name
 * @property {string} role
 * @property {number[]} inputs
 * @property {number | null} passed_rows
 * @property {number | null} lag_rows
 * @property {string | null} trouble
 * @property {string | null} definition
 * @property {{partitions: number, rows: number | null, bytes: number | null} | null} stored
 * @property {Subscription[]} subscriptions
 *
 * @typedef {{leader: number | null, nodes: number[], in_sync: number[], bytes: number}} Region
 *
 * @typedef {object} Overview
 * @property {string} user
 * @property {number} time
 * @property {Part[] | null} parts
 * @property {{problem: string | null, nodes: Row[], regions: Region[]} | null} cluster
 *
 * @typedef {object} Page
 * @property {Node[]} content
 * @property {(overview: Overview) => void} update Called with each new overview.
 */

const LOGIN = "runnel-login";

export class LoginNeeded extends Error {}

/** Keeps the login for as long as the tab is open. @param {string} user @param {string} password */
export function logIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(LOGIN, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

export const logOut = () => sessionStorage.removeItem(LOGIN);

export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;

/** @param {string} route @param {{body?: string, signal?: AbortSignal, headers?: Record<string, string>}} request */
async function call(route, request) {
  const authorization = sessionStorage.getItem(LOGIN);
  const headers = { ...request.headers, ...(authorization && { authorization }) };
  // Without credentials, the browser does not ask for a password itself, and remember it for other sites' requests.
  const response = await fetch(`api/${route}`, { ...request, headers, method: "POST", credentials: "omit" }).catch(
    (cause) => {
      throw request.signal?.aborted
        ? cause
        : new Error("The node does not answer. Check that it is running, and any port-forward to it.");
    },
  );
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The answer was ${response.status}.` }));
  throw response.status === 401 ? new LoginNeeded(error) : new Error(error);
}

/** @returns {Promise<Overview>} */
export const overview = async () => (await call("overview", { signal: AbortSignal.timeout(15_000) })).json();

/** Keeps the digits of a number that JavaScript would round. @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
function exactly(_, value, context) {
  const digits = context?.source?.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "") ?? "";
  const isRounded = typeof value === "number" && digits.length > 15 && String(value) !== context?.source;
  return isRounded ? context?.source : value;
}

/**
 * Runs a query, and stops it after `limit` rows. With `lastRows`, it sees only the tail of each partition.
 * @param {string} sql
 * @param {AbortSignal} signal
 * @param {{limit?: number, lastRows?: number}} options
 * @returns {Promise<Row[]>}
 */
export async function select(sql, signal, { limit = Infinity, lastRows } = {}) {
  /** @type {Record<string, string>} */
  const headers = lastRows ? { "runnel-last-rows": String(lastRows) } : {};
  const { body } = await call("select", { body: sql, signal, headers });
  if (!body) return [];
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  /** @type {Row[]} */
  const rows = [];
  let rest = "";
  while (rows.length < limit) {
    // The last line of a response that breaks off is its error.
    const { done, value } = await reader.read().catch((cause) => {
      throw signal.aborted ? cause : new Error(String(rows.at(-1)?.error ?? "The answer broke off. Try again."));
    });
    if (done) return rows;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) rows.push(JSON.parse(line, exactly));
  }
  await reader.cancel();
  return rows.slice(0, limit);
}

/** All of a query's rows, with the guard against formulas. @param {string} sql @param {AbortSignal} signal */
export const csv = async (sql, signal) =>
  (await call("select", { body: sql, signal, headers: { accept: "text/csv" } })).blob();

/** A name, as SQL takes it. @param {string} name */
export const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

/** A stream's name, whose first dot ends its database. @param {string} name */
export function quotedStream(name, quote = quoted) {
  const dot = name.indexOf(".");
  return `${quote(name.slice(0, dot))}.${quote(name.slice(dot + 1))}`;
}

/** A name, as Runnel's own statements take it. @param {string} name */
export const backticked = (name) => `\`${name.replaceAll("`", "``")}\``;

/** Text, as SQL takes it. @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;
