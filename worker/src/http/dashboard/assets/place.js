// What the page shows is in the address's fragment, so that a view can be reloaded and shared.

/** @typedef {"owner" | "target" | "status" | "batch"} Filter */
/**
 * `q` is a search, `job` the key of the job that is open, and `of` its owner.
 * @typedef {Partial<Record<Filter | "view" | "q" | "vm" | "cursor" | "job" | "of", string>>} Place
 */

/** @type {() => Place} */
export function here() {
  return Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, value]) => value));
}

/** @type {(place: Place) => string} */
export function linkTo(place) {
  // A bare `#` would scroll to the top.
  return `#${String(new URLSearchParams(Object.entries(place).filter(([, value]) => value))) || "all"}`;
}

/**
 * The present view, with some of it changed. An empty value clears.
 * @type {(change: Place) => string}
 */
export const linkWith = (change) => linkTo({ ...here(), ...change });
