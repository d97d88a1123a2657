"""Each error keeps its argument in `args`, so that it survives the pickling of a task queue."""

from .types import ProblemDetails, Report


class Error(Exception):
    """The base of this package's errors."""


class JobFailed(Error):
    """The job ended, and did not succeed.

    `result["status"]` says how. One that is `in_doubt` may have had its effect, and needs an operator.
    """

    def __init__(self, result: Report) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        error = self.result.get("error")
        cause = f": {error['code']}: {error['message']}" if error else ""
        return f"job {self.result['key']} ended {self.result['status']}{cause}"


class Refused(Error):
    """A worker or the broker said no. The job that this is about was not taken."""

    def __init__(self, problem: ProblemDetails) -> None:
        super().__init__(problem)
        self.problem = problem
        self.code = problem["code"]

    def __str__(self) -> str:
        return f"{self.code}: {self.problem['detail']}"


class Unreachable(Error):
    """No answer came in time. The job may run, and it is safe to submit it again under the same key."""


class WaitTimeout(Error, TimeoutError):
    """The job had not ended when `timeout` passed. It carries on."""

    def __init__(self, job: Report) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        waiting = self.job.get("waiting")
        cause = f": {waiting['message']}" if isinstance(waiting, dict) else ""
        return f"job {self.job['key']} is still {self.job['status']}{cause}"


class InvalidSignature(Error):
    """A webhook's request is not from vmjobs, or is too old."""
