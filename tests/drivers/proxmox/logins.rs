//! Who can log in: to a clone, and to a guest whose keys a job has changed.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{CLOUD_IMAGE, Guest, Power, TEMPLATE_ID},
};

use super::lab::{Lab, NEW_KEY, SSH_KEY, WEB, clone_as, on_web, update};

const ANNS_FILE: &str = "/home/ann/.ssh/authorized_keys";
const SNIPPETS: &str = "user=local:snippets/ann.yaml,vendor=local:snippets/all.yaml";

fn keys(keys: &[&str]) -> Value {
    update(json!({"cloud_init": {"ssh_keys": keys}}))
}

/// `web-1` has been up for an hour, and lets `ann` in with [`SSH_KEY`].
pub async fn let_ann_in(lab: &Lab) {
    lab.ok(update(json!({"cloud_init": {"user": "ann", "ssh_keys": [SSH_KEY]}, "power": "stopped"}))).await;
    lab.sim.set_power(WEB, Power::Running);
}

fn accepts(lab: &Lab, key: &str) -> bool {
    lab.sim.guest_files(WEB).values().any(|file| file.contains(key))
}

#[tokio::test]
async fn a_clone_inherits_a_login_only_from_a_template_and_only_if_it_is_given_none() {
    let lab = Lab::new().await;
    let (address, vendor) = ("ip=192.0.2.7/24,gw=192.0.2.1", Some("vendor=local:snippets/all.yaml"));
    let held = [
        ("ciuser", "ann"),
        ("cipassword", "anns"),
        ("sshkeys", "a%20AAAA"),
        ("cicustom", SNIPPETS),
        ("ipconfig0", address),
    ];
    for id in [WEB, TEMPLATE_ID] {
        held.iter().for_each(|(key, value)| lab.sim.set_config(id, key, Some(value)));
    }
    let moved = json!({"user": "bob", "addresses": {"net0": {"ip": "192.0.2.8/24"}}});
    let cases = [
        (
            "tpl-debian",
            json!({}),
            held.map(|(key, value)| Some(if key == "ipconfig0" { "ip=dhcp" } else { value })),
        ),
        ("tpl-debian", json!({"user": "bob"}), [Some("bob"), None, None, vendor, Some("ip=dhcp")]),
        ("web-1", json!({}), [None, None, None, None, Some("ip=dhcp")]),
        ("web-1", moved, [Some("bob"), None, None, None, Some("gw=192.0.2.1,ip=192.0.2.8/24")]),
    ];
    for (number, (from, cloud_init, expected)) in cases.into_iter().enumerate() {
        let (name, spec) = (format!("new-{number}"), json!({"cloud_init": cloud_init, "power": "running"}));
        let job = json!({"vm": name, "action": "clone", "params": {"from": from}, "spec": spec});
        let (forecast, outcome) = lab.dry_and_real(job.clone()).await;
        let clone = lab.sim.vm_named(&name).unwrap();
        assert_eq!(held.map(|(key, _)| clone.get(key)), expected, "{job}");
        assert_eq!(forecast.steps, outcome.steps, "{job}");
    }

    lab.sim.controls.faults.add(Rule::new(Fault::NoEffect).path("/config"));
    let job =
        json!({"vm": "deaf", "action": "clone", "params": {"from": "web-1"}, "spec": {"power": "running"}});
    assert_eq!(lab.run(job).await.failure().code, Code::NotApplied);
    assert_eq!(lab.sim.vm_named("deaf").unwrap().power, Power::Stopped);
}

#[tokio::test]
async fn a_removed_key_leaves_every_file_of_the_guest_and_all_else_stays() {
    let lab = Lab::new().await;
    let_ann_in(&lab).await;
    let (own, elsewhere) = ("# caf\u{e9}\r\nssh-rsa AAAAown ann@home\n", "/etc/ssh/keys/ann");
    lab.sim.set_guest_file(WEB, ANNS_FILE, &format!("{own}{SSH_KEY}"));
    lab.sim.set_guest_file(WEB, "/etc/ssh/sshd_config", "AuthorizedKeysFile /etc/ssh/keys/%u\n");
    lab.sim.set_guest_file(WEB, elsewhere, &format!("from=\"192.0.2.1\" {SSH_KEY}\n"));

    lab.forget();
    lab.ok(keys(&[&SSH_KEY.replace("me@", "renamed@")])).await;
    assert_eq!(lab.kinds(), ["config"]);

    let (forecast, outcome) = lab.dry_and_real(keys(&[NEW_KEY])).await;
    assert_eq!((forecast.steps, outcome.steps.len()), (outcome.steps, 4));
    assert!(!accepts(&lab, SSH_KEY));
    assert_eq!(lab.sim.guest_files(WEB)[ANNS_FILE], format!("{own}{NEW_KEY}\n"));
    assert!(!lab.sim.guest_files(WEB)["/root/.ssh/authorized_keys"].contains(NEW_KEY));

    lab.ok(on_web("update", json!({"spec": {"cloud_init": null}, "disruption": "restart"}))).await;
    assert!(!accepts(&lab, NEW_KEY) && !accepts(&lab, SSH_KEY));
}

#[tokio::test]
async fn a_key_that_cannot_be_taken_from_the_guest_fails_the_job_once_the_new_ones_are_set() {
    type Arrange = fn(&Lab);
    let obstacles: [(&str, Arrange); 4] = [
        ("no guest agent", |lab| lab.sim.set_config(WEB, "agent", None)),
        ("not running", |lab| lab.sim.set_guest(WEB, Guest { agent_down: true, ..Guest::default() })),
        ("stopped", |lab| lab.sim.set_power(WEB, Power::Stopped)),
        ("Permission", |lab| {
            lab.sim.set_privileges("jobs@pve!worker", "/", &["VM.Audit", "VM.Config.Cloudinit"])
        }),
    ];
    for (reason, arrange) in obstacles {
        let lab = Lab::new().await;
        let_ann_in(&lab).await;
        arrange(&lab);
        let finished = lab.run(keys(&[NEW_KEY])).await;
        assert_eq!(finished.outcome.state.as_ref().unwrap()["cloud_init"]["ssh_keys"], json!([NEW_KEY]));
        assert!(finished.outcome.steps[0].contains(reason), "{finished:?}");
        let failure = finished.failure();
        assert!(
            failure.code == Code::NotApplied && failure.message.contains("me@example.com"),
            "{failure:?}"
        );
    }
}

#[tokio::test]
async fn an_agent_that_is_on_its_way_is_waited_for_and_one_that_does_nothing_is_found_out() {
    let lab = Lab::with(|options| options.boot_time = Duration::from_millis(300)).await;
    let_ann_in(&lab).await;
    lab.sim.controls.faults.add(Rule::new(Fault::NoEffect).path("/file-write").times(1));
    assert_eq!(lab.run(keys(&[])).await.failure().code, Code::NotApplied);
    lab.ok(on_web("reboot", json!({}))).await;
    lab.ok(keys(&[])).await;
    assert!(!accepts(&lab, SSH_KEY));
}

#[tokio::test]
async fn a_new_vm_or_boot_disk_needs_no_agent_to_be_rid_of_old_keys() {
    let lab = Lab::new().await;
    let_ann_in(&lab).await;
    lab.sim.set_config(WEB, "agent", None);
    lab.sim.set_config(TEMPLATE_ID, "sshkeys", lab.web().get("sshkeys"));
    lab.ok(clone_as("new", json!({"cloud_init": {"ssh_keys": null}}))).await;
    let spec = json!({"image": CLOUD_IMAGE, "cloud_init": {"ssh_keys": [NEW_KEY]}});
    lab.ok(on_web("rebuild", json!({"spec": spec}))).await;
}

#[tokio::test]
async fn a_file_that_the_agent_emptied_and_then_failed_to_fill_is_written_again() {
    let lab = Lab::new().await;
    let_ann_in(&lab).await;
    let (roots_file, own) = ("/root/.ssh/authorized_keys", "ssh-rsa AAAAown root@home\n");
    lab.sim.set_guest_file(WEB, roots_file, &format!("{own}{SSH_KEY}\n"));
    lab.sim.set_guest(WEB, Guest { breaks_next_file_write: true, ..Guest::default() });
    lab.ok(keys(&[NEW_KEY])).await;
    assert_eq!(lab.sim.guest_files(WEB)[roots_file], own);
}

#[tokio::test]
async fn the_new_keys_work_at_once_also_where_their_account_is_yet_to_be_made() {
    let lab = Lab::new().await;
    let_ann_in(&lab).await;
    lab.ok(update(json!({"cloud_init": {"user": "bob", "ssh_keys": [NEW_KEY]}}))).await;
    assert!(accepts(&lab, NEW_KEY) && !accepts(&lab, SSH_KEY));
}
