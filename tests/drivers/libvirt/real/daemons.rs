//! What only a system daemon has: logins, networks and bridges. No guest here boots anything.

use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_engine::{Call, Fault, Finding, Platform};
use vmjobs_schemas::Code;
use vmjobs_tests::conformance::{apply, job};

use super::Lab;
use crate::libvirt::daemon::driver;

#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn ssh_and_tls_let_the_worker_in_and_a_refusal_is_told_from_a_host_that_is_away() {
    let Some(lab) = Lab::find() else { return };
    for url in [lab.ssh_url("kvm1", "jobs"), lab.tls_url("kvm1", "jobs"), lab.tls_url("kvm2", "jobs")] {
        let findings = driver(json!({"url": url})).check().await;
        let has_kvm = matches!(findings[..], [Finding::Good(_), Finding::Good(_), Finding::Good(_)]);
        let lacks_kvm = matches!(findings[..], [Finding::Good(_), Finding::Warning(_), Finding::Good(_)]);
        assert!(if lab.read("accel") == "kvm" { has_kvm } else { lacks_kvm }, "{url}: {findings:?}");
    }

    let refusals = [
        (lab.ssh_url("kvm1", "stranger"), Code::Unauthorized, "Permission denied"),
        (lab.ssh_url("impostor", "jobs"), Code::Unauthorized, "Host key verification failed"),
        (lab.ssh_url("kvm1:9", "jobs"), Code::Unreachable, "Connection refused"),
        (lab.tls_url("kvm1", "stranger"), Code::Unauthorized, "this client's certificate"),
        (lab.tls_url("kvm2", "forged"), Code::Unauthorized, "this client's certificate"),
        (lab.tls_url("kvm1", "absent"), Code::Unauthorized, "Cannot read CA certificate"),
        (lab.tls_url("impostor", "jobs"), Code::Unauthorized, "verify peer's certificate"),
        (lab.tls_url("kvm1:9", "jobs"), Code::Unreachable, "Connection refused"),
    ];
    for (url, code, words) in refusals {
        let driver = driver(json!({"url": url}));
        // So that its jobs wait, and use no attempts.
        let Err(Fault::Down(failure)) = driver.ping().await else { panic!("{url} is not down") };
        assert!(failure.code == code && failure.message.contains(words), "{url}: {failure:?}");
        let findings = driver.check().await;
        let is_problem = matches!(findings[..], [Finding::Problem(_)]);
        assert_eq!(is_problem, code == Code::Unauthorized, "{url}: {findings:?}");
    }
    assert!(!lab.read("kvm1/sshd.log").contains("Failed password"), "ssh tried passwords");
}

#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn a_nic_moves_only_to_what_the_host_has_and_leaves_open_vswitch_behind() {
    let Some(lab) = Lab::find() else { return };
    let on_switch =
        "<interface type='bridge'><source bridge='ovs0'/><virtualport type='openvswitch'/></interface>";
    lab.define("kvm1", "wired", &on_switch.repeat(2)).await;
    let nodes =
        json!({"kvm1": {"url": lab.ssh_url("kvm1", "jobs")}, "kvm2": {"url": lab.ssh_url("kvm2", "jobs")}});
    let driver = driver(json!({"nodes": nodes}));
    let run = async |mut fields: Value| {
        fields["vm"] = "wired".into();
        apply(&driver, &job(fields)).await
    };
    let connect = |first: &str, second: &str| json!({"action": "update", "spec": {"nics": {"net0": {"network": first}, "net1": {"network": second}}}});

    let stranded = run(json!({"action": "migrate"})).await;
    assert!(!stranded.outcome.changed && stranded.failure().message.contains("kvm2 has no bridge `ovs0`"));
    for absent in ["bridge:br9", "bridge:lo", "nowhere"] {
        let refused = run(connect(absent, "default")).await;
        assert!(!refused.outcome.changed && refused.failure().code == Code::NotFound, "{absent}");
    }
    run(connect("bridge:br0", "default")).await.success();
    lab.virsh("kvm1", "start wired --paused").await;

    let swapped = run(connect("default", "bridge:br0")).await.success();
    assert!(!swapped.reboot_required && swapped.warnings.is_empty(), "{swapped:?}");
    let table = lab.virsh("kvm1", "domiflist wired").await;
    let sources: Vec<_> = table.lines().filter_map(|row| row.split_whitespace().nth(2)).collect();
    assert_eq!(sources, ["default", "br0"]);
    lab.virsh("kvm1", "destroy wired").await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn another_hosts_file_at_the_same_path_is_not_taken_for_the_vms_disk() {
    let Some(lab) = Lab::find() else { return };
    lab.define("kvm1", "namesake", "").await;
    lab.make_pool("kvm2", "namesake").await;
    lab.virsh("kvm2", "vol-create-as namesake disk 1M --format qcow2").await;
    let nodes =
        json!({"kvm1": {"url": lab.tls_url("kvm1", "jobs")}, "kvm2": {"url": lab.ssh_url("kvm2", "jobs")}});
    let (driver, migrate) = (driver(json!({"nodes": nodes})), json!({"vm": "namesake", "action": "migrate"}));
    let stopped = apply(&driver, &job(migrate.clone())).await.failure();
    assert!(stopped.message.contains("`vda` where kvm2 does not see it"), "{stopped}");

    let theirs =
        || std::fs::metadata(lab.path("kvm2/lib/libvirt/namesake/disk")).unwrap().modified().unwrap();
    let before = theirs();
    lab.virsh("kvm1", "start namesake --paused").await;
    apply(&driver, &job(migrate)).await.success();
    assert!(lab.virsh("kvm2", "domblklist namesake").await.contains("/namesake-vda-"));
    assert_eq!((theirs(), lab.files("kvm1/lib/libvirt/namesake")), (before, Vec::new()));
    lab.virsh("kvm2", "destroy namesake").await;
}

/// libvirt waits 30 s for the lock before it gives up.
#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn a_lock_that_times_out_in_another_language_makes_the_job_wait() {
    let Some(lab) = Lab::find() else { return };
    lab.define("kvm2", "locked", "").await;
    let backup = lab.path("backup.xml");
    let xml = "<domainbackup mode='pull'><server transport='tcp' name='127.0.0.1' port='10809'/>
      <disks><disk name='vda' type='file'><scratch file='/var/lib/libvirt/locked/scratch'/></disk></disks></domainbackup>";
    std::fs::write(&backup, xml).unwrap();
    lab.virsh("kvm2", &format!("start locked --paused; backup-begin locked {backup}")).await;

    // As if the backup had begun between the job's last read and its write.
    let (uuid, job) =
        (lab.virsh("kvm2", "domuuid locked").await, job(json!({"vm": "locked", "action": "read"})));
    let step = json!({"node": "kvm2", "vm": uuid.trim(), "write": {"op": "snapshot", "name": "late"}});
    let (spec, id) = (job.spec_or_empty(), Uuid::nil());
    let call = Call { vm: "locked", password: None, spec, marker: id, token: id, elapsed: Duration::ZERO };
    let sent = driver(json!({"url": lab.tls_url("kvm2", "jobs")})).send(&step, &call).await;
    assert!(matches!(&sent, Err(Fault::Busy(why, _)) if why.message.ends_with("backup")), "{sent:?}");
    lab.virsh("kvm2", "destroy locked").await;
}
