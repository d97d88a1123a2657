// Signs in, and keeps the page fresh.

/** @import {Report} from "./types.js" */
import { confirmAction } from "./dialog.js";
import { find } from "./dom.js";
import { Events } from "./events.js";
import { noteRejection } from "./job.js";
import { arrive, listen } from "./navigation.js";
import { draw, sourcesFor } from "./page.js";
import { here } from "./place.js";
import { revoked, showSession, signIn } from "./session.js";
import { Servers } from "./status.js";
import { Throughput } from "./throughput.js";

const TICK_MS = 250;

// No form is ever sent.
document.addEventListener("submit", (event) => event.preventDefault());
const me = await signIn();

const servers = new Servers();
const throughput = new Throughput();
const events = new Events((event) => {
  if (event.type.startsWith("vmjobs.worker.")) return;
  throughput.note(event);
  noteRejection(/** @type {Report} */ (event.data));
  // Not those that ask a platform, which a busy hour would then flood.
  for (const source of Object.values(sources)) if (source.every <= 3000) source.expire();
});
const sources = sourcesFor(me, (owner, signal) => throughput.counts(owner, events.completeSince, signal));
let isDrawDue = false;

function changed() {
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    draw(sources, servers, me);
  });
}

function update() {
  events.update(!document.hidden && !servers.outage, me.owners && here().owner);
  if (document.hidden) return;
  servers.update(changed, revoked);
  for (const source of Object.values(sources)) source.update(servers.outage, changed);
}

function move() {
  update();
  draw(sources, servers, me);
  arrive();
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("[data-verb]");
  if (!(button instanceof HTMLElement)) return;
  confirmAction(button, () => {
    for (const source of Object.values(sources)) source.expire();
  });
});
document.addEventListener("visibilitychange", update);
addEventListener("hashchange", move);
listen();
showSession(me);
for (const part of ["#search", "#views", "#lights", "#desk"]) find(part, HTMLElement).hidden = false;
move();
setInterval(update, TICK_MS);
