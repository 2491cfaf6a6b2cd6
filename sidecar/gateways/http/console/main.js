// Shows the page that the address names, and keeps it up to date.

/** @import {Overview, Page} from "./api.js" */
import { hasLogin, LoginNeeded, logIn, logOut, overview } from "./api.js";
import { clusterPage } from "./cluster.js";
import { controls, html, note, show, trouble } from "./dom.js";
import { flowPage } from "./flow.js";
import { groupPage, topicPage } from "./group.js";
import { record } from "./history.js";
import { queryPage } from "./query.js";
import { rejectedPage } from "./rejected.js";
import { streamPage } from "./stream.js";

const INTERVAL = 2_000;
/** @type {Map<string, (name: string, signal: AbortSignal) => Page>} */
const PAGES = new Map(
  Object.entries({
    flow: flowPage,
    stream: streamPage,
    topic: topicPage,
    group: groupPage,
    rejected: rejectedPage,
    query: queryPage,
    cluster: clusterPage,
  }),
);

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [main, banner, account] = [element("page"), element("banner"), element("account")];

/** @type {Overview | undefined} */
let latest;
/** @type {Page | undefined} */
let page;
let visit = new AbortController();

function navigate() {
  if (!latest) return;
  visit.abort();
  visit = new AbortController();
  const [kind = "", name = ""] = location.hash.slice(1).split("/");
  page = (PAGES.get(kind) ?? flowPage)(new URLSearchParams(`name=${name}`).get("name") ?? "", visit.signal);
  main.replaceChildren(...page.content);
  page.update(latest);
  document.title = `${main.querySelector("h1")?.textContent} · Runnel`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${kind || "flow"}` ? "page" : null;
  }
}

/** @param {string} refusal */
function askForLogin(refusal) {
  const user = html("input", { autocomplete: "username", required: "" });
  const password = html("input", { type: "password", autocomplete: "current-password", required: "" });
  const form = html(
    "form",
    {},
    controls(html("label", {}, "User", user), html("label", {}, "Password", password), html("button", {}, "Log in")),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    logIn(user.value, password.value);
    location.reload();
  };
  visit.abort();
  latest = undefined;
  account.replaceChildren();
  show(
    main,
    html("h1", {}, "Log in"),
    note("Use the username and the password in a User's Secret, or in that of root."),
    hasLogin() && trouble(refusal),
    form,
  );
  logOut();
  user.focus();
}

/** @param {Overview} next */
function accept(next) {
  latest = next;
  record(next);
  if (page) return page.update(next);
  const leave = html("button", { type: "button" }, "Log out");
  leave.onclick = () => {
    logOut();
    location.reload();
  };
  show(account, `${next.user} `, hasLogin() && leave);
  navigate();
}

/** A screen reader speaks each change. @param {string | null | undefined} text */
function warn(text) {
  if (banner.textContent !== (text ?? "")) show(banner, text ? trouble(text) : null);
}

async function poll() {
  try {
    const next = await overview();
    accept(next);
    warn(
      next.cluster?.problem ??
        (next.parts
          ? null
          : "The cluster does not answer, so the figures may be old. An administrator can see why under Nodes."),
    );
  } catch (error) {
    if (error instanceof LoginNeeded) return askForLogin(error.message);
    warn(`${error instanceof Error ? error.message : error}\nThe console keeps trying.`);
  }
  setTimeout(poll, INTERVAL);
}

addEventListener("hashchange", () => {
  navigate();
  main.focus();
});
poll();
