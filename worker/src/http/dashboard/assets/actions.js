// What an operator can do. Each verb asks first, naming what it will act on.

import { explain, post } from "./api.js";
import { find, html } from "./dom.js";

/** @typedef {{label: string, ask: string, effect: string, path: [string, string], body?: object}} Verb */

/** @satisfies {Record<string, Verb>} */
const VERBS = {
  cancel: {
    label: "Cancel job",
    ask: "Cancel this job?",
    effect: "A job that has started stops after its present step. Jobs that come after it are cancelled too.",
    path: ["jobs", "cancel"],
  },
  abandon: {
    label: "Abandon",
    ask: "Give this job up?",
    effect: "Its slot is freed at once. If it has begun to write, it ends in doubt and its VM may stay off.",
    path: ["jobs", "abandon"],
  },
  retry: {
    label: "Retry",
    ask: "Run this job again?",
    effect: "It joins the back of its VM's line. Its result will cover this run and the earlier ones.",
    path: ["jobs", "retry"],
  },
  resolveSucceeded: {
    label: "Resolve as succeeded",
    ask: "Did the call take effect?",
    effect: "The job goes on with its remaining steps, and then the jobs behind it on this VM run.",
    path: ["jobs", "resolve"],
    body: { as: "succeeded" },
  },
  resolveFailed: {
    label: "Resolve as failed",
    ask: "Did the call have no effect?",
    effect: "The job ends as failed, and the jobs behind it on this VM run.",
    path: ["jobs", "resolve"],
    body: { as: "failed" },
  },
  pauseTarget: {
    label: "Pause",
    ask: "Pause this target?",
    effect: "Running jobs finish. No other starts until the target is resumed.",
    path: ["targets", "pause"],
  },
  resumeTarget: {
    label: "Resume",
    ask: "Resume this target?",
    effect: "Its waiting jobs start.",
    path: ["targets", "resume"],
  },
  resumeBatch: {
    label: "Resume",
    ask: "Resume this batch?",
    effect: "Its waiting jobs start, with a new budget of failures. Jobs that failed are not run again.",
    path: ["batches", "resume"],
  },
  cancelBatch: {
    label: "Cancel rest",
    ask: "Cancel this batch?",
    effect: "Jobs that have started finish, and the rest are cancelled. This cannot be undone.",
    path: ["batches", "cancel"],
  },
};

/** @type {(verb: keyof typeof VERBS, subject: string, more?: {style?: string, owner?: string}) => Element} */
export const action = (verb, subject, { style, owner } = {}) =>
  html(
    "button",
    { type: "button", class: style, "data-verb": verb, "data-subject": subject, "data-owner": owner },
    VERBS[verb].label,
  );

/**
 * Asks about the verb of a button that `action` made, and carries it out.
 * @type {(button: HTMLElement, done: () => void) => void}
 */
export function confirmAction({ dataset: { verb: name = "", subject = "", owner } }, done) {
  /** @type {Verb} */
  const verb = VERBS[/** @type {keyof typeof VERBS} */ (name)];
  const dialog = find("#question", HTMLDialogElement);
  const problem = html("div", { role: "alert" });
  const back = html("button", { type: "button" }, "Back");
  const proceed = html("button", { type: "button", class: "primary" }, verb.label);

  back.addEventListener("click", () => dialog.close());
  proceed.addEventListener("click", async () => {
    proceed.toggleAttribute("disabled", true);
    try {
      await post([verb.path[0], subject, verb.path[1]], owner, verb.body);
      dialog.close();
    } catch (error) {
      problem.replaceChildren(html("p", { class: "note bad" }, explain(error)));
      proceed.toggleAttribute("disabled", false);
    }
    done();
  });
  dialog.replaceChildren(
    html("h2", {}, verb.ask),
    html("code", {}, owner ? `${subject} of ${owner}` : subject),
    html("p", { class: "muted" }, verb.effect),
    problem,
    html("div", { class: "buttons" }, back, proceed),
  );
  dialog.showModal();
}
