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
 * @property {string} [health]
 * @property {Change[]} changes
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
 * @property {number} runs
 * @property {string} submitted_at
 * @property {string | null} ended_at
 * @property {{reason: string, message: string, job: string | null, job_owner?: string} | null} waiting
 * @property {Moment[]} [timeline]
 */

/** @typedef {Report & Standing} Job */
/** @typedef {{jobs: Job[], next: string | null}} JobPage */
/** @typedef {{at: string, what: string, detail: string | null, by: string | null}} Moment */
/** @typedef {{code: string, message: string, step: string | null, task: string | null}} Failure */
/** @typedef {{path: string, from: unknown, to: unknown}} Change */
/** @typedef {{kind: string, name: string}} Thing */
/** @typedef {{name: string, operator: boolean, owners?: string[]}} Me */
/** @typedef {{type: string, time: string, data: unknown}} CloudEvent */

/**
 * @typedef {object} Target
 * @property {string} name
 * @property {string} driver
 * @property {boolean} up
 * @property {number} workers
 * @property {{noticed_at: string, recovered_at?: string, restored: number, in_doubt: number} | null} [redis_loss]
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

/**
 * @typedef {object} Request A job as it is submitted.
 * @property {string} key
 * @property {string} action
 * @property {string} [vm]
 * @property {string} [pool]
 * @property {Record<string, unknown>} [spec]
 * @property {Record<string, unknown>} [params]
 * @property {{id: string}} [batch]
 */

/**
 * @typedef {object} Resource
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} node
 * @property {string | null} power
 * @property {string[]} addresses
 * @property {{name: string, taken_at: string | null, usable: boolean}[]} [snapshots]
 * @property {{name: string, storage: string, taken_at: string, bytes: number | null, usable: boolean}[]} [backups]
 * @property {{cpu_percent?: number, memory_bytes?: number}} [usage]
 */

/**
 * @typedef {object} HistoryEntry
 * @property {string} at
 * @property {boolean} outside
 * @property {string | null} key
 * @property {string | null} owner
 * @property {string | null} client
 * @property {string | null} actor
 * @property {string | null} action
 * @property {string | null} status
 * @property {Change[]} changes
 * @property {number} [omitted]
 */

/**
 * @typedef {object} Node
 * @property {string} name
 * @property {boolean} online
 * @property {string | null} cordoned_by
 * @property {number} guests
 * @property {Allocation} memory
 * @property {Allocation} cpus
 * @property {Record<string, Allocation>} storages
 */

/**
 * @typedef {object} Schedule
 * @property {string} name
 * @property {string} cron
 * @property {string} time_zone
 * @property {string} each
 * @property {boolean} served
 * @property {{due_at: string, batch: string, state: string, error: string | null} | null} last
 * @property {string | null} next_at
 * @property {string | null} missed_at
 * @property {string | null} overdue_at
 */

/**
 * @typedef {object} Worker
 * @property {string} id
 * @property {string} version
 * @property {string} state
 * @property {number} capacity
 * @property {{name: string, out: string | null}[]} targets
 */

/** @typedef {{ready: boolean, reason: string | null, redis: string, rabbitmq: string}} Status */
/** @typedef {{job: Request | null, dependants: string[], behind: string[], retry_refusal: string | null}} Context */
/** @typedef {{target: string, vm?: string, pool?: string, resource: Resource, state?: object}} Vm */
/** @typedef {{deleted: boolean, entries: HistoryEntry[], has_more: boolean}} History */
/** @typedef {{capacity: number | null, allocated: number, limit: number | null}} Allocation */
/** @typedef {{jobs: Request[], staying: Record<string, string>}} DrainPlan */
/** @typedef {{jobs: Request[], lasting: {vm: string, reason: string}[], next?: number | null}} Undoing */

export {};
