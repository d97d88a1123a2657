// Changes the address as the user asks, and moves the focus and the view when it has changed.

/** @import {Place} from "./place.js" */
import { find } from "./dom.js";
import { linkOfFilter, showFilter } from "./jobs.js";
import { here, linkTo, linkWith } from "./place.js";

const panel = find("#job", HTMLElement);
const parts = find("#parts", HTMLElement);
const searchBox = find("#search input", HTMLInputElement);
const filter = find("#filter", HTMLFormElement);

/** @type {Place | undefined} */
let last;
/**
 * What had the focus before the panel took it.
 * @type {Element | null}
 */
let opener = null;

export function listen() {
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element) || target.closest("a, button") || !getSelection()?.isCollapsed) return;
    const link = target.closest(".jobs tr")?.querySelector("a");
    link?.focus();
    link?.click();
  });
  document.addEventListener("focusin", ({ target }) => {
    if (target instanceof Element && !target.closest("#job, dialog")) opener = target;
  });
  document.addEventListener("keydown", (event) => {
    if (find("#question", HTMLDialogElement).open) return;
    if (event.key === "Escape" && here().job) location.hash = linkWith({ job: "", of: "" });
    if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
      event.preventDefault();
      searchBox.select();
      searchBox.focus();
    }
  });
  find("#search", Element).addEventListener("submit", () => {
    location.hash = linkTo({ q: searchBox.value.trim(), owner: here().owner });
  });
  for (const type of ["change", "search", "submit"]) {
    filter.addEventListener(type, () => {
      location.hash = linkOfFilter(filter);
    });
  }
}

/** To be called once the page is drawn for a new address. */
export function arrive() {
  const [from, to] = [last, here()];
  last = to;
  /** @type {(...fields: (keyof Place)[]) => boolean} */
  const differs = (...fields) => fields.some((field) => from?.[field] !== to[field]);

  showFilter();
  if (differs("q")) searchBox.value = to.q ?? "";
  if (to.job) {
    if (differs("job", "of")) panel.focus();
  } else if (from && differs("view", "q", "vm", "batch")) {
    parts.focus();
    parts.scrollTo(0, 0);
    if (to.batch) find("#rollout", Element).scrollIntoView();
  } else if (from && differs("cursor", "status", "target", "owner")) {
    const jobs = find("#jobs", HTMLElement);
    if (filter.contains(document.activeElement)) return;
    jobs.focus();
    jobs.scrollIntoView();
  } else if (from?.job) {
    (opener instanceof HTMLElement && opener.isConnected ? opener : parts).focus();
  }
}
