// Uses the dashboard as whoever is on call would. dashboard.rs sets the scene, and runs this.
// With SCREENSHOTS set to a folder, it leaves pictures of its stops there, in light and dark.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

// Unlike `import`, `require` looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const { CHROMIUM, DASHBOARD, MARKUP, OPERATOR_TOKEN, PORTAL_TOKEN, SCREENSHOTS } = process.env;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
page.setDefaultTimeout(90_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on(
  "request",
  (request) => request.url().startsWith(DASHBOARD) || faults.push(`loaded ${request.url()}`),
);
page.on("console", (message) => {
  if (message.type() === "error" && !message.text().includes("401")) faults.push(message.text());
});

const job = page.getByRole("complementary", { name: "Job" });
const jobs = page.getByRole("region", { name: "Jobs" });
const batch = page.getByRole("listitem", { name: "resets" });
const target = page.getByRole("article", { name: "lab" });

const sees = (part, text) => part.getByText(text).first().waitFor();
const hasStatus = (status) => sees(job.locator("header"), status);
const rowCountIs = (count) =>
  page.waitForFunction((wanted) => document.querySelectorAll("#job-list tbody tr").length === wanted, count);

async function photograph(name) {
  if (!SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png` });
  }
}

async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await page.getByRole("button", { name: "Sign in" }).click();
}

async function act(part, name) {
  await part.getByRole("button", { name }).click();
  await photograph("question");
  await page.getByRole("dialog").getByRole("button", { name }).click();
  await page.getByRole("dialog").waitFor({ state: "hidden" });
}

async function aWrongTokenIsRefusedAndAPlainClientGetsNoVerbs() {
  await page.goto(`${DASHBOARD}/#job=doubtful`);
  await signIn("wrong");
  await sees(page, "No client has this token.");
  await photograph("sign-in");
  await signIn(PORTAL_TOKEN);
  await hasStatus("in doubt");
  assert.deepEqual(await page.getByRole("button").allTextContents(), ["Sign out"]);
  await page.getByRole("button", { name: "Sign out" }).click();
}

async function aJobInDoubtIsResolvedOnceTheOneBehindItIsCancelled() {
  await sees(job, "whether “reset” took effect");
  await photograph("in-doubt");
  await jobs.getByRole("link", { name: "behind" }).click();
  await sees(job, "doubtful is in doubt");
  await act(job, "Cancel job");
  await hasStatus("cancelled");
  await page.goBack();
  await act(job, "Resolve as failed");
  await hasStatus("failed");
  await page.keyboard.press("Escape");
  await job.waitFor({ state: "hidden" });
}

async function aFailedJobIsRetriedAndSucceeds() {
  await jobs.getByLabel("Status").selectOption("failed");
  await rowCountIs(3);
  await jobs.getByLabel("VM").fill("web-1");
  await page.keyboard.press("Enter");
  await rowCountIs(2);
  await jobs.getByRole("link", { name: MARKUP }).click();
  await sees(job, "Permission check failed");
  await photograph("failed");

  await act(job, "Retry");
  await hasStatus("succeeded");
  const changes = await job.getByRole("region", { name: "Changes" }).getByRole("cell").allTextContents();
  assert.deepEqual(changes, ["cpu.cores", "2", "4", "description", "unset", MARKUP]);
  await sees(job.getByRole("region", { name: "Timeline" }), "by oncall");
  await sees(page.getByRole("region", { name: "Throughput" }), "1 succeeded");
  assert.equal(await page.locator("img").count(), 1, "only the logo is an image");
  await jobs.getByRole("link", { name: "Clear the filter" }).click();
  await rowCountIs(5);
}

async function aBatchGoesOnOnceItAndItsTargetAreResumed() {
  await sees(batch, "0 of 2 succeeded · 1 failed");
  await act(target, "Pause");
  await sees(target, "Paused by oncall");
  await act(batch, "Resume");
  await sees(jobs, "lab was paused by oncall");
  await photograph("overview");
  await act(target, "Resume");
  await sees(batch, "1 of 2 succeeded");
}

try {
  await aWrongTokenIsRefusedAndAPlainClientGetsNoVerbs();
  await signIn(OPERATOR_TOKEN);
  await sees(page, "Live");
  await aJobInDoubtIsResolvedOnceTheOneBehindItIsCancelled();
  await aFailedJobIsRetriedAndSucceeds();
  await aBatchGoesOnOnceItAndItsTargetAreResumed();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
