//! A generated VM's life: random jobs, then a second VM beside it, then its end.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_schemas::{Code, Power};

use super::{
    Adapter, Raw, Wish, is_frugal, mib,
    raw::differences,
    requested_seeds,
    trial::{Trial, try_each},
    wish,
};

const ROUNDS: usize = 6;
const ACTIONS: [&str; 12] = [
    "start",
    "stop",
    "reboot",
    "reset",
    "pause",
    "resume",
    "snapshot",
    "snapshot",
    "rollback",
    "delete_snapshot",
    "rebuild",
    "migrate",
];

pub async fn generated_jobs_keep_the_promises<A: Adapter>() {
    let seeds = requested_seeds().unwrap_or(if is_frugal::<A>() { 0..1 } else { 0..3 });
    let power = |seed| [Power::Stopped, Power::Running, Power::Paused][seed as usize % 3];
    try_each::<A, _>(3, seeds.map(|seed| (seed, power(seed), ())), async |trial, ()| {
        if !A::PROFILE.pools && trial.rng.bool() {
            trial.adapter.snapshot_by_hand("by-hand").await;
        }
        for round in 0..if is_frugal::<A>() { ROUNDS / 2 } else { ROUNDS } {
            if A::PROFILE.pools || round % 2 == 0 {
                change(trial, round).await;
            }
            if !A::PROFILE.pools {
                act(trial, round).await;
            }
        }
        add_another(trial).await;
        trial.run(trial.deletion()).await.require_success();
    })
    .await;
}

async fn change<A: Adapter>(trial: &mut Trial<'_, A>, round: usize) {
    let raw = trial.raw().await;
    let rng = &mut trial.rng;
    let mut spec = json!({});
    for (path, value) in wishes::<A>(rng, &raw, round).into_iter().filter(|_| rng.u8(..3) == 0) {
        *path.split('.').fold(&mut spec, |group, name| &mut group[name]) = value;
    }
    let (action, disruption) = (rng.choice(["update", "ensure"]), rng.choice(["none", "restart", "restart"]));
    let run = trial.run(json!({"action": action, "spec": spec, "disruption": disruption})).await;
    if run.succeeded() {
        trial.check_settled(&run).await;
    } else if disruption == Some("none") && run.code() == Some(Code::DisruptionNotAllowed) {
        run.require(run.writes == 0, "a refusal comes before any write", run.ending());
    } else {
        run.require_success();
    }
}

fn wishes<A: Adapter>(rng: &mut Rng, vm: &Raw, round: usize) -> Vec<Wish> {
    let profile = A::PROFILE;
    let mut wishes = A::wishes(rng);
    wishes.push(wish(rng, "labels.team", json!(["web", "db", null])));
    wishes.push(wish(rng, "labels.tier", json!(["gold", "1", null])));
    if profile.pools {
        return wishes;
    }
    wishes.push(wish(rng, "description", json!(["The shop", "a&b=c; \"ü\" <d>", null])));
    if rng.bool() {
        wishes.push(wish(rng, "power", json!(["running", "stopped"])));
    }
    let grown =
        |disk| Some(json!({"size": mib(vm.mib(&format!("disks.{disk}.size"))? + profile.disk_step_mib)}));
    wishes.extend(grown(profile.boot_disk).map(|disk| (format!("disks.{}", profile.boot_disk), disk)));
    if let Some(disk) = grown(profile.data_disk) {
        wishes.push(wish(rng, &format!("disks.{}", profile.data_disk), json!([disk, null])));
    }
    let spare = profile.spare_disks[round / 2];
    wishes.push((format!("disks.{spare}"), json!({"size": mib(profile.disk_step_mib)})));
    wishes
}

/// An action that may not suit the VM's state. Whether it succeeds or is refused, the rules hold.
async fn act<A: Adapter>(trial: &mut Trial<'_, A>, round: usize) {
    let raw = trial.raw().await;
    let rng = &mut trial.rng;
    let possible: Vec<_> = ACTIONS.into_iter().filter(|action| !A::PROFILE.lacks.contains(action)).collect();
    let taken: Vec<_> = raw.snapshots.iter().filter(|name| name.starts_with("round-")).collect();
    let job: Value = match (rng.choice(possible).unwrap(), rng.choice(taken)) {
        (action @ ("rollback" | "delete_snapshot"), Some(name)) => {
            json!({"action": action, "params": {"snapshot": name}})
        }
        ("snapshot" | "rollback" | "delete_snapshot", _) => {
            json!({"action": "snapshot", "params": {"snapshot": format!("round-{round}")}})
        }
        ("rebuild", _) => json!({"action": "rebuild", "spec": {"image": A::PROFILE.image}}),
        (action, _) => json!({"action": action}),
    };
    let run = trial.run(job).await;
    if run.writes > 0 {
        run.require(run.succeeded(), "a refusal comes before any write", run.ending());
        trial.check_state_plans_nothing(&run).await;
    }
}

async fn add_another<A: Adapter>(trial: &mut Trial<'_, A>) {
    let first = trial.raw().await;
    let mut job = json!({"vm": trial.free_name(), "action": "ensure", "spec": A::new_spec()});
    if first.power == Some(Power::Stopped) && trial.rng.bool() {
        job["params"] = json!({"from": trial.adapter.name()});
        job["spec"] = json!({"labels": {"team": "copy"}, "power": "stopped"});
    }
    let run = trial.run(job).await;
    run.require_success();
    if run.succeeded() {
        trial.check_settled(&run).await;
    }
    let now = trial.raw().await;
    let changed = differences(&first.facts, &now.facts);
    run.require(
        changed.is_empty() && now.power == first.power,
        "other VMs are left alone",
        format!("{changed:?}"),
    );
}
