//! Results stay true, and VMs stay up, when the platform lets a job down.

use std::time::Duration;

use serde_json::json;
use vmjobs_schemas::{
    Action, Code,
    Power::{Paused, Running, Stopped},
};
use vmjobs_tests::wait::until_true;

use super::{
    Adapter, Sabotage, fewer_cores, is_frugal, mib,
    raw::{differences, text},
    trial::try_each,
};

/// A job may wait many minutes for an effect that never comes. One that still waits this long after its
/// write has not succeeded, so a slow machine can only make the test miss a fault, never report one.
const WATCHED_FOR: Duration = Duration::from_secs(4);

pub async fn no_action_succeeds_where_writes_have_no_effect<A: Adapter>() {
    const RULE: &str = "no action succeeds where its writes have no effect";
    let profile = A::PROFILE;
    let act = |action| json!({"action": action});
    let on_snapshot = |action, name| json!({"action": action, "params": {"snapshot": name}});
    let update = |spec| json!({"action": "update", "spec": spec, "disruption": "restart"});
    let label = update(json!({"labels": {"team": "db"}}));
    let mut jobs = vec![
        (Stopped, label.clone()),
        (Stopped, json!({"action": "create", "spec": A::new_spec()})),
        (Stopped, act("delete")),
    ];
    if !profile.pools {
        jobs.extend([
            (Stopped, update(fewer_cores())),
            (
                Stopped,
                update(json!({"disks": {profile.boot_disk: {"size": mib(64 * profile.disk_step_mib)}}})),
            ),
            (
                Stopped,
                update(json!({"disks": {profile.spare_disks[0]: {"size": mib(profile.disk_step_mib)}}})),
            ),
            (Stopped, act("clone")),
            (Stopped, json!({"action": "rebuild", "spec": {"image": profile.image}})),
            (Stopped, on_snapshot("snapshot", "new")),
            (Stopped, on_snapshot("delete_snapshot", "old")),
            (Stopped, on_snapshot("rollback", "old")),
            (Stopped, act("start")),
            (Stopped, act("backup")),
            (Running, act("stop")),
            (Running, act("reboot")),
            (Running, act("reset")),
            (Running, act("pause")),
            (Running, act("migrate")),
            (Paused, act("resume")),
        ]);
    }
    jobs.retain(|(_, job)| ![profile.lacks, profile.traceless].concat().contains(&text(&job["action"])));

    let cases = (300..).zip(jobs).map(|(seed, (power, job))| (seed, power, job));
    let cases = cases.step_by(if is_frugal::<A>() { 2 } else { 1 });
    try_each::<A, _>(if profile.costly { 4 } else { usize::MAX }, cases, async |trial, mut job| {
        if job["action"] == "backup" && !trial.adapter.platform().support().actions.contains(&Action::Backup) {
            return;
        }
        if job["action"] == "clone" {
            job["params"] = json!({"from": trial.adapter.name()});
        }
        if job["action"] == "clone" || job["action"] == "create" {
            job["vm"] = trial.free_name().into();
        }
        // So that a rollback has something to undo.
        let history = [on_snapshot("snapshot", "old"), update(fewer_cores()), on_snapshot("snapshot", "newer")];
        for earlier in history.into_iter().filter(|_| job["params"]["snapshot"] == "old") {
            trial.prepare(earlier).await;
        }
        let (before, wire) = (trial.raw().await, trial.adapter.wire());
        let writes = wire.writes();
        wire.sabotage(Sabotage::NoEffect);
        let watching = async {
            until_true("the job's first write", async || wire.writes() > writes).await;
            tokio::time::sleep(WATCHED_FOR).await;
        };
        tokio::select! {
            run = trial.run_sabotaged(job.clone()) => {
                run.require(run.writes > 0, "a job that the platform can carry out is sent", run.ending());
                run.require(!run.succeeded(), RULE, "it succeeded");
                if job == label {
                    let names_it = run.code() == Some(Code::NotApplied) && run.ending().contains("labels.team");
                    run.require(names_it, "a field that is not there ends `not_applied`, by name", run.ending());
                }
            }
            // A label leaves nothing to wait for.
            () = watching, if job != label => {}
        }
        assert_eq!(trial.raw().await, before, "the sabotage let a write of {job} through");
    })
    .await;
}

/// A change that needs a restart, with each of its writes refused in turn.
pub async fn a_refused_write_fails_the_job_and_leaves_the_power_as_it_was<A: Adapter>() {
    let mut spec = if A::PROFILE.pools { json!({}) } else { fewer_cores() };
    spec["labels"] = json!({"team": "db"});
    let job = json!({"action": "update", "spec": spec, "disruption": "restart"});
    // No driver needs more writes for it.
    let cases = (0..if is_frugal::<A>() { 3 } else { 5 }).map(|after| (400, Running, after));
    try_each::<A, _>(4, cases, async |trial, after| {
        trial.adapter.wire().sabotage(Sabotage::Refuse { after });
        let run = trial.run_sabotaged(job.clone()).await;
        let evidence = format!(
            "it {} after {} writes, of which number {} was refused",
            run.ending(),
            run.writes,
            after + 1
        );
        run.require(run.succeeded() == (run.writes <= after), "a job fails if a write is refused", &evidence);
        run.require(run.writes > 0, "a job that the platform can carry out is sent", evidence);
    })
    .await;
}

pub async fn a_vm_that_cannot_start_gets_its_old_values_back<A: Adapter>() {
    const RULE: &str = "a VM that cannot start with new values gets the old ones back";
    let powers: &[_] = if is_frugal::<A>() { &[Running] } else { &[Running, Paused] };
    try_each::<A, _>(2, powers.iter().map(|power| (500, *power, ())), async |trial, ()| {
        let spec = trial.adapter.prevent_start();
        let run =
            trial.run_sabotaged(json!({"action": "update", "spec": spec, "disruption": "restart"})).await;
        run.require(run.code().is_some() && run.writes > 0, RULE, format!("it {}", run.ending()));
        run.require(run.finished.outcome.reverted, RULE, "`reverted` is false");
        run.require(run.after.power == Some(Running), RULE, format!("it is {:?}", run.after.power));
        let changed = differences(&run.before.facts, &run.after.facts);
        run.require(changed.is_empty() && !run.after.staged, RULE, format!("it still has {changed:?}"));
    })
    .await;
}
