//! Every write of every action, broken in every way. No run may end `in_doubt`.

use serde_json::{Value, json};
use vmjobs_sim::proxmox::{CLOUD_IMAGE, Guest, Power, Release};
use vmjobs_tests::conformance::{check, check_taking_back, job};

use super::{
    backups::{backup, restore},
    firewall::rule,
    hosting::set_password,
    lab::{Lab, NEW_KEY, SSH_KEY, WEB, clone_as, on_web, update},
    logins::let_ann_in,
};

async fn conforms_on(release: Release, fields: Value, arrange: impl AsyncFn(&Lab)) {
    let job = job(fields);
    check(&job, async || {
        let mut lab = Lab::with(|options| options.release = release).await;
        lab.subject =
            job.vm_spec().proxmox.as_ref().and_then(|own| own.name.clone()).unwrap_or(job.subject().into());
        arrange(&lab).await;
        lab.forget();
        lab
    })
    .await;
}

async fn conforms(fields: Value) {
    conforms_on(Release::V9, fields, async |_| {}).await;
}

async fn conforms_after(earlier: &[Value], fields: Value) {
    conforms_on(Release::V9, fields, async |lab| {
        for job in earlier {
            lab.ok(job.clone()).await;
        }
    })
    .await;
}

fn snapshot(name: &str) -> Value {
    on_web("snapshot", json!({"params": {"snapshot": name}}))
}

#[tokio::test]
async fn create_conforms() {
    let spec = json!({
        "image": CLOUD_IMAGE, "disks": {"scsi0": {"size": "8GiB", "storage": "ceph"}},
        "nics": {"net0": {"network": "vmbr0"}}, "cloud_init": {"user": "me", "password": "hunter2-hunter2"},
        "power": "running",
    });
    conforms(json!({"vm": "new", "action": "create", "spec": spec})).await;
}

#[tokio::test]
async fn clone_conforms() {
    conforms(clone_as("new", json!({"cloud_init": {"ssh_keys": [SSH_KEY]}, "power": "running"}))).await;
}

#[tokio::test]
async fn clone_conforms_where_the_log_does_not_name_the_new_id() {
    conforms_on(Release::V8, clone_as("new", json!({})), async |_| {}).await;
}

#[tokio::test]
async fn ensure_conforms_through_a_clone_that_has_to_move() {
    let params = json!({"from": "tpl-debian", "storage": "local-lvm", "node": "pve3"});
    conforms(json!({"vm": "new", "action": "ensure", "params": params})).await;
}

#[tokio::test]
async fn a_live_update_conforms() {
    conforms(update(json!({"labels": {"team": "web"}, "proxmox": {"cpu": {"limit": 1.5}}}))).await;
}

#[tokio::test]
async fn replacing_an_ssh_key_conforms() {
    let job = update(json!({"cloud_init": {"ssh_keys": [NEW_KEY]}}));
    conforms_on(Release::V9, job, async |lab| let_ann_in(lab).await).await;
}

#[tokio::test]
async fn an_update_of_devices_conforms() {
    let disks = json!({"scsi0": {"size": "20GiB"}, "scsi1": {"size": "4GiB"}});
    conforms(update(json!({"disks": disks, "nics": {"net1": {"network": "vmbr0"}}}))).await;
}

#[tokio::test]
async fn an_update_with_a_restart_conforms() {
    conforms(on_web("update", json!({"spec": {"cpu": {"cores": 4}}, "disruption": "restart"}))).await;
}

#[tokio::test]
async fn an_update_conforms_where_resize_is_no_task() {
    conforms_on(Release::V7, update(json!({"disks": {"scsi0": {"size": "20GiB"}}})), async |_| {}).await;
}

#[tokio::test]
async fn rebuild_conforms() {
    conforms(on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}))).await;
}

#[tokio::test]
async fn delete_conforms() {
    conforms(on_web("delete", json!({"params": {"force": true}}))).await;
}

#[tokio::test]
async fn start_and_stop_conform() {
    conforms(on_web("stop", json!({}))).await;
    conforms_on(Release::V9, on_web("start", json!({})), async |lab| lab.sim.set_power(WEB, Power::Stopped))
        .await;
}

#[tokio::test]
async fn reboot_and_reset_conform_just_after_another() {
    for action in ["reboot", "reset"] {
        conforms_after(&[on_web(action, json!({}))], on_web(action, json!({}))).await;
    }
}

#[tokio::test]
async fn pause_and_resume_conform() {
    conforms(on_web("pause", json!({}))).await;
    conforms_after(&[on_web("pause", json!({}))], on_web("resume", json!({}))).await;
}

#[tokio::test]
async fn snapshot_conforms_with_pruning() {
    conforms_after(
        &[snapshot("n-20260101-020000-1a2b")],
        on_web("snapshot", json!({"params": {"prefix": "n-", "keep": 1}})),
    )
    .await;
}

#[tokio::test]
async fn rollback_conforms() {
    conforms_after(&[snapshot("good")], on_web("rollback", json!({"params": {"snapshot": "good"}}))).await;
}

#[tokio::test]
async fn delete_snapshot_conforms() {
    conforms_after(&[snapshot("old")], on_web("delete_snapshot", json!({"params": {"snapshot": "old"}})))
        .await;
}

#[tokio::test]
async fn migrate_conforms() {
    conforms(on_web("migrate", json!({}))).await;
}

#[tokio::test]
async fn jobs_on_a_vm_under_ha_conform() {
    let mut restart = on_web("update", json!({"spec": {"memory": "4GiB"}, "disruption": "restart"}));
    restart["params"] = json!({"force": true});
    for job in [restart, on_web("migrate", json!({}))] {
        conforms_on(Release::V9, job, async |lab| lab.sim.set_ha(WEB, true)).await;
    }
}

async fn conforms_on_failure(mut fields: Value, on_failure: &str, id: u32) {
    (fields["verify"], fields["on_failure"]) =
        (json!({"agent": true, "timeout": "100ms"}), on_failure.into());
    let job = job(fields);
    check_taking_back(&job, async || {
        let mut lab = Lab::new().await;
        lab.subject = job.subject().into();
        lab.sim.set_guest(id, Guest { hangs_with: Some(("cores".into(), "8".into())), ..Guest::default() });
        lab
    })
    .await;
}

#[tokio::test]
async fn a_revert_on_failure_conforms() {
    let change = json!({"spec": {"cpu": {"cores": 8}}, "disruption": "restart", "params": {"timeout": "1s"}});
    conforms_on_failure(on_web("update", change), "revert", WEB).await;
}

#[tokio::test]
async fn a_delete_on_failure_conforms() {
    conforms_on_failure(clone_as("new", json!({"cpu": {"cores": 8}, "power": "running"})), "delete", 9000)
        .await;
}

#[tokio::test]
async fn backup_conforms_with_pruning() {
    conforms_after(&[backup(json!({}))], backup(json!({"keep": 1}))).await;
}

#[tokio::test]
async fn a_restore_conforms_in_place() {
    conforms_after(&[backup(json!({}))], restore()).await;
}

#[tokio::test]
async fn a_restore_conforms_as_a_new_vm() {
    let job =
        json!({"vm": "new", "action": "restore_backup", "params": {"from": "web-1", "backup": "latest"}});
    conforms_after(&[backup(json!({}))], job).await;
}

#[tokio::test]
async fn a_firewall_conforms() {
    let firewall =
        json!({"inbound": "drop", "rules": {"ssh": rule("accept", 22), "web": rule("accept", 80)}});
    let spec = json!({"firewall": firewall, "nics": {"net0": {"allowed_addresses": ["192.0.2.11"]}}});
    conforms_on(Release::V9, update(spec.clone()), async |lab| lab.sim.set_cluster_firewall(true)).await;
    let less = json!({"firewall": {"rules": {"ssh": null}}, "nics": {"net0": {"allowed_addresses": []}}});
    conforms_on(Release::V9, update(less), async |lab| {
        lab.sim.set_cluster_firewall(true);
        lab.ok(update(spec.clone())).await;
    })
    .await;
}

#[tokio::test]
async fn set_password_conforms() {
    conforms(set_password("root")).await;
}

#[tokio::test]
async fn moving_and_deleting_a_disk_conform() {
    conforms(on_web("move_disk", json!({"params": {"disk": "scsi0", "storage": "local-lvm"}}))).await;
    let earlier = [json!({"size": "1GiB", "storage": "ceph"}), Value::Null]
        .map(|disk| update(json!({"disks": {"scsi1": disk}})));
    conforms_after(&earlier, on_web("delete_disk", json!({"params": {"disk": "ceph:vm-101-disk-1"}}))).await;
}
