//! What a host does to a customer's Debian, by the guest's own account and by what reaches it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::{
    Lab, Service,
    owner::{Owner, address_in},
};

const VM: &str = "hosted";
const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";
const FOREIGN: &str = "192.0.2.77";

async fn act(service: &Service, action: &str, params: Value) -> Value {
    service.run(VM, json!({"action": action, "params": params})).await
}

async fn update(service: &Service, spec: Value) {
    let result = service.run(VM, json!({"action": "update", "spec": spec})).await;
    assert!(result["reboot_required"] == false && result["warnings"].is_null(), "{result:#}");
}

#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn a_hosted_guest_is_filtered_throttled_moved_backed_up_and_restored() {
    let Some(lab) = Lab::find() else { return };
    lab.make_pool("kvm1", VM).await;
    lab.make_pool("kvm1", "vault").await;
    let service = lab.service(VM).await;
    let spec = json!({
        "image": "default/debian.qcow2", "memory": "640MiB", "nics": {"net0": {"network": "bridge:br0"}}, "power": "running",
        "cloud_init": {"user": "ops", "password": "first", "hostname": "www", "ssh_keys": [lab.read("ssh/owner.pub")]},
    });
    let params = json!({"node": "kvm1", "wait_for": "address", "timeout": "40m"});
    let created = service.run(VM, json!({"action": "create", "spec": spec, "params": params})).await;
    // From the other host, so that it comes over the bridge.
    let owner = Owner { lab: &lab, from: "kvm2", user: "ops", key: "owner", address: address_in(&created) };
    owner.await_boot().await;
    let [boot, name] = owner.facts([BOOT, "hostname"]).await;
    assert_eq!(name, "www");

    act(&service, "set_password", json!({"user": "ops", "password": "sec ond; \"#"})).await;
    assert!(owner.has_password("sec ond; \"#").await);
    owner.run("echo early >note").await;
    let backup = act(&service, "backup", json!({"storage": "vault"})).await;
    assert!(backup["warnings"].is_null(), "it was frozen: {backup:#}");
    owner.run("echo late >note && sync").await;

    filter(&service, &owner).await;
    throttle(&service, &owner).await;
    act(&service, "move_disk", json!({"disk": "boot", "storage": "vault"})).await;
    assert_eq!(owner.facts([BOOT, "cat note"]).await, [&boot, "late"]);
    let usage = act(&service, "read", json!({"include": ["usage"]})).await["resource"]["usage"].take();
    assert!(
        usage.as_object().unwrap().values().filter_map(Value::as_f64).all(|figure| figure > 0.0),
        "{usage}"
    );

    act(&service, "restore_backup", json!({"backup": "latest"})).await;
    assert_eq!(owner.until("cat note").await, "early");
    listen(&owner).await;
    assert!(!reaches(&owner, 8080).await, "the backup is older than the firewall");

    service.run(VM, json!({"action": "delete", "params": {"force": true}})).await;
    assert!(!lab.virsh("kvm1", "nwfilter-list").await.contains("vmjobs"));
    let params = json!({"backup": backup["resource"]["details"]["backup"]});
    service
        .run(
            created["resource"]["uid"].as_str().unwrap(),
            json!({"action": "delete_backup", "params": params}),
        )
        .await;
    assert_eq!([VM, "vault"].map(|pool| lab.files(&format!("kvm1/lib/libvirt/{pool}")).len()), [0, 0]);
}

async fn listen(owner: &Owner<'_>) {
    owner.run("sudo systemd-run systemd-socket-activate --listen 8080 --accept true").await;
    owner.until("ss -ltn | grep -q :8080").await;
}

/// A port that is open answers from the guest's kernel, however busy the guest is.
async fn reaches(owner: &Owner<'_>, port: u16) -> bool {
    let connecting = TcpStream::connect((owner.address.as_str(), port));
    matches!(tokio::time::timeout(Duration::from_secs(5), connecting).await, Ok(Ok(_)))
}

async fn filter(service: &Service, owner: &Owner<'_>) {
    let outside = TcpListener::bind("192.0.2.1:0").await.unwrap();
    let port = outside.local_addr().unwrap().port();
    let sends_from = async |source: &str| {
        let script =
            format!("import socket; socket.create_connection(('192.0.2.1', {port}), 5, ('{source}', 0))");
        owner.attempt(&format!("python3 -c \"{script}\"")).await.is_ok()
    };
    listen(owner).await;
    owner.run(&format!("sudo ip address add {FOREIGN}/32 dev lo")).await;
    assert!(reaches(owner, 8080).await && sends_from(FOREIGN).await);

    let ssh =
        json!({"direction": "in", "action": "accept", "protocol": "tcp", "port": 22, "from": "192.0.2.12"});
    let nics = json!({"net0": {"allowed_addresses": [owner.address]}});
    update(service, json!({"firewall": {"inbound": "drop", "rules": {"ssh": ssh}}, "nics": nics})).await;
    assert_eq!([reaches(owner, 8080).await, reaches(owner, 22).await], [false; 2]);
    assert_eq!([sends_from(&owner.address).await, sends_from(FOREIGN).await], [true, false]);

    let out = json!({"direction": "out", "action": "drop", "protocol": "tcp", "port": port});
    let web = json!({"direction": "in", "action": "accept", "protocol": "tcp", "port": "8000-8100"});
    update(service, json!({"firewall": {"rules": {"out": out, "web": web}}})).await;
    assert_eq!([reaches(owner, 8080).await, sends_from(&owner.address).await], [true, false]);
    update(service, json!({"firewall": {"rules": {"web": null}}})).await;
    assert!(!reaches(owner, 8080).await);
}

/// A slow machine can only make the reads take longer.
async fn throttle(service: &Service, owner: &Owner<'_>) {
    update(service, json!({"disks": {"boot": {"bandwidth": "1MiB/s"}}})).await;
    let timed =
        "SECONDS=0; sudo dd if=/dev/vda of=/dev/null bs=1M count=10 iflag=direct status=none; echo $SECONDS";
    let seconds: u32 = owner.run(timed).await.parse().unwrap();
    assert!(seconds >= 8, "{seconds}");
    update(service, json!({"disks": {"boot": {"bandwidth": null}}})).await;
}
