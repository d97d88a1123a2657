//! Backups mean the same wherever a driver has them, and are refused alike where it has not.

use serde_json::{Value, json};
use vmjobs_schemas::{
    Action, BackupInfo, Code,
    Power::{Running, Stopped},
};

use super::{
    Adapter, is_frugal,
    trial::{Run, Trial, try_each},
};

/// Runs a job that has to succeed as its dry run said, and gives it.
async fn foreseen<'a, A: Adapter>(trial: &Trial<'a, A>, job: Value) -> Run<'a> {
    let mut dry = job.clone();
    dry["dry_run"] = true.into();
    let (dry, run) = (trial.unjudged(dry).await, trial.unjudged(job).await);
    run.require_success();
    let [foretold, happened] =
        [&dry, &run].map(|run| (&run.finished.outcome.destroys, run.finished.outcome.disruptive));
    run.require(
        dry.writes == 0 && foretold == happened,
        "a dry run equals its run",
        format!("{foretold:?}, and then {happened:?}"),
    );
    run
}

async fn backups<A: Adapter>(trial: &Trial<'_, A>) -> Vec<BackupInfo> {
    let read = trial.unjudged(json!({"action": "read", "params": {"include": ["backups"]}})).await;
    read.finished.outcome.resource.and_then(|resource| resource.backups).expect("it lists them")
}

pub async fn a_backup_disturbs_nothing_and_its_restore_keeps_the_vm_what_it_is<A: Adapter>() {
    const RULE: &str = "backups mean the same on every driver";
    let cases =
        [(501, Running, ()), (502, Stopped, ())].into_iter().take(if is_frugal::<A>() { 1 } else { 2 });
    try_each::<A, _>(2, cases, async |trial, ()| {
        let backup = |keep| json!({"action": "backup", "params": {"keep": keep}});
        if !trial.adapter.platform().support().actions.contains(&Action::Backup) {
            return drop(trial.refused(backup(1), Code::Unsupported).await);
        }
        let restore = json!({"action": "restore_backup", "params": {"backup": "latest"}});
        trial.refused(restore.clone(), Code::NotFound).await;
        let label = |owner| json!({"action": "update", "spec": {"labels": {"customer": owner}}});
        trial.prepare(label("ann")).await;
        for destroyed in [0, 1] {
            let run = foreseen(trial, backup(1)).await;
            let is_undisturbed = run.interruptions == 0
                && (&run.before.facts, run.before.power) == (&run.after.facts, run.after.power);
            run.require(
                is_undisturbed && run.finished.outcome.destroys.len() == destroyed,
                RULE,
                format!("{:?}", run.finished.outcome),
            );
            let (listed, named) =
                (backups(trial).await, &run.finished.outcome.resource.as_ref().unwrap().details["backup"]);
            run.require(
                matches!(&listed[..], [only] if only.usable && *named == only.name),
                RULE,
                format!("{listed:?}"),
            );
        }

        trial.prepare(label("bob")).await;
        let run = foreseen(trial, restore).await;
        let volume = format!("disks.{}.raw.volume", A::PROFILE.boot_disk);
        let is_restored =
            run.before.facts[&volume] != run.after.facts[&volume] && run.before.power == run.after.power;
        run.require(
            is_restored && run.after.facts["labels.customer"] == "bob",
            RULE,
            format!("{:?}", run.after),
        );

        let name = backups(trial).await.remove(0).name;
        let run = foreseen(trial, json!({"action": "delete_backup", "params": {"backup": name}})).await;
        run.require(backups(trial).await.is_empty(), RULE, "it is still there");
    })
    .await;
}
