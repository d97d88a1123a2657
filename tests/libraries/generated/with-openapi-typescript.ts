import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { paths } from "./made";

async function main() {
  const headers = { authorization: `Bearer ${process.env.VMJOBS_TOKEN}` };
  const client = createClient<paths>({ baseUrl: process.env.VMJOBS_URL, headers });
  await client.POST("/v1/jobs", {
    body: { key: "resize", target: "lab", vm: "web-1", action: "update", spec: { cpu: { cores: 3 } } },
  });
  const params = { path: { key: "resize" }, query: { wait: "80s" } };
  const { data: answer } = await client.GET("/v1/jobs/{key}/result", { params });
  const result = answer && "data" in answer ? answer.data : undefined;
  const cores: number | undefined = result?.state?.cpu?.cores;
  const listed = (await client.GET("/v1/jobs")).data?.jobs.map((job) => job.key);
  // It makes only types, so a job goes as it was written.
  const rewritten = JSON.parse(readFileSync("samples.json", "utf8"));
  console.log(JSON.stringify({ status: result?.status, cores, listed, rewritten }));
}

void main();
