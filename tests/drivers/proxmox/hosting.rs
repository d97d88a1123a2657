//! Limits, media, firmware, passwords, and moving and destroying disks.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{Guest, Power};

use super::lab::{Lab, WEB, on_web, update};

pub const ISO: &str = "local:iso/rescue.iso";

pub fn set_password(user: &str) -> Value {
    on_web("set_password", json!({"params": {"user": user, "password": "hunter2 & more"}}))
}

fn options(lab: &Lab, key: &str) -> Vec<String> {
    let mut options: Vec<_> = lab.web().get(key).unwrap().split(',').skip(1).map(String::from).collect();
    options.sort();
    options
}

#[tokio::test]
async fn limits_reach_a_running_guest_and_go_again() {
    let lab = Lab::new().await;
    let spec = json!({
        "disks": {"boot": {"iops": 2000, "bandwidth": "200MiB/s"}},
        "nics": {"net0": {"rate": "200Mbit/s", "connected": false}},
    });
    let (dry, real) = lab.dry_and_real(update(spec.clone())).await;
    assert!(dry.changes == real.changes && real.changes.len() == 4 && !real.reboot_required, "{real:?}");
    assert_eq!(options(&lab, "scsi0"), ["iops=2000", "mbps=200", "size=10G"]);
    assert!(options(&lab, "net0").iter().any(|it| it == "link_down=1"));
    let rate: f64 = options(&lab, "net0").pop().unwrap().strip_prefix("rate=").unwrap().parse().unwrap();
    assert!((rate * 1024.0 * 1024.0 - 25e6).abs() < 2.0, "{rate}");
    assert!(!lab.ok(update(spec)).await.changed);

    let none = json!({"disks": {"scsi0": {"iops": null, "bandwidth": null}}, "nics": {"net0": {"rate": null, "connected": null}}});
    lab.ok(update(none)).await;
    assert_eq!([options(&lab, "scsi0"), options(&lab, "net0")], [["size=10G"], ["bridge=vmbr0"]]);
}

#[tokio::test]
async fn a_medium_and_a_boot_order_have_to_exist() {
    let lab = Lab::new().await;
    let insert = update(json!({"cdroms": {"ide3": {"image": ISO}}}));
    lab.foresees(insert.clone(), Code::NotFound, "rescue.iso").await;
    lab.foresees(update(json!({"boot_order": ["ide3"]})), Code::InvalidSpec, "ide3").await;
    lab.sim.set_volume("pve1", ISO, Some(1 << 20));
    assert!(lab.ok(insert).await.reboot_required, "a drive cannot be plugged in");
    lab.ok(on_web("reboot", json!({}))).await;
    assert!(!lab.ok(update(json!({"cdroms": {"ide3": {"image": null}}}))).await.reboot_required);
    assert_eq!(lab.web().get("ide3"), Some("none,media=cdrom"));
}

#[tokio::test]
async fn an_installed_system_keeps_its_firmware_and_its_tpm() {
    let lab = Lab::new().await;
    lab.foresees(update(json!({"firmware": "uefi"})), Code::UnsafeChange, "installed for bios").await;
    let copy = json!({"vm": "new", "action": "clone", "params": {"from": "tpl-debian"}, "spec": {"firmware": "uefi"}});
    lab.foresees(copy, Code::UnsafeChange, "installed for bios").await;
    lab.ok(on_web("update", json!({"spec": {"tpm": true}, "disruption": "restart"}))).await;
    assert!(lab.web().get("tpmstate0").unwrap().contains("version=v2.0"));
    lab.foresees(update(json!({"tpm": false})), Code::UnsafeChange, "may hold the keys").await;
}

#[tokio::test]
async fn a_password_is_set_with_no_reboot_and_shown_nowhere() {
    let lab = Lab::new().await;
    let (dry, real) = lab.dry_and_real(set_password("root")).await;
    assert_eq!(lab.sim.guest_password(WEB, "root").as_deref(), Some("hunter2 & more"));
    assert!(real.changed && !real.disruptive && !json!([dry, real]).to_string().contains("hunter2"));
    assert!(
        lab.run(set_password("nobody-here")).await.failure().message.contains("failed to set user password")
    );

    lab.sim.set_guest(WEB, Guest { agent_down: true, ..Guest::default() });
    let mut impatient = set_password("root");
    impatient["params"]["timeout"] = "10ms".into();
    lab.refuses(impatient, Code::InvalidState, "agent does not answer").await;
    lab.sim.set_power(WEB, Power::Stopped);
    lab.foresees(set_password("root"), Code::InvalidState, "it is stopped").await;
}

#[tokio::test]
async fn a_disk_moves_live_and_only_a_detached_one_is_destroyed() {
    let lab = Lab::new().await;
    let moving = on_web("move_disk", json!({"params": {"disk": "boot", "storage": "local-lvm"}}));
    let (dry, real) = lab.dry_and_real(moving.clone()).await;
    assert!(
        dry.destroys == real.destroys && real.destroys[0].name == "ceph:vm-101-disk-0" && !real.disruptive
    );
    assert!(lab.web().get("scsi0").unwrap().starts_with("local-lvm:") && !lab.ok(moving).await.changed);

    lab.ok(update(json!({"disks": {"scsi1": {"size": "1GiB", "storage": "ceph"}}}))).await;
    let volume = lab.web().get("scsi1").unwrap().split(',').next().unwrap().to_owned();
    let delete = |disk: &str| on_web("delete_disk", json!({"params": {"disk": disk}}));
    for name in ["scsi1", &volume] {
        lab.foresees(delete(name), Code::NotFound, "detached").await;
    }
    let detached = lab.ok(update(json!({"disks": {"scsi1": null}}))).await;
    assert_eq!(detached.resource.unwrap().details["detached"], json!([volume]));
    assert_eq!(lab.dry_and_real(delete(&volume)).await.1.destroys[0].name, volume);
    assert!(!lab.sim.volumes(WEB).contains_key(&volume));
}

#[tokio::test]
async fn a_read_includes_only_what_it_is_asked_for() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "one"}}))).await;
    let read = async |include: Value| {
        lab.ok(on_web("read", json!({"params": {"include": include}}))).await.resource.unwrap()
    };
    let all = read(json!(["snapshots", "backups", "usage"])).await;
    assert!(matches!(&all.snapshots.unwrap()[..], [one] if one.name == "one" && one.taken_at.is_some()));
    assert!(all.backups == Some(vec![]) && all.usage.is_some_and(|usage| *usage != Default::default()));
    let plain = read(json!([])).await;
    assert!(plain.snapshots.is_none() && plain.backups.is_none() && plain.usage.is_none());
}
