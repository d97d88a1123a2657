import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, type Job, JobFailed, Refused, type Step, Unreachable } from "vmjobs";

const { VMJOBS_URL: url = "", VMJOBS_TOKEN: token, SIMULATOR_URL: simulator } = process.env;
const client = new Client(url, { token });

const reset = (key: string, vm = "web-1"): Job => ({ key, target: "lab", vm, action: "reset" });
const later: Job = { ...reset("later"), not_before: "2200-01-01T00:00:00Z" };

async function keys(jobs: AsyncIterable<{ key: string }>): Promise<string[]> {
  const found = [];
  for await (const job of jobs) found.push(job.key);
  return found;
}

test("run tells of steps, and throws for what does not succeed", async () => {
  const steps: Step[] = [];
  const spec = { cpu: { sockets: 2, model: undefined }, description: null };
  const job: Job = { ...reset("a/b?c#é"), action: "update", disruption: "restart", spec };
  const result = await client.run(job, { onStep: (step) => steps.push(step) });
  assert.equal(result.state?.cpu?.sockets, 2);
  assert.deepEqual(steps.map((step) => step.name).sort(), ["configure", "shutdown", "start"]);
  assert.deepEqual(await client.wait(job.key), result);

  const isNotFound = (error: unknown) =>
    error instanceof JobFailed && error.result.error?.code === "not_found";
  await assert.rejects(client.run(reset("missing", "nowhere")), isNotFound);
  await assert.rejects(client.run(reset("missing"), { onStep() {} }), {
    name: "Refused",
    code: "key_conflict",
  });
  // @ts-expect-error There is no such field.
  await assert.rejects(client.run({ ...job, key: "typo", spec: { ram: "8GiB" } }), { code: "invalid_job" });
  for (const onStep of [undefined, () => {}]) {
    await assert.rejects(client.run(later, { onStep, signal: AbortSignal.timeout(300) }), {
      name: "TimeoutError",
    });
  }
});

test("lists, the feed and owners", async () => {
  await client.run({ ...reset("give"), action: "update", spec: { labels: { customer: "c17" } } });
  const owners = client.forOwner("c17");
  assert.equal((await client.run({ ...reset("give"), owner: "c17", batch: { id: "b" } })).owner, "c17");
  await assert.rejects(owners.run(reset("other", "web-2")), JobFailed);

  assert.deepEqual(await keys(owners.jobs({ pageSize: 1, since: new Date("2021") })), ["other", "give"]);
  assert.deepEqual(await keys(owners.jobs({ status: "failed" })), ["other"]);
  assert.deepEqual([(await owners.job("give")).action, (await owners.batch("b")).succeeded], ["reset", 1]);
  const labelled = await client.vms({ target: "lab", labels: ["customer=c17"] });
  assert.deepEqual(
    labelled.vms.map((vm) => vm.vm),
    ["web-1"],
  );
  assert.deepEqual((await owners.vm("lab", "web-1")).state?.labels, { customer: "c17" });

  const { value: page } = await owners.results().next();
  assert.deepEqual(
    page?.results.map((result) => result.data.key),
    ["give", "other"],
  );
  await owners.submit(reset("next"));
  const { value: following } = await owners.results(page?.next).next();
  assert.deepEqual(
    following?.results.map((result) => result.data.key),
    ["next"],
  );
});

test("events go on after their stream breaks", async () => {
  let connection = new AbortController();
  const breakable: typeof fetch = (url, request) => {
    connection = new AbortController();
    request?.signal?.addEventListener("abort", connection.abort.bind(connection));
    return fetch(url, { ...request, signal: connection.signal });
  };
  const [waiting, heard] = [["first", "second"], [] as string[]];
  const onConnect = () => client.submit(reset(waiting.shift() ?? ""));
  const filter = { key: [...waiting], status: "succeeded", onConnect } as const;
  for await (const { data } of new Client(url, { token, fetch: breakable }).events(filter)) {
    if ("key" in data && heard.push(data.key) === 2) break;
    connection.abort();
  }
  assert.deepEqual(heard, ["first", "second"]);
});

type Mishap = number | "lost" | "page" | "other json" | "none";

/** Spoils one request for each mishap. All later ones get the last. */
function withMishaps(patience: number, ...mishaps: Mishap[]): Client {
  const spoiled: typeof fetch = async (url, request) => {
    const mishap = (mishaps.length > 1 && mishaps.shift()) || mishaps[0];
    if (mishap === "none") return fetch(url, request);
    if (mishap === "lost") return fetch(url, request).then(() => Promise.reject(new TypeError("lost")));
    if (mishap === "other json") return Response.json({ status: "ok" });
    if (mishap === "page") return new Response("Please log in");
    const headers = { "content-type": "application/problem+json" };
    return new Response(JSON.stringify({ code: `code-${mishap}`, detail: "no" }), {
      status: mishap,
      headers,
    });
  };
  return new Client(url, { token, patience, fetch: spoiled });
}

test("it resends under the same key, and says no more than it knows", async () => {
  await withMishaps(60_000, "lost", 429, 503, "none").run(reset("once", "web-3"));
  // As while Redis is recovered.
  await withMishaps(60_000, "none", 404, "none").run(reset("hidden", "web-3"));
  const effects = (await (await fetch(`${simulator}/_sim/effects?vm=web-3`)).json()) as unknown[];
  assert.equal(effects.length, 2);

  for (const [error, ...mishaps] of [
    [Refused, 429],
    [Refused, 403, "none"],
    [Unreachable, 503],
    [Unreachable, "lost", 429],
    [Unreachable, "lost", 401],
    [Unreachable, "page", "none"],
    [Unreachable, "other json", "none"],
    [Unreachable, "none", 401],
  ] as const) {
    await assert.rejects(withMishaps(500, ...mishaps).run(later), error);
  }
});

test("a stream of steps gives way to the job that it is for", async () => {
  let stream: AbortSignal | null | undefined;
  const onlyOnePlace: typeof fetch = async (url, request) => {
    if (stream?.aborted === false) return new Response("", { status: 429 });
    if (String(url).includes("/events")) stream = request?.signal;
    return fetch(url, request);
  };
  const crowded = new Client(url, { token, patience: 30_000, fetch: onlyOnePlace });
  assert.equal((await crowded.run(reset("crowded", "web-4"), { onStep() {} })).status, "succeeded");
});

test("what cannot work is refused before anything is sent", async () => {
  const unused = withMishaps(0, 500);
  for (const mistake of [
    async () => new Client("amqp://broker.invalid"),
    async () => new Client("http://me:hunter2@worker.invalid"),
    async () => new Client(url, { token: "hunter2\nhunter3" }),
    async () => unused.forOwner(""),
    async () => new Client(url, { owner: "" }),
    async () => unused.vms({ owner: "c17" } as object),
    () => unused.job(".."),
    () => unused.submit({ ...reset("k"), spec: { cpu: { cores: Number.NaN } } }),
    () => unused.submit({ ...reset("k"), not_before: new Date("soon") as unknown as string }),
  ]) {
    await assert.rejects(mistake, (error) => error instanceof TypeError && !error.message.includes("hunter"));
  }
});
