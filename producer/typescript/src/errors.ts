import type { ProblemDetails, Report } from "./types.js";

/** The base of this package's errors. */
export class VmjobsError extends Error {}

/**
 * The job ended, and did not succeed. `result.status` says how. One that is `in_doubt` may have had its
 * effect, and needs an operator.
 */
export class JobFailed extends VmjobsError {
  override readonly name = "JobFailed";

  constructor(readonly result: Report) {
    const cause = result.error ? `: ${result.error.code}: ${result.error.message}` : "";
    super(`job ${result.key} ended ${result.status}${cause}`);
  }
}

/** A worker said no. The request had no effect. */
export class Refused extends VmjobsError {
  override readonly name = "Refused";
  readonly code: string;

  constructor(readonly problem: ProblemDetails) {
    super(`${problem.code}: ${problem.detail}`);
    this.code = problem.code;
  }
}

/** No answer came in time. The job may run, and it is safe to submit it again under the same key. */
export class Unreachable extends VmjobsError {
  override readonly name = "Unreachable";
}

/** A webhook's request is not from vmjobs, or is too old. */
export class InvalidSignature extends VmjobsError {
  override readonly name = "InvalidSignature";
}
