//! `export`, `diff`, `--previous`, `--save` and named images.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::json;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, Power};

use super::desk::{Desk, PORTAL_TOKEN, act, update, with};

fn edit(file: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(from), "no `{from}` in {text}");
    fs::write(file, text.replace(from, to)).unwrap();
}

#[tokio::test]
async fn an_export_shows_drift_to_a_reader_and_repairs_it() {
    let mut desk = Desk::new(3).await;
    desk.site.set("clients.portal.actions", vec!["read"]);
    let desk = desk.replace_worker().await;
    let odd =
        json!({"description": "010\n  null: ~ # \"a\"\ttab ", "labels": {"build": "1.10", "on": "null"}});
    desk.result_of(update("odd", "web-1", odd)).await;
    let (folder, reader) = (desk.site.folder().join("fleet"), format!("--token {PORTAL_TOKEN}"));
    let (dir, plain) = (folder.display(), desk.site.plain().await);
    desk.run(&format!("export lab,name=web-? --dir {dir} {reader}")).await.exits(0).notes("wrote 3 files");
    assert!(
        desk.run(&format!("diff {dir} --unlisted lab {reader}"))
            .await
            .exits(0)
            .notes("0 of 3 VMs differ")
            .out
            .is_empty()
    );

    edit(&folder.join("web-2.yaml"), "cores: 2", "cores: 4");
    desk.run(&format!("export lab --dir {dir}")).await.exits(2).notes("web-2.yaml exists, and differs");
    fs::remove_file(folder.join("web-3.yaml")).unwrap();
    desk.sim.set_config(101, "memory", Some("4096"));
    desk.sim.set_power(102, Power::Stopped);
    let printed = desk.run(&format!("diff {dir} --unlisted lab {reader}")).await.exits(1);
    assert_eq!(
        printed.out,
        "lab/web-1\n  memory  4GiB → 2GiB\nlab/web-2\n  cpu.cores  2 → 4\nlab/web-3  is in no file\n"
    );
    assert_eq!(desk.run("jobs --json").await.exits(0).json().len(), 1);
    assert!(
        plain.events().iter().all(|event| event["data"]["key"].is_null() || event["data"]["key"] == "odd")
    );

    desk.run(&format!("submit {dir} --wait")).await.exits(0);
    desk.run(&format!("diff {dir}")).await.exits(0);
    assert_eq!(desk.sim.vm(102).unwrap().power, Power::Stopped);
    desk.result_of(json!({"key": "gone", "target": "lab", "vm": "web-2", "action": "delete"})).await;
    desk.run(&format!("diff {dir}")).await.exits(1).says("web-2 does not exist");
    desk.run(&format!("submit {dir} --wait")).await.exits(1).says("precondition_failed");
    assert!(desk.sim.vm_named("web-2").is_none());
}

#[tokio::test]
async fn a_diff_makes_three_calls_for_each_vm() {
    let desk = Desk::new(20).await;
    let folder = desk.site.folder().join("fleet");
    desk.run(&format!("export lab --dir {}", folder.display())).await.exits(0);
    desk.sim.controls.requests.clear();
    desk.run(&format!("diff {}", folder.display())).await.exits(0);
    let paths: Vec<_> = desk.sim.controls.requests.all().into_iter().map(|request| request.path).collect();
    // A few are the worker's own, and shared.
    assert!(paths.len() < 4 * 20, "{paths:#?}");
}

#[tokio::test]
async fn a_diff_tries_no_guess_at_a_secret_and_takes_a_selector() {
    let desk = Desk::new(2).await;
    let file =
        json!({"action": "update", "spec": {"cloud_init": {"password": "a guess"}, "cpu": {"cores": 2}}});
    desk.feed("diff - --each lab", &file).await.exits(0).notes("not compared: cloud_init.password");
    desk.feed(&format!("diff - --each lab --token {PORTAL_TOKEN}"), file).await.exits(3).notes("`read`");
}

#[tokio::test]
async fn a_removed_line_is_a_removal_and_a_removed_file_is_only_reported() {
    let desk = Desk::new(2).await;
    let ensure = |vm, spec| json!({"target": "lab", "vm": vm, "action": "ensure", "spec": spec});
    let spec = json!({"labels": {"team": "web", "tier": "1"}, "description": "shop", "nics": {"net1": {"network": "vmbr0", "vlan": 7}}, "power": "running"});
    let old =
        desk.site.file("old.json", json!([ensure("web-1", spec), ensure("web-2", json!({}))]).to_string());
    desk.run(&format!("submit {} --wait", old.display())).await.exits(0);
    desk.run("set lab/web-1 labels.other=theirs").await.exits(0);

    let (new, previous) =
        (ensure("web-1", json!({"labels": {"team": "web"}})), format!("--previous {}", old.display()));
    desk.feed("diff -", &new).await.exits(0);
    let printed = desk.feed(&format!("diff - {previous}"), &new).await.exits(1);
    let printed = printed
        .says("labels.tier 1 → (unset)")
        .says("description shop → (unset)")
        .says("nics.net1.network vmbr0 → (unset)");
    printed.notes("lab/web-2: it is no longer in the files").notes("power has no default");
    desk.feed(&format!("submit - --wait {previous}"), &new).await.exits(0);
    desk.feed(&format!("diff - {previous}"), &new).await.exits(0);
    let vm = desk.sim.vm(101).unwrap();
    assert!(vm.get("net1").is_none() && vm.get("net0").is_some() && vm.config["tags"].contains("theirs"));
    assert!(desk.effects("web-2").is_empty());

    let old = desk
        .site
        .file("old.json", ensure("web-2", json!({"disks": {"scsi0": {"size": "10GiB"}}})).to_string());
    let new = with(ensure("web-2", json!({})), json!({"disruption": "restart"}));
    desk.feed(&format!("submit - --wait --previous {}", old.display()), new)
        .await
        .exits(1)
        .says("it is the boot disk");
    assert!(desk.effects("web-2").is_empty());
}

#[tokio::test]
async fn an_owner_compares_its_suspended_vm_and_learns_nothing_of_anothers() {
    let desk =
        Desk::with(2, "targets.lab = {owner_label = 'customer', suspend_labels = ['suspended']}").await;
    desk.run("set lab/web-1 labels.customer=c17 labels.suspended=yes").await.exits(0);
    let folder = desk.site.folder().join("fleet");
    desk.run(&format!("export lab --owner c17 --dir {}", folder.display()))
        .await
        .exits(0)
        .notes("wrote 1 file");
    desk.run(&format!("diff {} --owner c17", folder.display())).await.exits(0);
    let answer = async |vm: &str| {
        let file = json!({"target": "lab", "vm": vm, "action": "ensure"});
        desk.feed("diff - --owner c17 --json", file).await.exits(1).out.replace(vm, "VM")
    };
    assert_eq!(answer("web-2").await, answer("web-9").await);
}

#[tokio::test]
async fn a_saved_job_does_what_was_reviewed_or_nothing() {
    let desk = Desk::new(4).await;
    desk.sim.set_power(103, Power::Stopped);
    let saved = desk.site.file("plan.yaml", "readable by all");
    let spec = json!({"cpu": {"cores": 4}, "cloud_init": {"password": "correct horse"}});
    let rollout = json!({"action": "update", "spec": spec, "disruption": "restart", "batch": {"id": "b", "canary": "none", "max_failures": "none"}});
    desk.feed(&format!("submit - --each lab --dry-run --save {}", saved.display()), rollout).await.exits(0);
    assert_eq!(fs::metadata(&saved).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(desk.effects("web-1").is_empty());

    desk.sim.set_config(101, "description", Some("no concern of this job's"));
    desk.sim.set_config(102, "cores", Some("8"));
    desk.sim.set_power(103, Power::Running);
    let text = fs::read_to_string(&saved).unwrap();
    let (others, last) = text.rsplit_once("cores: 4").unwrap();
    fs::write(&saved, format!("{others}cores: 1{last}")).unwrap();
    desk.run(&format!("submit {} --wait", saved.display())).await.exits(1);
    assert_eq!(desk.job("b:lab:web-1").await["status"], "succeeded");
    for vm in ["web-2", "web-3", "web-4"] {
        assert_eq!(desk.job(&format!("b:lab:{vm}")).await["error"]["code"], "precondition_failed");
        assert!(desk.effects(vm).is_empty());
    }
    let unsaved = desk.site.folder().join("none.yaml");
    desk.feed(&format!("submit - --dry-run --save {}", unsaved.display()), update("k", "web-9", json!({})))
        .await
        .exits(1);
    let both = json!([act("1", "web-1", "stop"), act("2", "web-1", "start")]);
    desk.feed(&format!("submit - --dry-run --save {}", unsaved.display()), both)
        .await
        .exits(2)
        .notes("one change for each VM");
    assert!(!unsaved.exists());
}

#[tokio::test]
async fn a_target_gives_images_names() {
    let mut desk = Desk::with(0, &format!("targets.lab.images.debian-13 = '{CLOUD_IMAGE}'")).await;
    let spec = json!({"image": "debian-13", "disks": {"scsi0": {"size": "8GiB", "storage": "ceph"}}});
    let job = with(update("k", "new", spec), json!({"action": "ensure", "params": {"node": "pve1"}}));
    desk.feed("diff -", &job).await.exits(1).says("lab/new does not exist, and would be made");
    let saved = desk.site.folder().join("plan.yaml");
    desk.feed(
        &format!("submit - --dry-run --save {}", saved.display()),
        with(job.clone(), json!({"key": "saved"})),
    )
    .await
    .exits(0);
    desk.site.set("targets.lab.images.debian-13", "local:import/another.qcow2");
    desk.sim.set_volume("pve1", "local:import/another.qcow2", Some(1 << 30));
    let mut desk = desk.replace_worker().await;
    desk.run(&format!("submit {} --wait", saved.display())).await.exits(1).says("precondition_failed");
    desk.site.set("targets.lab.images.debian-13", CLOUD_IMAGE);
    let desk = desk.replace_worker().await;
    desk.feed("submit - --wait", &job).await.exits(0);
    desk.feed("diff -", &job).await.exits(0);
}
