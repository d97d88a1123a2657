// The page under a path of a TLS proxy, which loses replies and breaks routes. Then in ten tabs.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { createServer } from "node:https";
import {
  api,
  button,
  DASHBOARD,
  dialog,
  isLive,
  job,
  jobs,
  link,
  lists,
  newTab,
  OPERATOR_TOKEN,
  open,
  page,
  region,
  run,
  sees,
  seesNo,
  signIn,
  walk,
} from "./harness.js";

const PREFIX = "/ops/vmjobs";
/** Which requests the proxy refuses, never answers, and passes on only to lose their reply. */
let faults = {};

const selfSigned = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy -keyout -";
const pem = execFileSync("openssl", selfSigned.split(" "), { stdio: "pipe" });
const proxy = createServer({ key: pem, cert: pem }, (incoming, outgoing) => {
  const { url, method, headers } = incoming;
  if (!url.startsWith(`${PREFIX}/`)) return outgoing.writeHead(404).end();
  if (faults.refuses?.test(url)) return outgoing.writeHead(502).end("Bad Gateway");
  if (faults.ignores?.test(url)) return;
  const passed = request(DASHBOARD + url.slice(PREFIX.length), { method, headers }, (reply) => {
    if (faults.loses?.test(url)) return outgoing.writeHead(504).end("Gateway Timeout");
    reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers));
  });
  passed.on("error", () => outgoing.destroy());
  outgoing.on("close", () => passed.destroy());
  incoming.pipe(passed);
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

async function anOutageAtSignInGoesWhenItEnds() {
  await run("doomed", "missing", "start");
  faults = { refuses: /v1/ };
  await page.goto(`https://127.0.0.1:${proxy.address().port}${PREFIX}/`);
  await sees(page, "The worker does not answer (HTTP 502).");
  faults = { ignores: /events/ };
  await signIn(OPERATOR_TOKEN);
  await isLive();
  assert.equal(await page.getByText("does not answer").count(), 0);
}

async function withSilentEventsEachPartFailsAndGoesStaleByItself() {
  await sees(region("Batches"), "No batches");
  faults = { ignores: /events/, refuses: /batches$/ };
  await sees(region("Batches"), "Not current");
  await run("next", "web-1", "reset");
  await lists(jobs, ["next", "doomed"]);
  faults = { ignores: /events|jobs\?limit=50$/ };
  await sees(jobs, "Waiting for a newer answer.");
  await seesNo(region("Batches"), "Not current");
  faults = {};
}

async function aRetryWhoseReplyIsLostRunsOnce() {
  await link(jobs, "doomed").click();
  await button(job, "Retry").click();
  faults = { loses: /retry/ };
  await button(dialog, "Retry").click();
  await sees(dialog, "It may have been carried out");
  assert.equal((await api("jobs/doomed?wait=30s")).status, "failed", "it could be retried again");
  faults = {};
  await button(dialog, "Send again").click();
  await sees(dialog, "Refused");
  assert.equal((await api("jobs/doomed")).runs, 2);
}

async function tenTabsAllStayLive() {
  const tabs = [page];
  while (tabs.length < 10) tabs.push(await newTab());
  for (const tab of tabs) await open(`${DASHBOARD}/`, tab);
  await run("seen-by-all", "web-1", "reset");
  for (const tab of tabs) {
    await link(tab, "seen-by-all").waitFor();
    await isLive(tab);
  }
}

await walk(
  anOutageAtSignInGoesWhenItEnds,
  withSilentEventsEachPartFailsAndGoesStaleByItself,
  aRetryWhoseReplyIsLostRunsOnce,
  tenTabsAllStayLive,
);
