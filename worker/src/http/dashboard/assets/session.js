// Signing in and out.

/** @import {Me} from "./types.js" */
import { explain, get, hasStatus, token } from "./api.js";
import { find, html, note, show } from "./dom.js";

const REVOKED = "vmjobs.revoked";
const RETRY_MS = 2000;

/**
 * Asks for a token if the worker wants one, and waits out any outage.
 * @type {() => Promise<Me>}
 */
export async function signIn() {
  const form = find("#sign-in", HTMLFormElement);
  const trouble = find("#trouble", Element);
  const wasRevoked = sessionStorage.getItem(REVOKED) !== null;
  sessionStorage.removeItem(REVOKED);
  for (;;) {
    try {
      /** @type {Me} */
      const me = await get(["me"]);
      form.hidden = true;
      show(trouble);
      return me;
    } catch (error) {
      if (hasStatus(error, 401)) {
        const revoked = wasRevoked && "Your token is no longer accepted. Sign in again.";
        show(trouble);
        await askForToken(form, token.get() === null ? revoked : "No client has this token.");
      } else {
        form.hidden = true;
        show(trouble, note("bad", explain(error), "Trying again."));
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }
}

/** @type {(form: HTMLFormElement, problem: string | false) => Promise<void>} */
async function askForToken(form, problem) {
  token.forget();
  form.hidden = false;
  show(find("#sign-in-problem", Element), problem && note("bad", "", problem));
  find("#sign-in input", HTMLInputElement).focus();
  await new Promise((resolve) => form.addEventListener("submit", resolve, { once: true }));
  token.set(String(new FormData(form).get("token")).trim());
  form.reset();
}

/** @type {(me: Me) => void} */
export function showSession(me) {
  const signOut = html("button", { type: "button", class: "small" }, "Sign out");
  signOut.addEventListener("click", () => {
    token.forget();
    // Starting over leaves nothing of this client's on the page, or in its address.
    history.replaceState(null, "", location.pathname);
    location.reload();
  });
  const name = me.operator ? me.name : `${me.name} (no operator rights)`;
  show(
    find("#session", Element),
    html("span", { class: "muted", title: name }, name),
    token.get() !== null && signOut,
  );
}

/** Returns to the form, which then says why. */
export function revoked() {
  sessionStorage.setItem(REVOKED, "");
  token.forget();
  location.reload();
}
