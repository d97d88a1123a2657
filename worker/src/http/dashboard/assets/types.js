// The bodies of the HTTP API, as far as the dashboard reads them. Only the type checker loads this file.

/**
 * @typedef {object} Report
 * @property {string} key
 * @property {string} [owner]
 * @property {string} [actor]
 * @property {string} target
 * @property {string} [vm]
 * @property {string} [pool]
 * @property {string} action
 * @property {string} status
 * @property {boolean} dry_run
 * @property {boolean} replayed
 * @property {number} attempts
 * @property {string | null} submitted_by
 * @property {string} [resolved_by]
 * @property {string} [batch]
 * @property {Record<string, unknown>} [metadata]
 * @property {boolean} changed
 * @property {boolean} reboot_required
 * @property {{path: string, from: unknown, to: unknown}[]} changes
 * @property {Thing[]} [destroys]
 * @property {(Thing & {reason: string})[]} [spared]
 * @property {boolean} [reverted]
 * @property {string[]} [steps]
 * @property {string[]} [warnings]
 * @property {Resource | null} resource
 * @property {Failure | null} error
 * @property {Failure} [first_error]
 */

/**
 * @typedef {object} Standing
 * @property {string} submitted_at
 * @property {string | null} ended_at
 * @property {{reason: string, message: string, job: string | null, job_owner?: string} | null} waiting
 * @property {Moment[]} [timeline]
 */

/** @typedef {Report & Standing} Job */
/** @typedef {{jobs: Job[], next: string | null}} JobPage */
/** @typedef {{at: string, what: string, detail: string | null, by: string | null}} Moment */
/** @typedef {{code: string, message: string, step: string | null, task: string | null}} Failure */
/** @typedef {{id: string, node: string | null, power: string | null, addresses: string[]}} Resource */
/** @typedef {{kind: string, name: string}} Thing */
/** @typedef {{name: string, operator: boolean, owners?: string[]}} Me */
/** @typedef {{type: string, time: string, data: unknown}} CloudEvent */

/**
 * @typedef {object} Target
 * @property {string} name
 * @property {string} driver
 * @property {boolean} up
 * @property {string | null} reason
 * @property {{worker: string, reason: string}[]} workers_out
 * @property {string | null} paused_by
 * @property {string | null} throttled_until
 * @property {number} backlog
 * @property {number} in_doubt
 * @property {number} running
 * @property {number} max_concurrent
 * @property {string | null} oldest_job_at
 */

/**
 * @typedef {object} Batch
 * @property {string} batch
 * @property {string} [owner]
 * @property {string} state
 * @property {number} total
 * @property {number} unfinished
 * @property {number} active
 * @property {number} succeeded
 * @property {number} failed
 * @property {number} skipped
 * @property {string | null} reason
 */

export {};
