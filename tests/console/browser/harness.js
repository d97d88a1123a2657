// What the browser tests share. dashboard.rs sets each scene, and runs one of the scripts beside this.
//
// VMJOBS_BROWSER=firefox     uses Firefox in place of Chromium
// SCREENSHOTS=FOLDER         leaves pictures of the stops there, in light and dark
// ASSETS_FROM_DISK=1         takes the scripts and styles from the repository, so that a change needs no build

import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

// Unlike `import`, `require` looks in NODE_PATH.
const require = createRequire(import.meta.url);
const { chromium, firefox } = require("playwright-core");
const { ASSETS_FROM_DISK, BROWSER_PROGRAM: executablePath, SCREENSHOTS, VMJOBS_BROWSER } = process.env;
export const { DASHBOARD, MARKUP, OPERATOR_TOKEN, PORTAL_TOKEN } = process.env;

export const DESKTOP = { width: 1440, height: 900 };
export const PHONE = { width: 360, height: 740 };
const PATIENCE_MS = 60_000;

const browser = await (VMJOBS_BROWSER === "firefox"
  ? firefox.launch({ executablePath, channel: "moz-firefox" })
  : chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] }));
const context = await browser.newContext({
  viewport: DESKTOP,
  ignoreHTTPSErrors: true,
  timezoneId: "Asia/Tokyo",
});
context.setDefaultTimeout(PATIENCE_MS);
if (ASSETS_FROM_DISK) {
  const assets = new URL("../../../worker/src/http/dashboard/assets/", import.meta.url);
  await context.route(/\/dashboard\/[^/]+$/, (route) =>
    route.fulfill({ path: fileURLToPath(new URL(route.request().url().split("/").pop(), assets)) }),
  );
}

const faults = [];

export async function newTab() {
  const tab = await context.newPage();
  tab.on("pageerror", (error) => faults.push(error.message));
  tab.on(
    "request",
    (request) => new URL(request.url()).hostname === "127.0.0.1" || faults.push(`loaded ${request.url()}`),
  );
  tab.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  return tab;
}

export const page = await newTab();
export const region = (name, within = page) => within.getByRole("region", { name, exact: true });
export const link = (part, name) => part.getByRole("link", { name, exact: true });
export const button = (part, name) => part.getByRole("button", { name, exact: true });
export const job = region("Job");
export const dialog = page.getByRole("dialog");
export const [jobs, state, needs] = ["Jobs", "State", "Needs a person"].map((name) => region(name));

export const sees = (part, text) => part.getByText(text).filter({ visible: true }).first().waitFor();
export const seesNo = (part, text) => part.getByText(text).first().waitFor({ state: "hidden" });
export const hasStatus = (status) => sees(job.locator("header"), status);
export const isLive = (tab = page) => sees(region("State", tab), /^Live$/);

/** Waits until `read` gives what is `wanted`. */
export async function becomes(read, wanted) {
  for (const deadline = Date.now() + PATIENCE_MS; ; ) {
    try {
      return assert.deepEqual(await read(), wanted);
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, 100));
    }
  }
}

export const lists = (part, keys) => becomes(() => part.locator("tbody a.key").allTextContents(), keys);
export const names = (title, wanted) =>
  becomes(() => dialog.getByRole("region", { name: title }).getByRole("listitem").allTextContents(), wanted);

export const visit = (fragment) =>
  page.evaluate((hash) => {
    location.hash = hash;
  }, fragment);

export async function signIn(token, tab = page) {
  await tab.getByLabel("Token").fill(token);
  await button(tab, "Sign in").click();
}

export async function open(url = `${DASHBOARD}/`, tab = page) {
  await tab.goto(url);
  await signIn(OPERATOR_TOKEN, tab);
  await isLive(tab);
}

export async function search(text) {
  await page.getByRole("searchbox", { name: "Search" }).fill(text);
  await page.keyboard.press("Enter");
  await sees(page, `Search for “${text}”`);
}

/** Presses a button, has `check` look at the question, and agrees. */
export async function act(part, name, check = async () => {}) {
  await button(part, name).click();
  await button(dialog, name).waitFor();
  await check();
  await button(dialog, name).click();
  await dialog.waitFor({ state: "hidden" });
}

/** Calls the API as somebody else at another desk would. */
export async function api(path, body) {
  const init = { method: body ? "POST" : "GET", headers: { Authorization: `Bearer ${OPERATOR_TOKEN}` } };
  const response = await fetch(`${DASHBOARD}/v1/${path}`, { ...init, body: JSON.stringify(body) });
  assert.ok(response.ok, `${path}: ${await response.clone().text()}`);
  return response.json();
}

export const submit = (key, vm, action, more) => api("jobs", { key, target: "lab", vm, action, ...more });
export const run = (key, vm, action, more) =>
  api("jobs?wait=30s", { key, target: "lab", vm, action, ...more });

const answers = createInterface({ input: process.stdin });

/** Has dashboard.rs do something to the servers, and waits until it has. */
export async function ask(what) {
  console.log(what);
  await once(answers, "line");
}

export async function photograph(name) {
  if (!SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png` });
  }
}

/** Checks the page as it stands with axe, and that nothing makes it scroll sideways. */
export async function audit(name) {
  await photograph(name);
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(require("axe-core").source);
  const { violations, passes } = await page.evaluate(() =>
    window.axe.run({ resultTypes: ["violations"], preload: false }),
  );
  const found = violations.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
  );
  assert.deepEqual(found, [], name);
  assert.ok(passes.length > 0, "axe checked something");
  const spills = await page
    .locator("html, #parts, #job, dialog, #jobs, #attention")
    .evaluateAll((parts) =>
      parts.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.id || it.tagName),
    );
  assert.deepEqual(spills, [], name);
}

/** Runs the steps in order, and ends the process. */
export async function walk(...steps) {
  let status = 0;
  try {
    for (const step of steps) await step();
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, faults, page.url(), await page.locator("body").innerText());
    status = 1;
  }
  await browser.close();
  process.exit(status);
}
