//! Runs jobs on one generated VM, notes what the platform held around each, and has them judged.

use fastrand::Rng;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use vmjobs_schemas::{Code, Power, Status, api::Comparison};
use vmjobs_tests::conformance::{self, Finished};

use super::{Adapter, Raw, findings::Findings, judge, raw::text};

/// One job, and what the platform says happened.
pub struct Run<'a> {
    pub job: Value,
    pub finished: Finished,
    pub before: Raw,
    pub after: Raw,
    pub writes: usize,
    pub interruptions: usize,
    case: String,
    findings: &'a Findings,
}

impl Run<'_> {
    pub fn action(&self) -> &str {
        text(&self.job["action"])
    }

    pub fn succeeded(&self) -> bool {
        self.finished.status == Status::Succeeded
    }

    pub fn code(&self) -> Option<Code> {
        self.finished.outcome.error.as_ref().map(|error| error.code)
    }

    /// How it ended, in words.
    pub fn ending(&self) -> String {
        match &self.finished.outcome.error {
            Some(error) => format!("{} with {}: {}", self.finished.status, error.code, error.message),
            None => self.finished.status.to_string(),
        }
    }

    /// Notes that `rule` is broken, unless it `holds`.
    pub fn require(&self, holds: bool, rule: &'static str, evidence: impl AsRef<str>) {
        if !holds {
            self.findings.add(rule, &self.case, evidence.as_ref());
        }
    }

    pub fn require_success(&self) {
        self.require(self.succeeded(), "a job that the platform can carry out succeeds", self.ending());
    }
}

pub struct Trial<'a, A> {
    pub adapter: A,
    pub rng: Rng,
    seed: u64,
    findings: &'a Findings,
}

/// Runs `test` on a new VM for each case, `at_once` at a time, and fails if a rule was broken. A case gives
/// the VM's seed and power state, and whatever `test` needs.
pub async fn try_each<A: Adapter, Case>(
    at_once: usize,
    cases: impl IntoIterator<Item = (u64, Power, Case)>,
    test: impl AsyncFn(&mut Trial<'_, A>, Case),
) {
    let findings = Findings::default();
    let run = async |(seed, power, case)| {
        let mut rng = Rng::with_seed(seed);
        let adapter = A::arrange(&mut rng, power).await;
        let arranged = adapter.raw(&adapter.name()).await;
        assert!(arranged.exists && arranged.power.is_none_or(|it| it == power), "seed {seed}: {arranged:?}");
        test(&mut Trial { adapter, rng, seed, findings: &findings }, case).await;
    };
    stream::iter(cases).for_each_concurrent(if A::PROFILE.costly { 1 } else { at_once }, run).await;
    findings.conclude();
}

impl<'a, A: Adapter> Trial<'a, A> {
    const SUBJECT: &'static str = if A::PROFILE.pools { "pool" } else { "vm" };

    pub async fn raw(&self) -> Raw {
        self.adapter.raw(&self.adapter.name()).await
    }

    /// A name that no VM has at first.
    pub fn free_name(&self) -> String {
        format!("{}-2", self.adapter.name())
    }

    /// Runs a job dry and then for real, bound to that plan, and judges both. It is about the trial's VM unless it gives a `vm`,
    /// which also serves to name a pool.
    pub async fn run(&self, job: Value) -> Run<'a> {
        self.judged(job, true).await
    }

    /// Like [`Self::run`], where the platform will let the job down in a way that no dry run could foresee.
    pub async fn run_sabotaged(&self, job: Value) -> Run<'a> {
        self.judged(job, false).await
    }

    /// Runs a job whose spec is not spelled as in [`Raw::facts`].
    pub async fn unjudged(&self, job: Value) -> Run<'a> {
        let (job, before) = self.complete(job).await;
        self.observed(job, before).await
    }

    /// A job that deletes the VM with all its disks.
    pub fn deletion(&self) -> Value {
        let mut delete = json!({"action": "delete", "params": {"force": true}});
        if self.adapter.platform().support().params.contains(&"destroy_detached") {
            delete["params"]["destroy_detached"] = true.into();
        }
        delete
    }

    /// Runs a job that only sets the scene, and says whether it succeeded.
    pub async fn prepare(&self, job: Value) -> bool {
        let run = self.unjudged(job).await;
        run.require_success();
        run.succeeded()
    }

    /// Runs a job that must fail with `code` before it writes. Its result may tell less than a `read` would.
    pub async fn refused(&self, job: Value, code: Code) -> Run<'a> {
        let run = self.unjudged(job).await;
        run.require(run.code() == Some(code), "the same job ends the same way on every driver", run.ending());
        run.require(
            run.writes == 0 && run.before == run.after,
            "a refusal comes before any write",
            run.ending(),
        );
        run
    }

    /// Checks that a job with a spec has left nothing to do, for itself or for the state that it returned.
    pub async fn check_settled(&self, run: &Run<'_>) {
        let again = self.observed(run.job.clone(), run.after.clone()).await;
        let outcome = &again.finished.outcome;
        again.require(
            again.succeeded() && again.writes + again.interruptions == 0 && !outcome.changed,
            "the same spec twice writes once and interrupts once",
            format!("the second {}, after {} writes: {:?}", again.ending(), again.writes, outcome.steps),
        );
        self.check_state_plans_nothing(run).await;
    }

    pub async fn check_state_plans_nothing(&self, run: &Run<'_>) {
        let Some(state) = &run.finished.outcome.state else { return };
        let job = json!({Self::SUBJECT: run.job[Self::SUBJECT], "action": "update", "spec": state, "dry_run": true});
        let Finished { status, outcome, .. } = self.apply(&job).await;
        run.require(
            status == Status::Succeeded && outcome.steps.is_empty() && outcome.changes.is_empty(),
            "a state plans no change",
            format!(
                "it plans {:?} for {:?}, with the error {:?}",
                outcome.steps, outcome.changes, outcome.error
            ),
        );
    }

    /// The job that `vmjobs export` would write for the VM.
    pub async fn export(&self) -> Value {
        let name = self.adapter.name();
        let look =
            vmjobs_engine::look(self.adapter.platform(), &name, &[]).await.unwrap().expect("the VM exists");
        json!({Self::SUBJECT: name, "action": "ensure", "expect": {"uid": look.resource.uid}, "spec": look.spec})
    }

    /// What `vmjobs diff` would find.
    pub async fn compare(&self, job: &Value) -> Comparison {
        let (job, _) = self.complete(job.clone()).await;
        vmjobs_engine::compare(
            Default::default(),
            self.adapter.platform(),
            &conformance::job(job),
            conformance::POLICY,
        )
        .await
        .unwrap()
    }

    async fn judged(&self, job: Value, dry_run_first: bool) -> Run<'a> {
        let (job, before) = self.complete(job).await;
        let read = json!({Self::SUBJECT: job[Self::SUBJECT], "action": "read"});
        let writes = self.adapter.wire().writes();
        let state = if before.exists { self.apply(&read).await.outcome.state } else { None };
        let mut dry_job = job.clone();
        dry_job["dry_run"] = true.into();
        let forecast = if dry_run_first { Some(self.apply(&dry_job).await) } else { None };
        let early_writes = self.adapter.wire().writes() - writes;

        let mut bound = job.clone();
        forecast
            .as_ref()
            .and_then(|it| it.outcome.plan.as_ref())
            .inspect(|plan| bound["expect"]["plan"] = json!(plan));
        let run = Run { job, ..self.observed(bound, before).await };
        run.require(
            early_writes == 0,
            "a read and a dry run write nothing",
            format!("{early_writes} writes"),
        );
        judge::run(&run, state.as_ref(), &A::PROFILE);
        if let Some(forecast) = forecast {
            judge::dry_run(&run, &forecast, &A::PROFILE);
        }
        run
    }

    async fn complete(&self, mut job: Value) -> (Value, Raw) {
        let named = job.as_object_mut().expect("a job is a map").remove("vm");
        job[Self::SUBJECT] = named.unwrap_or_else(|| self.adapter.name().into());
        let before = self.adapter.raw(text(&job[Self::SUBJECT])).await;
        A::complete(&mut job, &before);
        (job, before)
    }

    async fn observed(&self, job: Value, before: Raw) -> Run<'a> {
        let wire = self.adapter.wire();
        let (writes, interruptions) = (wire.writes(), wire.interruptions());
        let finished = self.apply(&job).await;
        let after = self.adapter.raw(text(&job[Self::SUBJECT])).await;
        let power = before.power.map(|power| format!(", {power}")).unwrap_or_default();
        Run {
            case: format!("seed {}{power}: {job}", self.seed),
            writes: wire.writes() - writes,
            interruptions: wire.interruptions() - interruptions,
            findings: self.findings,
            job,
            finished,
            before,
            after,
        }
    }

    async fn apply(&self, job: &Value) -> Finished {
        let _running = Running { seed: self.seed, job };
        conformance::apply(self.adapter.platform(), &conformance::job(job.clone())).await
    }
}

/// Names the job that was running if the test panics, as it does when a job never ends.
struct Running<'a> {
    seed: u64,
    job: &'a Value,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("still running, with seed {}: {}", self.seed, self.job);
        }
    }
}
