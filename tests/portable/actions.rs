//! What jobs mean. Every driver is held to the same tables, so the same job ends the same way on each.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vmjobs_schemas::{
    Code,
    Power::{Paused, Running, Stopped},
};

use super::{
    Adapter, fewer_cores, is_frugal, mib,
    trial::{Run, try_each},
};

/// The paths in `changes`, or the error's code.
type Ending<'a> = Result<&'a [&'a str], Code>;

const SAME: Ending<'static> = Ok(&[]);
const POWER: Ending<'static> = Ok(&["power"]);
const REFUSED: Ending<'static> = Err(Code::InvalidState);

/// Which power state each ends in is a rule for all jobs, in `judge/power.rs`.
pub async fn each_action_ends_as_the_table_of_power_states_says<A: Adapter>() {
    let act = |action| json!({"action": action});
    let on_snapshot = |action, name| json!({"action": action, "params": {"snapshot": name}});
    let label = json!({"action": "update", "spec": {"labels": {"team": "db"}}, "disruption": "restart"});
    let resize = json!({"action": "update", "spec": fewer_cores(), "disruption": "restart"});
    let rebuild = json!({"action": "rebuild", "spec": {"image": A::PROFILE.image}});
    let cores: Ending<'_> = Ok(&["cpu.cores"]);
    // From running, stopped and paused.
    let table: [(Value, [Ending<'_>; 3]); _] = [
        (act("start"), [SAME, POWER, POWER]),
        (act("stop"), [POWER, SAME, POWER]),
        (act("reboot"), [SAME, REFUSED, POWER]),
        (act("reset"), [SAME, REFUSED, POWER]),
        (act("pause"), [POWER, REFUSED, SAME]),
        (act("resume"), [SAME, REFUSED, POWER]),
        (on_snapshot("snapshot", "new"), [Ok(&["snapshots.new"]); 3]),
        (on_snapshot("delete_snapshot", "old"), [Ok(&["snapshots.old"]); 3]),
        (on_snapshot("rollback", "old"), [SAME, SAME, POWER]),
        (rebuild, [SAME, SAME, POWER]),
        (label, [Ok(&["labels.team"]); 3]),
        (resize, [cores, cores, Ok(&["cpu.cores", "power"])]),
    ];
    let cells = table.iter().flat_map(|(job, endings)| {
        [Running, Stopped, Paused].into_iter().zip(endings).map(move |(power, ending)| (power, job, *ending))
    });
    let cases = (0..).zip(cells).map(|(seed, (power, job, ending))| (seed, power, (job, ending)));
    let cases = cases.filter(|(_, power, _)| *power == Paused || !is_frugal::<A>());
    try_each::<A, _>(4, cases, async |trial, (job, ending)| {
        if job["params"]["snapshot"] != "old" || trial.prepare(on_snapshot("snapshot", "old")).await {
            require_ending(&trial.run(job.clone()).await, ending);
        }
    })
    .await;
}

pub async fn common_jobs_give_the_same_paths_and_codes<A: Adapter>() {
    let power = if is_frugal::<A>() { Stopped } else { Running };
    try_each::<A, _>(1, [(100, power, ())], async |trial, ()| {
        let expect = async |job, ending: Ending<'_>| require_ending(&trial.run(job).await, ending);
        let update = |spec| json!({"action": "update", "spec": spec, "disruption": "restart"});
        let (absent, labels) = (trial.free_name(), json!({"labels": {"team": null, "tier": "gold"}}));

        expect(json!({"action": "read"}), SAME).await;
        expect(json!({"vm": absent, "action": "read"}), Err(Code::NotFound)).await;
        expect(json!({"vm": absent, "action": "update", "spec": labels}), Err(Code::NotFound)).await;
        expect(json!({"vm": absent, "action": "delete"}), SAME).await;
        expect(json!({"action": "create", "spec": A::new_spec()}), Err(Code::AlreadyExists)).await;
        let guarded = json!({"action": "update", "spec": labels, "expect": {"labels": {"team": "db"}}});
        expect(guarded, Err(Code::PreconditionFailed)).await;
        expect(update(labels), Ok(&["labels.team", "labels.tier"])).await;
        if A::PROFILE.pools {
            return;
        }

        let (vm, step) = (trial.raw().await, A::PROFILE.disk_step_mib);
        let boot_size = format!("disks.{}.size", A::PROFILE.boot_disk);
        let boot_disk = |size| update(json!({"disks": {A::PROFILE.boot_disk: {"size": mib(size)}}}));
        let on_snapshot = |action, name| json!({"action": action, "params": {"snapshot": name}});
        expect(update(json!({"description": "Ours"})), Ok(&["description"])).await;
        expect(update(json!({"memory": mib(vm.mib("memory").unwrap() / 2)})), Ok(&["memory"])).await;
        expect(boot_disk(vm.mib(&boot_size).unwrap() + step), Ok(&[&boot_size])).await;
        expect(boot_disk(vm.mib(&boot_size).unwrap()), Err(Code::InvalidSpec)).await;
        expect(on_snapshot("snapshot", "one"), Ok(&["snapshots.one"])).await;
        expect(on_snapshot("snapshot", "one"), Err(Code::AlreadyExists)).await;
        expect(on_snapshot("rollback", "two"), Err(Code::NotFound)).await;
        expect(on_snapshot("delete_snapshot", "two"), SAME).await;
        let source = json!({"from": format!("{absent}0")});
        expect(json!({"vm": absent, "action": "clone", "params": source}), Err(Code::NotFound)).await;
        if trial.prepare(json!({"action": "start"})).await {
            expect(json!({"action": "delete"}), Err(Code::DisruptionNotAllowed)).await;
        }
        // Platforms differ in what a rollback brings back, but each must list it.
        if trial.prepare(update(fewer_cores())).await {
            trial.run(on_snapshot("rollback", "one")).await.require_success();
        }
    })
    .await;
}

fn require_ending(run: &Run<'_>, expected: Ending<'_>) {
    // A platform may show more: in its own block of the spec, as a node, or as the image of a rebuilt disk.
    let own = ["proxmox", "libvirt", "kubevirt", "dynamix", "gce", "node", "image"];
    let is_portable = |path: &&str| !path.split('.').any(|name| own.contains(&name));
    let paths = run.finished.outcome.changes.iter().map(|change| change.path.as_str()).filter(is_portable);
    let ending = run.code().map_or(Ok(paths.collect::<BTreeSet<_>>()), Err);
    let expected = expected.map(|paths| paths.iter().copied().collect());
    let evidence = format!("expected {expected:?}, got {ending:?}: it {}", run.ending());
    run.require(ending == expected, "the same job ends the same way on every driver", evidence);
    run.require(expected.is_ok() || run.writes == 0, "a refusal comes before any write", run.ending());
}

pub async fn keep_prunes_only_what_jobs_named_with_that_prefix<A: Adapter>() {
    const RULE: &str = "`keep` prunes only what jobs named with that prefix";
    try_each::<A, _>(1, [(200, Stopped, ())], async |trial, ()| {
        let job = |action, keep| json!({"action": action, "params": {"prefix": "nightly-", "keep": keep}});
        trial.adapter.snapshot_by_hand("nightly-mine").await;
        for params in [json!({"snapshot": "nightly-named"}), json!({"prefix": "nightly-db-"})] {
            trial.prepare(json!({"action": "snapshot", "params": params})).await;
        }
        let others = trial.raw().await;
        for (action, keep, left) in
            [("snapshot", 2, 1), ("snapshot", 2, 2), ("snapshot", 2, 2), ("delete_snapshot", 1, 1)]
        {
            let run = trial.run(job(action, keep)).await;
            run.require_success();
            let lost: Vec<_> =
                others.things.iter().filter(|thing| !run.after.things.contains(thing)).collect();
            run.require(lost.is_empty(), RULE, format!("{lost:?} went"));
            let own: Vec<_> = run.after.snapshots.difference(&others.snapshots).collect();
            run.require(own.len() == left, RULE, format!("{own:?} are left, rather than {left}"));
        }
    })
    .await;
}
