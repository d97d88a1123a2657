//! Logins stay out of sight and out of clones, and a change to cloud-init reaches the guest or says that it cannot.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::kube::SECRET;
use vmjobs_sim::kubevirt::{VM, sample_vm};

use super::large_user_data;
use crate::kube::api_server::real;
use crate::kube::lab::{Lab, WEB};

const ANN: &str = "ssh-ed25519 AAAAann ann";
const BOB: &str = "ssh-ed25519 AAAAbob bob";

fn update(cloud_init: Value) -> Value {
    json!({"action": "update", "spec": {"cloud_init": cloud_init}})
}

async fn template(lab: &Lab, vm: &str) -> Value {
    lab.get(VM, vm).await.unwrap()["spec"]["template"]["spec"].take()
}

/// The user and network documents that the guest is given, wherever they are kept.
async fn documents(lab: &Lab, vm: &str) -> String {
    let source = template(lab, vm).await["volumes"][1]["cloudInitNoCloud"].take();
    let user = match source["secretRef"]["name"].as_str() {
        Some(secret) => {
            let secret = lab.get(SECRET, secret).await.unwrap();
            String::from_utf8(BASE64_STANDARD.decode(secret["data"]["userdata"].as_str().unwrap()).unwrap())
                .unwrap()
        }
        None => source["userData"].as_str().unwrap().to_owned(),
    };
    user + source["networkData"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn a_password_or_user_data_is_never_in_the_vm() {
    let lab = Lab::kubevirt(real()).await;
    let login = json!({"user": "debian", "password": "hunter2-hunter2"});
    lab.succeeds(json!({"action": "create", "spec": {"memory": "1GiB", "disks": {"root": {"size": "1GiB"}}, "cloud_init": login}}))
        .await;
    for change in [login, json!({"ssh_keys": [ANN]}), json!({"user_data": "#!/bin/sh\necho hunter2"})] {
        let outcome = lab.succeeds(update(change.clone())).await;
        assert!(!json!([outcome, lab.get(VM, WEB).await]).to_string().contains("hunter2"), "{change}");
        assert!(documents(&lab, WEB).await.contains("hunter2"), "{change}");
        lab.assert_plans_nothing(&json!({"cloud_init": change})).await;
    }
    let moved = lab.succeeds(update(json!({"user_data": large_user_data()}))).await;
    assert_eq!(
        json!(moved.changes),
        json!([{"path": "cloud_init.user_data", "from": "(hidden)", "to": "(hidden)"}])
    );
    lab.succeeds(update(Value::Null)).await;
    assert_eq!(template(&lab, WEB).await["domain"]["devices"]["disks"].as_array().unwrap().len(), 1);
    lab.succeeds(json!({"action": "delete"})).await;
    assert_eq!(lab.list(SECRET).await, [Value::Null; 0]);
}

#[tokio::test]
async fn without_the_right_to_secrets_only_a_password_is_refused() {
    let lab = Lab::kubevirt(None).await;
    lab.deny("get", "secrets").await.unwrap();
    let create = |login| json!({"action": "create", "spec": {"memory": "1GiB", "cloud_init": login}});
    lab.refuses(create(json!({"password": "hunter2-hunter2"})), Code::PermissionDenied, "secrets").await;
    lab.succeeds(create(json!({"user": "debian", "ssh_keys": [ANN]}))).await;
}

#[tokio::test]
async fn a_password_that_is_inline_moves_when_that_needs_no_restart() {
    let (lab, mut vm, script) =
        (Lab::kubevirt(None).await, sample_vm(WEB, "Always"), "#!/bin/sh\necho hunter2");
    let spec = &mut vm["spec"]["template"]["spec"];
    spec["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "ci", "cloudInitNoCloud": {"userData": script}}));
    spec["domain"]["devices"]["disks"].as_array_mut().unwrap().push(json!({"name": "ci"}));
    lab.add_vm(vm).await;
    let (before, same) = (template(&lab, WEB).await, update(json!({"user_data": script})));
    assert!(!lab.succeeds(same.clone()).await.changed);
    lab.succeeds(json!({"action": "stop"})).await;
    lab.succeeds(same).await;
    let after = template(&lab, WEB).await;
    assert!(!after.to_string().contains("hunter2") && after["domain"] == before["domain"], "{after}");
}

#[tokio::test]
async fn a_clone_has_a_login_only_from_its_job_or_from_a_template() {
    let lab = Lab::kubevirt(real()).await;
    lab.add_vm(sample_vm(WEB, "Always")).await;
    let address = json!({"default": {"ip": "192.0.2.10/24"}});
    lab.succeeds(update(
        json!({"user": "ann", "password": "hunter2-hunter2", "ssh_keys": [ANN], "addresses": address}),
    ))
    .await;
    let mut spec = template(&lab, WEB).await;
    spec["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "answers", "sysprep": {"secret": {"name": "anns"}}}));
    spec["domain"]["devices"]["disks"].as_array_mut().unwrap().push(json!({"name": "answers", "cdrom": {}}));
    let keys = json!({"source": {"secret": {"secretName": "anns"}}, "propagationMethod": {"noCloud": {}}});
    spec["accessCredentials"] = json!([{"sshPublicKey": keys}]);
    let metadata = json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}});
    lab.patch(VM, WEB, json!({"metadata": metadata, "spec": {"template": {"spec": spec}}})).await.unwrap();

    let all = [ANN, "hunter2", "192.0.2.10", "AAAAbob", "anns", "ssh_deletekeys", "vmjobs.io/template"];
    let bob = json!({"cloud_init": {"ssh_keys": [BOB]}});
    for (vm, is_template, spec, expected) in [
        ("a", "false", json!({}), &[][..]),
        ("b", "false", bob.clone(), &["AAAAbob"]),
        ("c", "true", bob, &["192.0.2.10", "AAAAbob"]),
        ("d", "true", json!({}), &[ANN, "hunter2", "192.0.2.10", "anns"]),
    ] {
        lab.update(json!({"labels": {"vmjobs.io/template": is_template}})).await;
        let job = |dry_run| json!({"vm": vm, "action": "clone", "params": {"from": WEB}, "spec": spec, "dry_run": dry_run});
        let (forecast, made) = (lab.succeeds(job(true)).await, lab.succeeds(job(false)).await);
        let [forecast, made] = [forecast, made]
            .map(|it| Vec::from_iter(it.changes.into_iter().filter(|it| it.path.starts_with("cloud_init"))));
        assert_eq!(forecast, made, "{vm}");
        let stored = lab.get(VM, vm).await.unwrap().to_string();
        assert!(!stored.contains("hunter2"), "{stored}");
        let held = stored + &documents(&lab, vm).await;
        assert_eq!(Vec::from_iter(all.into_iter().filter(|part| held.contains(part))), expected, "{vm}");
    }
    lab.succeeds(json!({"action": "delete", "params": {"force": true}})).await;
    assert!(documents(&lab, "d").await.contains("hunter2"), "the clone has a Secret of its own");
}

#[tokio::test]
async fn a_clone_takes_its_sources_keys_off_the_disk_once() {
    let lab = Lab::with_vm("Always").await;
    let keys = Vec::from_iter(
        (0..20).map(|n| format!("ssh-rsa AAAAB3{}{n:030}= it's $(me), a: b", "x".repeat(500))),
    );
    lab.succeeds(update(json!({"ssh_keys": keys}))).await;
    // The first clone never boots, so the second has the same keys on its disk.
    for (vm, from, spec) in [("a", WEB, json!({})), ("b", "a", json!({"cloud_init": {"ssh_keys": [BOB]}}))] {
        lab.succeeds(json!({"vm": vm, "action": "clone", "params": {"from": from}, "spec": spec})).await;
    }
    let document: Value = serde_json::from_str(documents(&lab, "b").await.lines().last().unwrap()).unwrap();
    let mut command: Vec<String> = serde_json::from_value(document["bootcmd"][0].clone()).unwrap();

    let guest = tempfile::tempdir().unwrap();
    let (root, places) = (guest.path().display(), "etc=/etc data=/var/lib/cloud/data\n");
    command[2] = format!("etc={root} data={root}\n{}", command[2].strip_prefix(places).unwrap());
    let write = |file: &str, text: &str| {
        let path = guest.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    write("passwd", &format!("ann:x:1000:1000::{root}/ann:/bin/sh\n"));
    write("ssh/sshd_config", &format!("AuthorizedKeysFile {root}/keys/%u\n"));
    let (files, all) = (["ann/.ssh/authorized_keys", "keys/ann"], format!("{}\n{BOB}\n", keys.join("\n")));
    for expected in [format!("{BOB}\n"), all.clone()] {
        files.iter().for_each(|file| write(file, &all));
        assert!(std::process::Command::new(&command[0]).args(&command[1..]).status().unwrap().success());
        for file in files {
            assert_eq!(std::fs::read_to_string(guest.path().join(file)).unwrap(), expected, "{file}");
        }
    }

    let raw = json!({"cloud_init": {"user_data": "#!/bin/sh"}});
    let clone = json!({"vm": "c", "action": "clone", "params": {"from": WEB}, "spec": raw});
    lab.fails(clone, Code::NotApplied, "").await;
}

#[tokio::test]
async fn a_change_makes_cloud_init_run_again_and_keep_the_host_keys() {
    let lab = Lab::with_vm("Always").await;
    let instance_id = async || template(&lab, WEB).await["domain"]["firmware"]["uuid"].take();
    let mut ids = vec![instance_id().await];
    for change in [json!({"password": "hunter2-hunter2"}), json!({"password": null}), json!({"user": "ann"})]
    {
        assert!(lab.succeeds(update(change.clone())).await.reboot_required);
        assert!(!ids.contains(&instance_id().await), "{change}");
        assert!(documents(&lab, WEB).await.contains(r#""ssh_deletekeys":false"#), "{change}");
        ids.push(instance_id().await);
        assert!(!lab.succeeds(update(change)).await.changed);
    }

    // The guest has yet to get these, also in a snapshot that is taken now.
    for action in ["snapshot", "rollback"] {
        lab.succeeds(json!({"action": action, "params": {"snapshot": "staged"}})).await;
    }
    assert_eq!(Some(&instance_id().await), ids.last());

    let mut script = json!({"user_data": "#!/bin/sh\nmkfs /dev/vdb"});
    lab.succeeds(update(script.clone())).await;
    lab.refuses(update(json!({"user": "root"})), Code::Unsupported, "user data of its own").await;
    script["addresses"] = json!({"default": {"ip": "192.0.2.10/24"}});
    lab.refuses(update(json!({"addresses": script["addresses"]})), Code::InvalidSpec, "user data again")
        .await;
    lab.succeeds(update(script)).await;
    lab.succeeds(update(json!({"user": "root", "user_data": null}))).await;
    assert_eq!(lab.state().await["cloud_init"]["user"], "root");
}

#[tokio::test]
async fn a_key_that_the_guest_keeps_is_named() {
    let lab = Lab::with_vm("Halted").await;
    lab.succeeds(update(json!({"ssh_keys": [BOB]}))).await;
    // It has never booted with Bob's.
    lab.succeeds(update(json!({"ssh_keys": [ANN]}))).await;
    for action in ["start", "stop"] {
        lab.succeeds(json!({"action": action})).await;
    }
    lab.succeeds(update(json!({"ssh_keys": ["ssh-ed25519 AAAAann renamed", BOB]}))).await;
    lab.fails(update(json!({"ssh_keys": [BOB]})), Code::NotApplied, "AAAAann renamed").await;
    assert_eq!(lab.state().await["cloud_init"]["ssh_keys"], json!([BOB]));
    lab.succeeds(update(json!({"user_data": format!("#cloud-config\nssh_authorized_keys: ['{BOB}']")})))
        .await;
    lab.fails(update(Value::Null), Code::NotApplied, "AAAAbob").await;
}

#[tokio::test]
async fn an_address_for_one_nic_leaves_the_first_its_dhcp() {
    let lab = Lab::with_vm("Halted").await;
    let (lan, fixed) =
        (json!({"network": "lan", "mac": "52:54:00:00:00:02"}), json!({"ip": "192.0.2.10/24"}));
    let mut spec = json!({"nics": {"lan": lan}, "cloud_init": {"addresses": {"lan": fixed}}});
    lab.refuses(json!({"action": "update", "spec": spec}), Code::InvalidSpec, "spec.nics.default.mac").await;
    spec["nics"]["default"] = json!({"mac": "52:54:00:00:00:01"});
    lab.update(spec).await;
    let both = json!({"default": {"ip": "dhcp"}, "lan": fixed});
    assert_eq!(lab.state().await["cloud_init"]["addresses"], both);
    for (change, expected) in [
        (json!({"default": null}), both),
        (json!({"default": null, "lan": null}), Value::Null),
        (json!({"default": {"ip6": "auto"}}), json!({"default": {"ip": "dhcp", "ip6": "auto"}})),
    ] {
        let state = lab.succeeds(update(json!({"addresses": change}))).await.state.unwrap();
        assert_eq!(state["cloud_init"]["addresses"], expected, "{change}");
    }
}
