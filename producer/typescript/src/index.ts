export type { EventFilter, JobFilter, RequestOptions, VmFilter, WaitOptions } from "./client.js";
export { Client } from "./client.js";
export { InvalidSignature, JobFailed, Refused, Unreachable, VmjobsError } from "./errors.js";
export type { ClientOptions } from "./transport.js";
export type * from "./types.js";
export { verifyWebhook } from "./webhooks.js";
