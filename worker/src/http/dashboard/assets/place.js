// What the page shows is in the address's fragment, so that a view can be reloaded and shared.

/** @typedef {Partial<Record<"target" | "status" | "vm" | "batch" | "cursor" | "job", string>>} Place */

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
