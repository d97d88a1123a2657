//! Each field writes and reads back, and each trap in KubeVirt's API is avoided.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Job, Power};
use vmjobs_sim::kubevirt::{CLAIM, DATA_VOLUME, VM, sample_vm};

use super::{IMAGE, NEWER_IMAGE, full_spec};
use crate::kube::{
    api_server::{Real, real, real_with_schemas},
    lab::{Lab, WEB, assert_contains},
};

async fn template(lab: &Lab) -> Value {
    lab.get(VM, WEB).await.unwrap()["spec"]["template"]["spec"].clone()
}

fn update(spec: Value) -> Value {
    json!({"action": "update", "spec": spec})
}

async fn round_trip(real: Option<&Real>) {
    let lab = Lab::kubevirt(real).await;
    let created = lab.succeeds(json!({"action": "create", "spec": full_spec()})).await;
    let state = created.state.unwrap();
    assert_contains(&state, &full_spec());
    lab.assert_plans_nothing(&full_spec()).await;
    lab.assert_plans_nothing(&state).await;
    let stores = lab.controls.requests.writes().into_iter().filter(|write| write.method != "PUT");
    assert!(stores.map(|write| write.query).all(|query| query.contains("fieldValidation=Strict")));

    let stored = template(&lab).await;
    let domain = json!({
        "cpu": {"sockets": 2, "cores": 2, "threads": 1, "model": "host-passthrough", "dedicatedCpuPlacement": true},
        "memory": {"guest": "4Gi"},
        "firmware": {"bootloader": {"efi": {"secureBoot": true, "persistent": true}}},
        "features": {"smm": {"enabled": true}},
        "devices": {"tpm": {"persistent": true}},
        "resources": {"requests": {"cpu": "4", "memory": "4Gi"}, "limits": {"cpu": "4", "memory": "5Gi"}},
    });
    let networks = json!([
        {"name": "default", "pod": {}},
        {"name": "fast", "multus": {"networkName": "sriov-net"}},
        {"name": "storage", "multus": {"networkName": "infra/storage-net"}},
    ]);
    assert_contains(&stored, &json!({"domain": domain, "networks": networks}));
    let interface = json!({
        "name": "default", "masquerade": {}, "model": "virtio", "macAddress": "52:54:00:12:34:56", "bootOrder": 2,
        "pciAddress": "0000:81:00.1", "ports": full_spec()["kubevirt"]["nics"]["default"]["ports"],
    });
    assert_eq!(stored["domain"]["devices"]["interfaces"][0], interface);
}

#[tokio::test]
async fn a_full_spec_reads_back_and_then_plans_nothing() {
    round_trip(None).await;
}

#[tokio::test]
async fn a_full_spec_passes_the_vendors_schema_under_strict_validation() {
    let Some(real) = real_with_schemas() else { return };
    round_trip(Some(real)).await;
}

#[tokio::test]
async fn the_example_runs() {
    let outcomes = Lab::kubevirt(None).await.run_example().await;
    let made = outcomes[0].resource.as_ref().unwrap();
    assert_eq!((made.power, made.addresses.len()), (Some(Power::Running), 2));
    assert!(outcomes.iter().all(|outcome| outcome.changed));
}

#[tokio::test]
async fn a_write_keeps_what_the_job_does_not_name() {
    let lab = Lab::kubevirt(real()).await;
    let mut vm = sample_vm(WEB, "Halted");
    vm["metadata"]["labels"] = json!({"theirs": "1"});
    let spec = &mut vm["spec"]["template"]["spec"];
    spec["tolerations"] = json!([{"key": "gpu", "operator": "Exists"}]);
    spec["domain"]["cpu"]["features"] = json!([{"name": "pcid", "policy": "require"}]);
    spec["domain"]["devices"]["disks"][0]["cache"] = "none".into();
    // In another order than their networks.
    spec["domain"]["devices"]["interfaces"] = json!([{"name": "b", "binding": {"name": "vdpa"}, "tag": "t"}, {"name": "default", "masquerade": {}, "acpiIndex": 3}]);
    spec["networks"] =
        json!([{"name": "default", "pod": {}}, {"name": "b", "multus": {"networkName": "net-b"}}]);
    lab.add_vm(vm).await;
    assert_contains(
        &lab.state().await,
        &json!({"nics": {"b": {"network": "net-b"}, "default": {"network": "pod"}}}),
    );

    let mut expected = template(&lab).await;
    lab.update(json!({"cpu": {"cores": 8}, "nics": {"b": {"model": "igb"}}, "labels": {"ours": "2"}})).await;
    expected["domain"]["cpu"]["cores"] = 8.into();
    expected["domain"]["devices"]["interfaces"][0]["model"] = "igb".into();
    assert_eq!(template(&lab).await, expected);
    assert_eq!(lab.state().await["labels"], json!({"theirs": "1", "ours": "2"}));

    let patch: Value = serde_json::from_str(&lab.controls.requests.writes()[0].body).unwrap();
    assert!(patch["metadata"]["resourceVersion"].is_string());
    assert!(patch["metadata"]["annotations"]["receipts.vmjobs.io/recent"].is_string());
}

#[tokio::test]
async fn quantities_are_compared_by_value() {
    let lab = Lab::with_vm("Halted").await;
    let resources = json!({"requests": {"cpu": "0.5", "memory": "1073741824"}});
    lab.patch(VM, WEB, json!({"spec": {"template": {"spec": {"domain": {"resources": resources}}}}}))
        .await
        .unwrap();
    let kubevirt = json!({"cpu": {"requests": "500m"}, "memory": {"requests": "1GiB"}});
    lab.assert_plans_nothing(&json!({"memory": "2048MiB", "kubevirt": kubevirt})).await;
}

#[tokio::test]
async fn memory_that_is_given_only_as_a_request_reads_back() {
    let lab = Lab::kubevirt(None).await;
    let created = lab
        .succeeds(json!({"action": "create", "spec": {"kubevirt": {"memory": {"requests": "1GiB"}}}}))
        .await;
    assert_eq!(created.state.unwrap()["memory"], "1GiB");
    lab.assert_plans_nothing(&lab.state().await).await;
    for (spec, requests) in [
        (json!({"memory": "16GiB"}), "16GiB"),
        (json!({"memory": "8GiB", "kubevirt": {"memory": {"requests": "4GiB"}}}), "4GiB"),
        (json!({"memory": "12GiB"}), "4GiB"),
    ] {
        assert_eq!(lab.update(spec).await.state.unwrap()["kubevirt"]["memory"]["requests"], requests);
    }
}

#[tokio::test]
async fn a_vm_that_lists_no_nic_keeps_the_one_that_it_has() {
    let lab = Lab::kubevirt(None).await;
    let (extra, pod) = (json!({"network": "storage"}), json!({"network": "pod"}));
    for (vm, power, nics, expected) in [
        ("a", "running", json!({"extra": extra}), json!({"default": pod, "extra": extra})),
        ("b", "stopped", json!({"extra": extra}), json!({"default": pod, "extra": extra})),
        ("c", "stopped", json!({"main": pod}), json!({"main": pod})),
        ("d", "stopped", json!({"default": null, "extra": extra}), json!({"extra": extra})),
        ("e", "stopped", json!({"default": null}), Value::Null),
    ] {
        lab.succeeds(json!({"vm": vm, "action": "create", "spec": {"memory": "1GiB", "power": power}})).await;
        let job = |dry_run| json!({"vm": vm, "action": "update", "spec": {"nics": nics}, "dry_run": dry_run});
        let (forecast, done) = (lab.succeeds(job(true)).await, lab.succeeds(job(false)).await);
        assert!(done.changed && !done.reboot_required && !forecast.reboot_required, "{vm}");
        assert_eq!(done.state.unwrap()["nics"], expected, "{vm}");
    }
}

#[tokio::test]
async fn what_a_preference_fills_in_is_left_to_it() {
    let (lab, mut vm) = (Lab::kubevirt(None).await, sample_vm(WEB, "Always"));
    vm["spec"]["preference"] = json!({"name": "windows.11"});
    vm["spec"]["template"]["spec"]["domain"]["devices"]["disks"][0] = json!({"name": "root"});
    lab.add_vm(vm).await;
    assert!(lab.update(json!({"disks": {"data": {"size": "1GiB"}}})).await.reboot_required);
    assert_eq!(template(&lab).await["domain"]["devices"]["disks"][1], json!({"name": "data", "disk": {}}));
    lab.assert_plans_nothing(&json!({"nics": {"default": {"model": null}}})).await;
}

#[test]
fn what_kubevirt_has_dropped_or_would_refuse_is_refused_offline() {
    let nic = |nic: Value| json!({"nics": {"default": nic}});
    for (block, words) in [
        (nic(json!({"binding": "slirp"})), "passt"),
        (nic(json!({"binding": "genie"})), "Multus"),
        (nic(json!({"boot_order": 0})), "counted from 1"),
        (nic(json!({"ports": [80]})), "expected a map"),
        (nic(json!({"ports": [{"port": 0}]})), "between 1 and 65535"),
        (nic(json!({"pci_address": "81:00.1"})), "PCI address"),
        (json!({"run_strategy": "Sometimes"}), "unknown value"),
        (json!({"memory": {"requests": "2GB"}}), "2GiB"),
        (json!({"cpu": {"limits": "0.0001"}}), "thousandths"),
        (json!({"instance_labels": {"kubevirt.io/nodeName": "a"}}), "keeps this label"),
        (json!({"annotations": {"receipts.vmjobs.io/recent": null}}), "receipts"),
    ] {
        let job =
            json!({"key": "k", "target": "t", "vm": WEB, "action": "update", "spec": {"kubevirt": block}});
        let problem = Job::from_value(job).unwrap_err().to_string();
        assert!(problem.starts_with("spec.kubevirt.") && problem.contains(words), "{problem}");
    }
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_any_write() {
    use Code::{InvalidSpec, Unsupported};
    let lab = Lab::with_vm("Always").await;
    let two_firsts = json!({"disks": {"root": {"boot_order": 1}}, "nics": {"default": {"boot_order": 1}}});
    for (spec, code, words) in [
        (json!({"image": NEWER_IMAGE}), Unsupported, "`rebuild`"),
        (json!({"disks": {"root": {"size": "5GiB"}}}), InvalidSpec, "cannot shrink"),
        (json!({"disks": {"root": {"storage": "fast"}}}), Unsupported, "storage class"),
        (json!({"disks": {"data": {}}}), InvalidSpec, "disks.data.size"),
        (json!({"disks": {"data": {"size": "1GiB", "image": "debian"}}}), InvalidSpec, "URL"),
        (
            json!({"disks": {"data": {"size": "1GiB", "image": "https://a:b@example.com/c"}}}),
            InvalidSpec,
            "password",
        ),
        (json!({"kubevirt": {"disks": {"root": {"access_modes": ["ReadWriteOnce"]}}}}), Unsupported, "fixed"),
        (json!({"kubevirt": two_firsts}), InvalidSpec, "has this place"),
        (json!({"nics": {"b": {"network": "genie"}}}), Unsupported, "Multus"),
        (json!({"nics": {"b": {"network": "multus"}}}), InvalidSpec, "NetworkAttachmentDefinition"),
        (json!({"nics": {"b": {"network": "pod"}}}), InvalidSpec, "only one NIC"),
        (json!({"nics": {"b": {"model": "virtio"}}}), InvalidSpec, "nics.b.network"),
        (json!({"nics": {"default": {"network": "net-b"}}}), InvalidSpec, "`masquerade` does not work"),
        (json!({"nics": {"default": {"model": "vmxnet3"}}}), InvalidSpec, "e1000"),
        (json!({"nics": {"default": {"vlan": 7}}}), Unsupported, "vlan"),
        (json!({"memory": null}), InvalidSpec, "cannot start"),
        (json!({"kubevirt": {"memory": {"limits": "1GiB"}}}), InvalidSpec, "is above"),
        (json!({"labels": {"team": "web shop"}}), InvalidSpec, "labels.team"),
        (json!({"autostart": true}), Unsupported, "autostart"),
        (json!({"power": "stopped", "kubevirt": {"run_strategy": "Always"}}), InvalidSpec, "contradicts"),
        (json!({"cloud_init": {"addresses": {"b": {"ip": "dhcp"}}}}), InvalidSpec, "no NIC"),
    ] {
        lab.refuses(update(spec), code, words).await;
    }
    let create = |vm: &str, spec: Value| json!({"vm": vm, "action": "create", "spec": spec});
    lab.refuses(create("new", json!({"cpu": {"cores": 2}})), InvalidSpec, "memory").await;
    lab.refuses(create("new", json!({"memory": "1GiB", "image": ""})), InvalidSpec, "disks.root.size").await;
    lab.refuses(create("New_VM", json!({"memory": "1GiB"})), InvalidSpec, "lower-case").await;
    lab.refuses(create(WEB, json!({"memory": "1GiB"})), Code::AlreadyExists, WEB).await;
    lab.refuses(json!({"vm": "../secrets", "action": "read"}), Code::NotFound, "does not exist").await;
}

#[tokio::test]
async fn a_vm_with_an_instancetype_is_not_resized_behind_its_back() {
    let lab = Lab::kubevirt(None).await;
    let mut vm = sample_vm(WEB, "Always");
    vm["spec"]["instancetype"] = json!({"name": "u1.medium"});
    vm["spec"]["template"]["spec"]["domain"].as_object_mut().unwrap().retain(|field, _| field == "devices");
    lab.add_vm(vm).await;
    lab.refuses(update(json!({"memory": "8GiB"})), Code::Unsupported, "u1.medium").await;
    assert!(lab.update(json!({"labels": {"team": "web"}})).await.changed);
}

#[tokio::test]
async fn a_disk_grows_through_its_claim() {
    let lab = Lab::kubevirt(real()).await;
    lab.add_vm(sample_vm(WEB, "Always")).await;
    // The claim is a little larger than this, which is no reason to call the job a shrink.
    lab.assert_plans_nothing(&json!({"disks": {"root": {"size": "10GiB"}}})).await;
    let grown = lab.update(json!({"disks": {"root": {"size": "20GiB"}}})).await;
    assert_eq!(json!(grown.changes), json!([{"path": "disks.root.size", "from": "10GiB", "to": "20GiB"}]));
    assert!(!grown.reboot_required);
    // KubeVirt gives the guest 94% of the claim, so even a small step has to reach that.
    let claimed = async || lab.get(CLAIM, "web-root").await.unwrap()["status"]["capacity"]["storage"].take();
    assert_eq!(claimed().await, "21788Mi");
    lab.update(json!({"disks": {"root": {"size": "21GiB"}}})).await;
    assert_eq!(claimed().await, "22877Mi");

    lab.update(json!({"disks": {"data": {"size": "1GiB", "storage": "fixed"}}})).await;
    lab.fails(
        update(json!({"disks": {"data": {"size": "2GiB"}}})),
        Code::PlatformError,
        "must support resize",
    )
    .await;
    assert_ne!(lab.state().await["disks"]["data"]["size"], "2GiB");
}

#[tokio::test]
async fn an_image_that_was_only_edited_in_the_template_is_not_reported() {
    let lab = Lab::with_vm("Halted").await;
    let mut templates = lab.get(VM, WEB).await.unwrap()["spec"]["dataVolumeTemplates"].clone();
    templates[0]["spec"]["source"]["http"]["url"] = NEWER_IMAGE.into();
    lab.patch(VM, WEB, json!({"spec": {"dataVolumeTemplates": templates}})).await.unwrap();
    assert_eq!(lab.state().await["image"], IMAGE);
}

#[tokio::test]
async fn a_null_disk_is_detached_and_its_data_stays() {
    let lab = Lab::with_vm("Halted").await;
    let data = |disk: Value| json!({"disks": {"data": disk}});
    lab.update(data(json!({"size": "5GiB"}))).await;
    let detached = lab.update(data(Value::Null)).await;
    assert_eq!(detached.state.unwrap()["disks"].get("data"), None);
    assert_eq!(lab.list(CLAIM).await.len(), 2);
    lab.update(data(json!({"size": "1GiB"}))).await;
    assert_eq!(lab.list(DATA_VOLUME).await.len(), 3, "a new disk of the same name is a new disk");
}

#[tokio::test]
async fn removing_the_last_nic_leaves_none() {
    let lab = Lab::with_vm("Halted").await;
    lab.update(json!({"nics": {"default": null}})).await;
    let stored = template(&lab).await;
    assert_eq!(
        (&stored["networks"], &stored["domain"]["devices"]["autoattachPodInterface"]),
        (&json!([]), &json!(false))
    );
}

#[tokio::test]
async fn the_copy_of_a_vm_that_kubectl_keeps_is_not_part_of_its_state() {
    let lab = Lab::with_vm("Halted").await;
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": "{\"userData\":\"hunter2\"}"});
    lab.patch(VM, WEB, json!({"metadata": {"annotations": annotations}})).await.unwrap();
    assert!(!lab.state().await.to_string().contains("hunter2"));
}

#[tokio::test]
async fn the_boot_disk_comes_first_and_the_cloud_init_disk_never_does() {
    let lab = Lab::kubevirt(None).await;
    let order = async || {
        let disks = template(&lab).await["domain"]["devices"]["disks"].clone();
        Value::from_iter(disks.as_array().unwrap().iter().map(|disk| disk["name"].clone()))
    };
    let disks = json!({"data": {"size": "1GiB"}, "root": {"size": "5GiB"}});
    let spec = json!({"memory": "1GiB", "image": IMAGE, "disks": disks, "cloud_init": {"user": "a"}});
    lab.succeeds(json!({"action": "create", "spec": spec})).await;
    assert_eq!(order().await, json!(["root", "data", "cloudinit"]));
    lab.update(json!({"disks": {"root": null}})).await;
    lab.update(json!({"disks": {"data": null, "new": {"size": "5GiB", "image": IMAGE}}})).await;
    assert_eq!(order().await, json!(["new", "cloudinit"]));
}

#[tokio::test]
async fn boot_means_the_boot_disk_whatever_its_name() {
    let lab = Lab::with_vm("Halted").await;
    let grown = lab.update(json!({"disks": {"boot": {"size": "20GiB"}}})).await;
    assert_eq!(json!(grown.changes), json!([{"path": "disks.root.size", "from": "10GiB", "to": "20GiB"}]));
    let order = json!({"kubevirt": {"disks": {"boot": {"boot_order": 1}}}});
    lab.refuses(update(order), Code::InvalidSpec, "its own name, `root`").await;
    lab.update(json!({"kubevirt": {"nics": {"default": {"boot_order": 1}}}})).await;
    lab.refuses(update(json!({"disks": {"boot": {"size": "30GiB"}}})), Code::InvalidState, "not certain")
        .await;

    let (small, filled) = (json!({"size": "1GiB"}), json!({"size": "5GiB", "image": IMAGE}));
    for (vm, first, mut spec) in [
        ("a", "boot", json!({"image": IMAGE, "disks": {"archive": small, "boot": small, "root": small}})),
        ("b", "boot", json!({"disks": {"archive": small, "boot": filled}})),
        ("c", "root", json!({"disks": {"archive": small, "root": filled}})),
    ] {
        spec["memory"] = "1GiB".into();
        let made = lab.succeeds(json!({"vm": vm, "action": "create", "spec": spec})).await;
        let stored = lab.get(VM, vm).await.unwrap();
        assert_eq!(stored["spec"]["template"]["spec"]["domain"]["devices"]["disks"][0]["name"], first);
        assert_eq!(made.state.unwrap()["image"], IMAGE);
    }
}

#[tokio::test]
async fn a_boot_order_numbers_the_devices_and_waits_for_a_restart() {
    let lab = Lab::with_vm("Always").await;
    let devices = template(&lab).await["domain"]["devices"].take();
    let spec = json!({"boot_order": [devices["interfaces"][0]["name"], devices["disks"][0]["name"]]});
    for _ in 0..2 {
        assert!(lab.update(spec.clone()).await.reboot_required);
    }
    let devices = template(&lab).await["domain"]["devices"].take();
    assert_eq!([&devices["interfaces"][0]["bootOrder"], &devices["disks"][0]["bootOrder"]], [1, 2]);
    lab.refuses(update(json!({"boot_order": ["nothing"]})), Code::InvalidSpec, "no disk or NIC").await;
    lab.refuses(update(json!({"firmware": "uefi"})), Code::UnsafeChange, "installed for bios").await;
}
