// Signs in, keeps the page fresh, and routes clicks.

/** @import {Batch, Job, JobPage, Me, Target} from "./types.js" */
import { confirmAction } from "./actions.js";
import { explain, get, Problem, subscribe, token } from "./api.js";
import { batchList } from "./batches.js";
import { chart } from "./chart.js";
import { find, html, show } from "./dom.js";
import { jobDetails, missingJob } from "./job.js";
import { jobTable, linkOfFilter, showFilter } from "./jobs.js";
import { here, linkWith } from "./place.js";
import { targetCards } from "./targets.js";
import { Throughput } from "./throughput.js";

const PAGE_SIZE = "50";
/** However many events come, the page asks no more often than this. */
const TICK_MS = 1000;
/** Not everything has an event: a paused target, for one. */
const IDLE_REFRESH_MS = 5000;
const RECONNECT_MS = 3000;

const signInForm = find("#sign-in", HTMLFormElement);
const filterForm = find("#filter", HTMLFormElement);
const drawer = find("#job", HTMLElement);
const throughput = new Throughput();

/** @type {Me | undefined} */
let me;
let isLive = false;
let refreshDue = 0;
let latestRefresh = 0;

/** @type {(milliseconds: number) => Promise<void>} */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @type {(error: unknown, status: number) => boolean} */
const hasStatus = (error, status) => error instanceof Problem && error.status === status;

/** @type {() => Promise<void>} */
async function refresh() {
  const turn = ++latestRefresh;
  refreshDue = Date.now() + IDLE_REFRESH_MS;
  try {
    const draw = await load();
    // A slow answer must not undo a later one.
    if (turn === latestRefresh) draw();
  } catch (error) {
    if (turn !== latestRefresh) return;
    if (hasStatus(error, 401)) return askForToken();
    const advice = me && " What is shown may be out of date.";
    show(find("#trouble", Element), html("p", { class: "note bad" }, explain(error), advice));
  }
}

/**
 * Fetches what the page shows, and gives the function that draws it.
 * @type {() => Promise<() => void>}
 */
async function load() {
  /** @type {Me} */
  const client = me ?? (await get(["me"]));
  const { owner, target, status, vm, batch, cursor, job: key, of } = here();
  /** @type {[{targets: Target[]}, {batches: Batch[]}, JobPage, import("./dom.js").Child[]]} */
  const [{ targets }, { batches }, page, details] = await Promise.all([
    get(["targets"]),
    get(["batches"], { owner }).catch(noBatchesIfRefused),
    get(["jobs"], { owner, target, status, vm, batch, cursor, limit: PAGE_SIZE }).catch(noJobsIfRefused),
    key ? loadJob(key, of, client) : [],
  ]);
  return () => {
    me = client;
    signInForm.hidden = true;
    find("#main", HTMLElement).hidden = false;
    show(find("#trouble", Element));
    show(find("#targets", Element), ...targetCards(targets, client));
    show(find("#batches", Element), ...batchList(batches, client));
    show(find("#job-list", Element), ...jobTable(page));
    showFilter(targets);
    showLiveParts();
    show(drawer, ...details);
    const opens = drawer.hidden && Boolean(key);
    drawer.hidden = !key;
    if (opens) drawer.focus();
  };
}

/**
 * A link may hold a filter that is not valid, or another client's target. The rest of the page still works.
 * @type {(error: unknown) => JobPage}
 */
function noJobsIfRefused(error) {
  if (isRefusal(error)) return { jobs: [], next: null };
  throw error;
}

/** @type {(error: unknown) => {batches: Batch[]}} */
function noBatchesIfRefused(error) {
  if (isRefusal(error)) return { batches: [] };
  throw error;
}

/** @type {(error: unknown) => boolean} */
const isRefusal = (error) => [400, 403, 404].some((status) => hasStatus(error, status));

/** @type {(key: string, owner: string | undefined, client: Me) => Promise<import("./dom.js").Child[]>} */
async function loadJob(key, owner, client) {
  try {
    return jobDetails(/** @type {Job} */ (await get(["jobs", key], { owner })), client);
  } catch (error) {
    if (isRefusal(error)) return missingJob(key, explain(error));
    throw error;
  }
}

/** @type {() => void} */
function showLiveParts() {
  if (!me) return;
  show(find("#chart", Element), ...chart(throughput));
  show(
    find("#session", Element),
    html("span", { class: `legend ${isLive ? "good" : "warn"}` }, isLive ? "Live" : "Connecting"),
    html("span", { class: "muted" }, me.operator ? me.name : `${me.name} (no operator rights)`),
    token.get() !== null && html("button", { type: "button", id: "sign-out", class: "small" }, "Sign out"),
  );
}

/** @type {() => void} */
function askForToken() {
  const wasRefused = token.get() !== null;
  token.forget();
  // Starting over leaves nothing of the last client's on the page.
  if (me) location.reload();
  signInForm.hidden = false;
  show(find("#trouble", Element));
  show(
    find("#sign-in-problem", Element),
    wasRefused && html("p", { class: "note bad" }, "No client has this token."),
  );
  find("#sign-in input", HTMLInputElement).focus();
}

/** @type {() => Promise<never>} */
async function followEvents() {
  // Such a client can follow only one owner at a time.
  const owner = me?.owners && here().owner;
  addEventListener("hashchange", () => {
    if (me?.owners && here().owner !== owner) location.reload();
  });
  for (;;) {
    try {
      const events = await subscribe(owner);
      await throughput.recall(owner);
      isLive = true;
      showLiveParts();
      for await (const event of events) {
        throughput.note(event);
        if (!event.type.startsWith("vmjobs.worker.")) refreshDue = 0;
      }
    } catch {
      // The next refresh meets the same trouble, and says what it is.
    }
    isLive = false;
    showLiveParts();
    await sleep(RECONNECT_MS);
  }
}

/** @type {() => Promise<never>} */
async function keepFresh() {
  let isFollowing = false;
  for (;;) {
    if (!document.hidden && signInForm.hidden && Date.now() >= refreshDue) await refresh();
    if (me && !isFollowing) {
      isFollowing = true;
      followEvents();
    }
    await sleep(TICK_MS);
  }
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  const button = target.closest("[data-verb]");
  const jobLink = target.closest("#job-list tr")?.querySelector("a");
  if (button instanceof HTMLElement) {
    confirmAction(button, refresh);
  } else if (target.id === "sign-out") {
    token.forget();
    location.reload();
  } else if (jobLink && target !== jobLink && getSelection()?.isCollapsed) {
    location.hash = jobLink.hash;
  }
});
document.addEventListener("keydown", ({ key }) => {
  const isAsking = find("#question", HTMLDialogElement).open;
  if (key === "Escape" && !drawer.hidden && !isAsking) location.hash = linkWith({ job: "", of: "" });
});
signInForm.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(String(new FormData(signInForm).get("token")).trim());
  signInForm.reset();
  refresh();
});
for (const type of ["change", "search", "submit"]) {
  filterForm.addEventListener(type, (event) => {
    event.preventDefault();
    location.hash = linkOfFilter(filterForm);
  });
}
addEventListener("hashchange", refresh);
keepFresh();
