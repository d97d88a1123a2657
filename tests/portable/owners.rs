//! What an owner's job can reach, and what a rollback keeps. The engine has these rules, but rests on what each
//! driver reads.

use serde_json::{Value, json};
use vmjobs_schemas::{
    Code,
    Power::{Running, Stopped},
};

use super::{
    Adapter, fewer_cores, is_frugal, mib,
    trial::{Trial, try_each},
};

fn by(owner: &str, mut job: Value) -> Value {
    job["owner"] = owner.into();
    job
}

fn update(spec: Value) -> Value {
    json!({"action": "update", "spec": spec, "disruption": "restart"})
}

async fn label<A: Adapter>(trial: &Trial<'_, A>, labels: Value) {
    trial.prepare(update(json!({"labels": labels}))).await;
}

pub async fn an_owner_has_only_its_own_and_only_reads_while_suspended<A: Adapter>() {
    try_each::<A, _>(1, [(300, Stopped, ())], async |trial, ()| {
        let (read, write) = (json!({"action": "read"}), update(json!({"labels": {"team": "db"}})));
        let delete = json!({"action": "delete"});
        trial.refused(by("ann", read.clone()), Code::NotFound).await;
        label(trial, json!({"customer": "ann"})).await;

        let ensure = json!({"action": "ensure", "spec": A::new_spec()});
        for (job, code) in [
            (&read, Code::NotFound),
            (&write, Code::NotFound),
            (&delete, Code::NotFound),
            (&ensure, Code::AlreadyExists),
        ] {
            let run = trial.refused(by("bob", job.clone()), code).await;
            let outcome = &run.finished.outcome;
            let is_blank = outcome.state.is_none() && outcome.resource.is_none();
            run.require(is_blank, "a result tells nothing of another owner's VM", format!("{outcome:?}"));
        }
        for labels in [json!({"customer": "bob"}), json!({"customer": null}), json!({"suspended": "no"})] {
            trial.refused(by("ann", update(json!({"labels": labels}))), Code::Forbidden).await;
        }
        if A::PROFILE.pools {
            trial.refused(by("ann", update(json!({"labels": null}))), Code::Forbidden).await;
        }

        label(trial, json!({"suspended": "unpaid"})).await;
        trial.run(by("ann", read)).await.require_success();
        for job in [&write, &delete] {
            trial.refused(by("ann", job.clone()), Code::Suspended).await;
        }
        trial.refused(by("ann", update(json!({"labels": {"suspended": null}}))), Code::Forbidden).await;
        label(trial, json!({"suspended": null})).await;
        trial.run(by("ann", write)).await.require_success();

        let name = trial.free_name();
        let create = by("bob", json!({"vm": name, "action": "create", "spec": A::new_spec()}));
        if A::PROFILE.pools {
            trial.refused(create, Code::Forbidden).await;
            let credential = update(json!({"cloud_credential_secret_name": "theirs"}));
            trial.refused(by("ann", credential), Code::Forbidden).await;
            return;
        }
        let made = trial.run(create).await;
        made.require_success();
        made.require(
            made.after.facts.get("labels.customer") == Some(&json!("bob")),
            "a new VM is its owner's",
            "",
        );
        let delete = json!({"vm": name, "action": "delete", "params": {"force": true}});
        trial.run(by("bob", delete)).await.require_success();
    })
    .await;
}

pub async fn an_owner_copies_only_what_is_its_own_or_open<A: Adapter>() {
    try_each::<A, _>(1, [(301, Stopped, ())], async |trial, ()| {
        let (name, source) = (format!("{}-copy", trial.adapter.name()), trial.adapter.name());
        let clone = json!({"vm": name, "action": "clone", "params": {"from": source}});
        let from_disk = trial.adapter.boot_disk_as_image().await.map(|image| {
            let mut spec = A::new_spec();
            spec["image"] = image.into();
            spec["disks"][A::PROFILE.boot_disk].as_object_mut().unwrap().remove("size");
            json!({"vm": name, "action": "create", "spec": spec, "dry_run": true})
        });
        // It has no owner at first, and is no template either.
        for labels in [json!({}), json!({"customer": "ann"})] {
            label(trial, json!({"team": "db", "customer": labels["customer"]})).await;
            for job in from_disk.iter().chain([&clone]) {
                trial.refused(by("bob", job.clone()), Code::NotFound).await;
            }
        }
        if let Some(job) = from_disk {
            trial.prepare(by("ann", job)).await;
        }
        label(trial, json!({"suspended": "unpaid"})).await;
        trial.refused(by("ann", clone.clone()), Code::Suspended).await;
        label(trial, json!({"suspended": null})).await;
        let made = trial.run(by("ann", clone)).await;
        made.require_success();
        made.require(
            made.after.facts.get("labels.customer") == Some(&json!("ann")),
            "a new VM is its owner's",
            "",
        );
        let rebuild = json!({"action": "rebuild", "spec": {"image": A::PROFILE.image}});
        trial.run(by("ann", rebuild)).await.require_success();
    })
    .await;
}

pub async fn a_rollback_keeps_what_it_is_told_to<A: Adapter>() {
    const RULE: &str = "a rollback keeps the fields that it is told to";
    let named = json!({"action": "rollback", "params": {"snapshot": "old", "preserve": ["cpu", "memory", "disks", "nics", "cloud_init"]}});
    let limited = json!({"action": "rollback", "params": {"snapshot": "old"}, "owner": "ann", "guard": {"fields": ["description"]}});
    let cases =
        [(302, Stopped, &limited), (303, Running, &named), (304, Running, &limited), (305, Stopped, &named)];
    let cases = cases.into_iter().take(if is_frugal::<A>() { 2 } else { 4 });
    try_each::<A, _>(4, cases, async |trial, rollback| {
        // So the snapshot has no owner.
        trial.prepare(json!({"action": "snapshot", "params": {"snapshot": "old"}})).await;
        let mut plan = fewer_cores();
        plan["memory"] = mib(trial.raw().await.mib("memory").unwrap() / 2);
        plan["labels"] = json!({"customer": "ann"});
        trial.prepare(update(plan)).await;

        let run = trial.run(rollback.clone()).await;
        run.require_success();
        for path in ["cpu.cores", "memory", "labels.customer"] {
            let (before, after) = (run.before.facts.get(path), run.after.facts.get(path));
            run.require(
                before.is_some() && before == after,
                RULE,
                format!("{path} went from {before:?} to {after:?}"),
            );
        }
        run.require(!run.after.staged, RULE, "the VM runs with the snapshot's values");
    })
    .await;
}
