//! Properties over seeded random specs and configurations.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_schemas::{Job, Status};
use vmjobs_tests::conformance::apply;

use super::{
    lab::{Lab, SSH_KEY, WEB, on_web, update},
    script::{answer, replay},
};

/// A spec that any VM can take, and the pointers of the fields that it leaves out.
fn random_spec(rng: &mut Rng, round: u32) -> (Value, Vec<&'static str>) {
    let flags = [json!([]), json!(["+aes"]), json!(["-pcid", "+aes"])];
    let fields = [
        ("/cpu/cores", true, json!(rng.u8(1..5))),
        ("/cpu/sockets", true, json!(rng.u8(1..3))),
        ("/cpu/model", true, json!(rng.choice(["host", "kvm64", "x86-64-v3"]))),
        ("/memory", true, json!(format!("{}MiB", 512 * rng.u32(1..5)))),
        ("/disks/scsi0/size", false, json!(format!("{}GiB", 10 + round))),
        ("/disks/scsi1", true, json!({"size": "2GiB"})),
        ("/disks/sata1", true, json!({"size": "1GiB"})),
        ("/nics/net0/vlan", true, json!(rng.u8(1..4))),
        ("/nics/net0/model", true, json!(rng.choice(["virtio", "e1000"]))),
        ("/nics/net1", true, json!({"network": rng.choice(["vmbr0", "vmbr1"])})),
        ("/cloud_init/user", true, json!(rng.choice(["a", "b"]))),
        ("/cloud_init/ssh_keys", true, json!(vec![SSH_KEY; rng.usize(..2)])),
        ("/cloud_init/addresses/net0/ip", true, json!(rng.choice(["dhcp", "192.0.2.4/24"]))),
        ("/labels/a", true, json!(rng.choice(["", "1", "x.y"]))),
        ("/labels/b", true, json!("1")),
        ("/description", true, json!(rng.choice(["", "a&b=c;d", "ü\n"]))),
        ("/autostart", true, json!(rng.bool())),
        ("/power", false, json!(rng.choice(["running", "running", "stopped"]))),
        ("/proxmox/agent", true, json!(rng.bool())),
        (
            "/proxmox/hotplug",
            true,
            json!(["cpu", "disk", "network"].into_iter().filter(|_| rng.bool()).collect::<Vec<_>>()),
        ),
        ("/proxmox/cpu/flags", true, json!(rng.choice(flags))),
        ("/proxmox/cpu/hotplugged", true, json!(1)),
        ("/proxmox/cpu/limit", true, json!(rng.choice([0.0, 0.25, 2.0]))),
        ("/proxmox/cpu/numa", true, json!(rng.bool())),
        ("/proxmox/cpu/units", true, json!(rng.choice([100, 1024]))),
    ];
    let (mut spec, mut left_out) = (json!({}), vec!["/nics/net0/mac", "/nics/net0/network"]);
    for (pointer, nullable, value) in fields {
        match rng.u8(..8) {
            0..5 => left_out.push(pointer),
            dice => {
                let field = pointer[1..].split('/').fold(&mut spec, |at, name| &mut at[name]);
                *field = if nullable && dice == 5 { Value::Null } else { value };
            }
        }
    }
    (spec, left_out)
}

#[tokio::test]
async fn an_applied_plan_plans_nothing_and_fields_left_out_never_change() {
    for seed in 0..4 {
        let (lab, mut rng) = (Lab::new().await, Rng::with_seed(seed));
        let mut before = lab.ok(on_web("read", json!({}))).await.state.unwrap();
        for round in 0..12 {
            let (spec, left_out) = random_spec(&mut rng, round);
            let may_restart = rng.bool();
            let disruption = if may_restart { "restart" } else { "none" };
            let job = on_web("update", json!({"spec": spec, "disruption": disruption}));
            let case = format!("seed {seed}, round {round}: {job}");
            lab.forget();
            let finished = lab.run(job.clone()).await;
            // With no agent to ask, a job that removes a key does all the rest, and fails.
            let error =
                finished.outcome.error.as_ref().filter(|error| !error.message.contains("still accepts"));
            assert!(error.is_none(), "{case}: {error:?}");
            let after = finished.outcome.state.unwrap();
            for pointer in left_out {
                assert_eq!(after.pointer(pointer), before.pointer(pointer), "{pointer} changed; {case}");
            }
            let stops = lab.kinds().iter().filter(|kind| *kind == "shutdown").count();
            assert!(stops <= usize::from(may_restart || spec["power"] == "stopped"), "{case}");
            for again in [job, update(after.clone())] {
                assert_eq!(lab.ok(again).await.steps, [""; 0], "{case}\n{}", lab.web().file);
            }
            before = after;
        }
    }
}

fn noise(rng: &mut Rng) -> String {
    const PIECES: [&str; 26] = [
        "",
        ",",
        "=",
        ";",
        ":",
        "-",
        "+",
        " ",
        "%",
        "%ff",
        "ü",
        "0",
        "1",
        "4294967295",
        "1e308",
        "NaN",
        "G",
        "size=",
        "virtio",
        "flags=",
        "order=",
        "ip=",
        "/",
        "ceph:",
        "scsi0",
        "cloudinit",
    ];
    (0..rng.u8(..5)).filter_map(|_| rng.choice(PIECES)).collect()
}

#[tokio::test]
async fn no_configuration_panics_the_driver() {
    let keys = "cpu cores sockets vcpus cpulimit cpuunits affinity memory hotplug agent boot scsi0 ide2 net0 \
                ipconfig0 sshkeys nameserver tags smbios1 numa arch";
    let mut rng = Rng::with_seed(1);
    for round in 0..100 {
        let rows: Vec<_> =
            keys.split(' ').map(|key| json!({"key": key, "value": noise(&mut rng), "pending": rng.bool().then(|| noise(&mut rng))})).collect();
        let (driver, _server) = replay(vec![
            ("/cluster/resources", answer(json!([{"type": "qemu", "vmid": WEB, "node": "pve"}]))),
            ("/pending", answer(json!(rows))),
            ("/status/current", answer(json!({"status": "running"}))),
            ("/cloudinit", answer(json!([]))),
        ])
        .await;
        let spec = random_spec(&mut rng, round).0;
        let job = vmjobs_tests::conformance::job(
            json!({"vm": WEB, "action": "update", "spec": spec, "dry_run": true}),
        );
        let finished = apply(&*driver, &job).await;
        assert!(finished.outcome.state.is_some() && finished.attempts == 1, "{finished:?}");
    }
}

#[tokio::test]
async fn no_text_in_a_job_panics_the_driver_or_breaks_a_property_string() {
    let (lab, mut rng) = (Lab::new().await, Rng::with_seed(2));
    let mut valid = 0;
    for _ in 0..200 {
        let text = noise(&mut rng);
        let specs = [
            json!({"cpu": {"model": text}}),
            json!({"labels": {"a": text}}),
            json!({"disks": {&text: null}}),
            json!({"disks": {"scsi5": {"image": text}}}),
            json!({"nics": {"net0": {"network": text}}}),
            json!({"proxmox": {"name": text}}),
            json!({"proxmox": {"cpu": {"flags": [text]}}}),
            json!({"proxmox": {"cpu": {"affinity": text}}}),
        ];
        let fields =
            json!({"key": "k", "target": "lab", "vm": WEB, "action": "update", "spec": rng.choice(specs)});
        let Ok(job) = Job::from_value(fields) else { continue };
        valid += 1;
        let finished = apply(&*lab.driver, &job).await;
        let asked = job.spec.as_ref().unwrap().to_value();
        if finished.status == Status::Succeeded && asked.get("disks").or(asked.get("proxmox")).is_none() {
            let state = finished.outcome.state.unwrap();
            let read_back =
                ["/cpu/model", "/labels/a", "/nics/net0/network"].map(|field| state.pointer(field));
            assert!(read_back.contains(&Some(&json!(text))), "{asked} reads back as {state}");
        }
    }
    assert!(valid > 100);
}
