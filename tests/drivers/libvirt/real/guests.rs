//! What jobs from the queue do to Debian, by the guest's own account.

use serde_json::{Value, json};

use super::{
    Lab, Service,
    owner::{Owner, address_in},
};

const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";
const HOST_KEY: &str = "cat /etc/ssh/ssh_host_ed25519_key.pub";
const MEMORY_MIB: &str = "awk '$1 == \"MemTotal:\" { print int($2 / 1024) }' /proc/meminfo";
const ROOT_GIB: &str = "df --block-size 1G --output=size / | tail -n 1";
const FIXED: &str = "192.0.2.50";

fn waiting() -> Value {
    json!({"wait_for": "address", "timeout": "40m"})
}

#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn a_debian_guest_lives_its_whole_life_through_the_queue() {
    let Some(lab) = Lab::find() else { return };
    let pools = || ["kvm1/images", "kvm2/images"].map(|folder| lab.files(folder));
    let (service, before) = (lab.service("default").await, pools());

    let owner = create(&lab, &service).await;
    resize_live(&service, &owner).await;
    let owner = change_address_and_login(&service, &owner).await;
    migrate_live(&service, &owner).await;
    assert_eq!(pools()[0], before[0], "the migration left something behind");
    rebuild(&service, &owner).await;
    // An emulating QEMU 7.2 aborts if a processor is plugged in once its buffer of translated code is full.
    if lab.read("accel") == "kvm" {
        add_a_processor(&service, &owner).await;
    }

    let deleted = service.run("web", json!({"action": "delete", "params": {"force": true}})).await;
    assert!(deleted["spared"].is_null(), "{deleted:#}");
    assert_eq!(pools(), before);
}

async fn create<'a>(lab: &'a Lab, service: &Service) -> Owner<'a> {
    let spec = json!({
        "image": "debian.qcow2", "nics": {"net0": {"network": "default"}}, "power": "running",
        "cloud_init": {"user": "ops", "password": "first", "ssh_keys": [lab.read("ssh/owner.pub")]},
        "cpu": {"sockets": 2, "cores": 2}, "memory": "640MiB", "disks": {"vda": {"size": "3GiB"}},
        "libvirt": {"online_cpus": 1, "max_memory": "640MiB"},
    });
    let mut ensure = json!({"action": "ensure", "spec": spec, "params": waiting(), "disruption": "restart"});
    ensure["params"]["node"] = "kvm1".into();
    let address = address_in(&service.run("web", ensure.clone()).await);
    let owner = Owner { lab, from: "kvm1", user: "ops", key: "owner", address };
    owner.await_boot().await;

    let facts = ["hostname", "sudo id -u", "systemd-detect-virt", ROOT_GIB, "nproc"];
    assert_eq!(owner.facts(facts).await, ["web", "0", lab.read("accel").as_str(), "3", "1"]);
    // Current distributions are built for these.
    owner.run("grep -w sse4_2 /proc/cpuinfo | grep -w popcnt").await;
    assert!(owner.has_password("first").await);

    let (before, again) = (owner.facts([BOOT, HOST_KEY]).await, service.run("web", ensure).await);
    assert!(again["changed"] == false && again["reboot_required"] == false, "{again:#}");
    assert_eq!(owner.facts([BOOT, HOST_KEY]).await, before);
    owner
}

async fn resize_live(service: &Service, owner: &Owner<'_>) {
    let [boot, memory] = owner.facts([BOOT, MEMORY_MIB]).await;
    let memory: u32 = memory.parse().unwrap();
    // The kernel keeps some for itself.
    assert!((560..640).contains(&memory), "{memory}");
    let disks = json!({"vda": {"size": "4GiB"}, "vdb": {"size": "8MiB"}, "vdc": {"size": "4MiB"}});
    let spec = json!({"memory": "576MiB", "disks": disks});
    let resized = service.run("web", json!({"action": "update", "spec": spec})).await;
    assert!(resized["reboot_required"] == false && resized["disruptive"] == false, "{resized:#}");

    let bytes = |slot| format!("$(sudo blockdev --getsize64 /dev/disk/by-id/virtio-{slot})");
    let expected = [
        (format!("$({MEMORY_MIB})"), (memory - 64).to_string()),
        (bytes("vda"), (4u64 << 30).to_string()),
        (bytes("vdb"), (8 << 20).to_string()),
    ];
    owner
        .until(
            &expected.map(|(fact, value): (String, String)| format!("[ \"{fact}\" = {value} ]")).join(" && "),
        )
        .await;
    owner.run("echo data | sudo dd of=/dev/disk/by-id/virtio-vdb conv=fsync && echo system >~/note").await;

    service.run("web", json!({"action": "update", "spec": {"disks": {"vdc": null}}})).await;
    owner.until("[ ! -e /dev/disk/by-id/virtio-vdc ]").await;
    let kept = owner.lab.files("kvm1/images").into_iter().find(|name| name.starts_with("web-vdc-"));
    owner
        .lab
        .virsh("kvm1", &format!("vol-delete {} default", kept.expect("a detached disk keeps its data")))
        .await;
    assert_eq!(owner.run(BOOT).await, boot);
}

/// Onto the bridge, with a gateway outside its subnet, and to a new key.
async fn change_address_and_login<'a>(service: &Service, old: &Owner<'a>) -> Owner<'a> {
    let (lab, [boot, host_key]) = (old.lab, old.facts([BOOT, HOST_KEY]).await);
    let cloud_init = json!({
        "password": "second", "ssh_keys": [lab.read("ssh/heir.pub")],
        "addresses": {"net0": {"ip": format!("{FIXED}/32"), "gateway": "192.0.2.1"}},
        "nameservers": ["192.0.2.1"], "search_domain": "a.test b.test",
    });
    let staged = service.run("web", json!({"action": "update", "spec": {"cloud_init": cloud_init}})).await;
    assert!(staged["reboot_required"] == true && staged["disruptive"] == false, "{staged:#}");
    assert_eq!((old.run(BOOT).await, address_in(&staged)), (boot.clone(), old.address.clone()));

    let nics = json!({"net0": {"network": "bridge:br0"}});
    let moved = service.run("web", json!({"action": "update", "spec": {"nics": nics}})).await;
    assert!(
        moved["warnings"].is_null() && lab.virsh("kvm1", "domiflist web").await.contains("br0"),
        "{moved:#}"
    );

    let spec = json!({"cloud_init": cloud_init});
    let restart = json!({"action": "update", "spec": spec, "disruption": "restart", "params": waiting()});
    let applied = service.run("web", restart).await;
    assert!(applied["reboot_required"] == false && applied["disruptive"] == true, "{applied:#}");
    let owner = Owner { key: "heir", from: "kvm2", address: address_in(&applied), ..old.clone() };
    assert_eq!(owner.address, FIXED);
    owner.await_boot().await;

    let facts =
        [HOST_KEY, ROOT_GIB, "grep ^search /etc/resolv.conf", "ip route show default | cut -d' ' -f3"];
    assert_eq!(owner.facts(facts).await, [host_key.as_str(), "4", "search a.test b.test", "192.0.2.1"]);
    assert!(owner.has_password("second").await && !owner.has_password("first").await);
    let refusal = Owner { key: "owner", ..owner.clone() }.attempt("true").await.unwrap_err();
    assert!(refusal.contains("Permission denied"), "{refusal}");
    owner
}

async fn migrate_live(service: &Service, owner: &Owner<'_>) {
    let boot = owner.run(BOOT).await;
    // One login outlasts the move, and writes to the disk all the while.
    let writer = "n=0; until [ -e /tmp/moved ]; do n=$((n + 1)); echo $n >>~/count; sync ~/count; sleep 0.2; done; echo $n";
    let moving = async {
        owner.until("[ -s ~/count ]").await;
        let moved = service.run("web", json!({"action": "migrate"})).await;
        owner.until("touch /tmp/moved").await;
        moved
    };
    let (written, moved) = tokio::join!(owner.run(writer), moving);
    assert!(moved["resource"]["node"] == "kvm2" && moved["disruptive"] == false, "{moved:#}");
    assert!(!owner.lab.virsh("kvm1", "list --all --name").await.lines().any(|name| name == "web"));

    owner.run("echo 3 | sudo tee /proc/sys/vm/drop_caches").await;
    let facts = [BOOT, "seq $(wc -l <~/count) | cmp - ~/count && tail -n 1 ~/count", "cat ~/note"];
    assert_eq!(owner.facts(facts).await, [boot, written, "system".into()]);
}

async fn rebuild(service: &Service, owner: &Owner<'_>) {
    let host_key = owner.run(HOST_KEY).await;
    let job = json!({"action": "rebuild", "spec": {"image": "debian.qcow2"}, "params": waiting()});
    assert_eq!(address_in(&service.run("web", job).await), FIXED);
    owner.await_boot().await;

    let facts = ["test -e ~/note || echo new", ROOT_GIB, "sudo head -c 4 /dev/disk/by-id/virtio-vdb"];
    assert_eq!(owner.facts(facts).await, ["new", "4", "data"]);
    assert!(owner.run(HOST_KEY).await != host_key && owner.has_password("second").await);
}

async fn add_a_processor(service: &Service, owner: &Owner<'_>) {
    let added =
        service.run("web", json!({"action": "update", "spec": {"libvirt": {"online_cpus": 2}}})).await;
    assert!(added["reboot_required"] == false && added["disruptive"] == false, "{added:#}");
    owner.until("grep -x 0-1 /sys/devices/system/cpu/cpu0/topology/core_siblings_list").await;
}

/// On the host whose daemon speaks Russian.
#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn a_clone_of_a_guest_that_has_run_is_another_machine_with_another_owner() {
    let Some(lab) = Lab::find() else { return };
    lab.make_pool("kvm2", "tenants").await;
    let (service, mut params) = (lab.service("tenants").await, waiting());
    let spec = |key: &str| json!({"cloud_init": {"user": "root", "ssh_keys": [lab.read(&format!("ssh/{key}.pub"))]}, "power": "running"});
    let identity = ["hostname", HOST_KEY, "cat /etc/machine-id"];

    let mut create = json!({"action": "create", "spec": spec("owner"), "params": params});
    (create["spec"]["image"], create["params"]["node"]) = ("default/debian.qcow2".into(), "kvm2".into());
    create["spec"]["nics"] = json!({"net0": {"network": "default"}});
    let address = address_in(&service.run("first", create).await);
    let first = Owner { lab: &lab, from: "kvm2", user: "root", key: "owner", address };
    first.await_boot().await;
    let firsts = first.facts(identity).await;
    service.run("first", json!({"action": "stop", "params": {"timeout": "10m"}})).await;

    params["from"] = "first".into();
    let cloned =
        service.run("second", json!({"action": "clone", "spec": spec("heir"), "params": params})).await;
    let second = Owner { key: "heir", address: address_in(&cloned), ..first.clone() };
    assert_ne!(second.address, first.address, "it took its source's lease");
    second.await_boot().await;
    let seconds = second.facts(identity).await;
    assert!(firsts.iter().zip(&seconds).all(|(first, second)| first != second), "{firsts:?} {seconds:?}");
    let refusal = Owner { key: "owner", ..second.clone() }.attempt("true").await.unwrap_err();
    assert!(refusal.contains("Permission denied"), "{refusal}");

    for vm in ["first", "second"] {
        service.run(vm, json!({"action": "delete", "params": {"force": true}})).await;
    }
    assert_eq!(lab.files("kvm2/lib/libvirt/tenants"), [""; 0]);
}
