// Asks before an action, with its consequences as they are now, and carries it out at most once.

/** @import {Plan, Subject, Verb} from "./actions.js" */
import { VERBS } from "./actions.js";
import { explain, Problem } from "./api.js";
import { find, html, note } from "./dom.js";

/** @type {(verb: keyof typeof VERBS, name: string, more?: Omit<Subject, "name"> & {style?: string}) => Element} */
export function action(verb, name, { style, ...more } = {}) {
  const subject = JSON.stringify({ name, ...more });
  const marks = { "data-verb": verb, "data-subject": subject, "data-key": verb + subject };
  return html("button", { type: "button", class: style, ...marks }, VERBS[verb].label);
}

/**
 * Asks about the verb of a button that `action` made. `done` is called whenever something may have changed.
 * @type {(button: HTMLElement, done: () => void) => Promise<void>}
 */
export async function confirmAction(button, done) {
  /** @type {Verb} */
  const verb = VERBS[/** @type {keyof typeof VERBS} */ (button.dataset.verb)];
  /** @type {Subject} */
  const subject = JSON.parse(button.dataset.subject ?? "");
  const dialog = find("#question", HTMLDialogElement);
  const effects = html("div", { class: "effects", "aria-live": "polite" }, "Looking up what this would do…");
  const problem = html("div", { role: "alert" });
  const back = html("button", { type: "button", autofocus: true }, "Back");
  const buttons = html("div", { class: "buttons" }, back);
  const where = [
    subject.name,
    subject.owner && `of ${subject.owner}`,
    subject.target && `on ${subject.target}`,
  ];

  back.addEventListener("click", () => dialog.close());
  const title = html("h2", { id: "question-title" }, verb.ask);
  dialog.replaceChildren(title, html("code", {}, where.filter(Boolean).join(" ")), effects, problem, buttons);
  dialog.showModal();

  /** @type {Plan} */
  let plan;
  try {
    plan = await verb.plan(subject);
  } catch (error) {
    effects.replaceChildren();
    problem.replaceChildren(note("bad", "Nothing was done", explain(error)));
    return done();
  }
  effects.replaceChildren(html("div", { class: "effects" }, ...plan.effects));
  const { run } = plan;
  if (!run) return;

  const proceed = html("button", { type: "button", class: "primary" }, verb.label);
  buttons.append(proceed);
  proceed.addEventListener("click", async () => {
    back.focus();
    proceed.toggleAttribute("disabled", true);
    try {
      await run();
      // By now the dialog may hold another question.
      if (proceed.isConnected) dialog.close();
    } catch (error) {
      if (error instanceof Problem && error.status < 500) {
        problem.replaceChildren(note("bad", "Refused", explain(error)));
        proceed.remove();
      } else {
        const advice = plan.isRepeatable ? "Sending it again cannot do it twice." : "Go back and look first.";
        problem.replaceChildren(note("warn", "It may have been carried out", `${explain(error)} ${advice}`));
        proceed.textContent = "Send again";
        proceed.toggleAttribute("disabled", false);
        if (!plan.isRepeatable) proceed.remove();
      }
    }
    done();
  });
}
