//! What a guest makes of its seeds. Their script runs for real, on a folder that stands for the guest's disk.

use std::{
    collections::BTreeMap,
    fs,
    io::{Cursor, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use vmjobs_schemas::Code;

use super::guest::{Guest, IMAGE};

const ALICE: &str = "ssh-ed25519 AAAAalice alice";
/// Its base64 begins with the other's.
const BOB: &str = "ssh-ed25519 AAAAalicebob bob";
/// Of cloud-init's modules that run once for each instance, in its order.
const MODULES: [&str; 6] =
    ["users_groups", "ssh", "set_passwords", "runcmd", "scripts_per_instance", "scripts_user"];

/// The files of the seed that the guest would next start with.
async fn seed(guest: &Guest<'_>) -> BTreeMap<String, String> {
    let drives = guest.virsh("domblklist VM --inactive").await;
    let path = drives.split_whitespace().find(|word| word.contains("/cidata-")).expect("it has a seed");
    let volume =
        fatfs::FileSystem::new(Cursor::new(fs::read(path).unwrap()), fatfs::FsOptions::new()).unwrap();
    let mut files = BTreeMap::new();
    for entry in volume.root_dir().iter().map(Result::unwrap) {
        entry.to_file().read_to_string(files.entry(entry.file_name()).or_default()).unwrap();
    }
    files
}

struct Disk(TempDir);

impl Disk {
    /// With both keys in each place where sshd would look.
    fn new() -> Self {
        let disk = Self(TempDir::new().unwrap());
        let home = disk.path("home").display().to_string();
        let accounts = ["root", "ops", "debian"].map(|name| format!("{name}:x:0:0::{home}/{name}:/bin/sh\n"));
        disk.write("etc/passwd", &accounts.concat());
        disk.write(
            "etc/ssh/sshd_config",
            &format!("AuthorizedKeysFile .ssh/authorized_keys {home}/%u.keys\n"),
        );
        disk.write("etc/cloud/cloud.cfg", "system_info:\n  default_user:\n    name: debian\n");
        disk.write("home/root/.ssh/authorized_keys", &format!("no-pty,command=\"echo no\" {ALICE}\n{BOB}\n"));
        disk.write("home/ops/.ssh/authorized_keys", &format!("{ALICE}\n{BOB}\n"));
        disk.write("home/ops.keys", &format!("{BOB}\n{ALICE}"));
        disk.write(
            "bin/passwd",
            &format!("#!/bin/sh\necho \"passwd $*\" >>{}\n", disk.path("log").display()),
        );
        fs::set_permissions(disk.path("bin/passwd"), fs::Permissions::from_mode(0o755)).unwrap();
        disk
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn copies_of(&self, key: &str) -> usize {
        let files = ["home/root/.ssh/authorized_keys", "home/ops/.ssh/authorized_keys", "home/ops.keys"];
        files.iter().filter(|file| self.read(file).contains(key)).count()
    }

    /// Does as cloud-init would: the boothook, and then each module that has no semaphore. Returns what was done.
    async fn boot(&self, guest: &Guest<'_>) -> Vec<String> {
        let seed = seed(guest).await;
        let meta: Value = serde_json::from_str(&seed["meta-data"]).unwrap();
        let instance = format!("cloud/instances/{}", meta["instance-id"].as_str().unwrap());
        let (hook, folders) = (format!("{instance}/boothooks/part-001"), "etc=/etc run=/var/run");
        let script = seed["vendor-data"].strip_prefix("#cloud-boothook\n").unwrap();
        assert!(script.contains(folders), "the script would reach this machine's own files");
        self.write(
            &hook,
            &script.replace(folders, &format!("etc={0}/etc run={0}/run", self.0.path().display())),
        );
        self.write("run/cloud-init/cloud.cfg", "");
        self.write("log", "");
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        let output = Command::new("sh").arg(self.path(hook)).env("PATH", path).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

        let mut done = Vec::from_iter(self.read("log").lines().map(String::from));
        for module in MODULES {
            let semaphore = format!("{instance}/sem/config_{module}");
            if !self.path(&semaphore).exists() {
                self.write(&semaphore, "");
                done.push(module.into());
            }
        }
        let keeps_host_keys = self.read("run/cloud-init/cloud.cfg").contains("ssh_deletekeys: false");
        done.extend((done.contains(&"ssh".into()) && !keeps_host_keys).then(|| "new host keys".into()));
        done
    }
}

fn first_boot() -> Vec<&'static str> {
    [&MODULES[..], &["new host keys"]].concat()
}

#[tokio::test]
async fn a_change_does_in_the_guest_what_it_names_and_nothing_else() {
    let Some(guest) = Guest::stopped("amended").await else { return };
    let (disk, set) = (Disk::new(), async |settings| guest.update(json!({"cloud_init": settings})).await);
    set(json!({"user": "ops", "password": "first", "ssh_keys": [ALICE, BOB]})).await;
    assert_eq!(disk.boot(&guest).await, first_boot());
    assert_eq!(disk.copies_of(ALICE), 3);

    let unnamed = guest.refusal(json!({"cloud_init": {"user_data": "#!/bin/sh"}})).await;
    assert!(unnamed.message.ends_with("set those to null too"), "{unnamed}");

    // The guest never sees the first of these seeds.
    set(json!({"ssh_keys": [BOB]})).await;
    guest.update(json!({"nics": {"lan": {"network": "user"}}, "cloud_init": {"addresses": {"lan": {"ip": "dhcp"}}}})).await;
    assert_eq!(disk.boot(&guest).await, ["ssh"]);
    assert_eq!((disk.copies_of(ALICE), disk.copies_of(BOB)), (0, 3));
    assert_eq!(disk.boot(&guest).await, [""; 0]);

    let everything_of_the_users = ["users_groups", "ssh", "set_passwords", "runcmd", "scripts_user"];
    for (settings, done, copies) in [
        (json!({"password": "second"}), &["set_passwords"][..], 3),
        (json!({"password": null}), &["passwd -l ops"], 3),
        (json!({"user": "o'; exit 1 #"}), &["users_groups", "ssh"], 3),
        (
            json!({"user": null, "ssh_keys": null, "user_data": format!("#cloud-config\nssh_authorized_keys: ['{BOB}']")}),
            &everything_of_the_users,
            3,
        ),
        (json!({"nameservers": ["192.0.2.53"]}), &[], 3),
        (json!({"user_data": "#!/bin/sh"}), &everything_of_the_users, 0),
        (json!({"user_data": null}), &[], 0),
    ] {
        set(settings.clone()).await;
        assert_eq!(disk.boot(&guest).await, done, "{settings}");
        assert_eq!(disk.copies_of(BOB), copies, "{settings}");
    }
}

#[tokio::test]
async fn a_guest_that_runs_keeps_its_host_keys_at_its_first_seed_but_not_through_a_rebuild() {
    let Some(guest) = Guest::stopped("adopted").await else { return };
    guest.virsh("start VM --paused").await;
    guest.update(json!({"cloud_init": {"password": "kept"}})).await;
    let disk = Disk::new();
    disk.write("cloud/instances/theirs/sem/config_scripts_per_instance", "");
    assert_eq!(disk.boot(&guest).await, ["users_groups", "ssh", "set_passwords", "runcmd", "scripts_user"]);

    guest.virsh("destroy VM").await;
    guest.run(json!({"action": "rebuild", "spec": {"image": IMAGE}})).await.success();
    assert_eq!(Disk::new().boot(&guest).await, first_boot());
    assert!(seed(&guest).await["user-data"].contains("kept"));
}

/// cloud-init binds its own default to the MAC address, and looks again only under a new instance id.
#[tokio::test]
async fn a_new_mac_address_has_the_guest_configure_its_network_again() {
    let Some(guest) = Guest::stopped("readdressed").await else { return };
    guest.update(json!({"nics": {"net0": {"network": "user"}}, "cloud_init": {"user": "ops"}})).await;
    let before = seed(&guest).await;
    guest.update(json!({"nics": {"net0": {"mac": "52:54:00:00:00:05"}}})).await;
    assert_ne!(seed(&guest).await["meta-data"], before["meta-data"]);
}

#[tokio::test]
async fn a_key_that_no_seed_will_remove_fails_the_job_by_name() {
    let Some(guest) = Guest::stopped("unseeded").await else { return };
    let deaf = json!({"ssh_keys": null, "user_data": "#cloud-config\nvendor_data: {enabled: false}"});
    for (clone, settings) in [("unseeded-1", deaf), ("unseeded-2", json!(null))] {
        guest.update(json!({"cloud_init": {"user_data": null, "ssh_keys": [ALICE]}})).await;
        let spec = json!({"cloud_init": settings});
        for job in [
            json!({"vm": clone, "action": "clone", "params": {"from": "unseeded"}, "spec": spec}),
            json!({"action": "update", "spec": spec}),
        ] {
            let finished = guest.run(job).await;
            assert!(finished.outcome.changed);
            let failure = finished.failure();
            assert!(failure.code == Code::NotApplied && failure.message.contains(ALICE), "{failure}");
        }
    }
    // The next seed makes up for it.
    let disk = Disk::new();
    guest.update(json!({"cloud_init": {"user": "root"}})).await;
    disk.boot(&guest).await;
    assert_eq!(disk.copies_of(ALICE), 0);
    assert!(seed(&guest).await["user-data"].contains("\"disable_root\": false"));
}

#[tokio::test]
async fn a_clone_has_neither_its_sources_login_nor_its_fixed_address() {
    let (Some(source), Some(clone)) =
        (Guest::stopped("first-tenant").await, Guest::absent("next-tenant").await)
    else {
        return;
    };
    let fixed = |ip| json!({"ip": ip, "gateway": "192.0.2.1"});
    let settings = json!({
        "password": "the first's own", "ssh_keys": [ALICE], "nameservers": ["192.0.2.53"],
        "addresses": {"a": fixed("192.0.2.10/24"), "b": fixed("192.0.2.11/24")},
    });
    source
        .update(json!({"nics": {"a": {"network": "user"}, "b": {"network": "user"}}, "cloud_init": settings}))
        .await;
    let disk = Disk::new();
    disk.boot(&source).await;
    disk.write("etc/machine-id", "the first's\n");

    let own = json!({"user": "ops", "addresses": {"b": {"ip": "192.0.2.21/24"}}});
    let params = json!({"from": "first-tenant", "storage": "next-tenant"});
    let cloned = clone.run(json!({"action": "clone", "params": params, "spec": {"cloud_init": own}})).await;
    let uuid = clone.virsh("domuuid VM").await;
    assert!(cloned.outcome.changes.iter().all(|change| change.path != "cloud_init.password"));
    let addresses = json!({"a": {"ip": "dhcp"}, "b": fixed("192.0.2.21/24")});
    assert_eq!(
        cloned.success().state.unwrap()["cloud_init"],
        json!({"user": "ops", "addresses": addresses, "nameservers": ["192.0.2.53"]})
    );
    let mut files = seed(&clone).await;
    assert!(!files.remove("vendor-data").unwrap().contains("the first's own"));
    assert!(
        files["network-config"].contains(r#""dhcp-identifier":"mac""#),
        "it would get its source's lease"
    );
    let files = format!("{files:?}");
    assert!(
        !["first's own", "AAAAalice", "192.0.2.10", "192.0.2.11"].iter().any(|it| files.contains(it)),
        "{files}"
    );
    assert_eq!(disk.boot(&clone).await, [vec!["passwd -l debian"], first_boot()].concat());
    assert_eq!(disk.read("etc/machine-id").trim(), uuid.trim().replace('-', ""));
    assert_eq!((disk.copies_of(ALICE), disk.copies_of(BOB)), (0, 3));
}

#[tokio::test]
async fn a_clone_goes_without_the_seed_that_another_tool_gave_its_source() {
    let (Some(source), Some(clone)) = (Guest::absent("by-hand").await, Guest::absent("off-hand").await)
    else {
        return;
    };
    let cdroms = [("hda", "cidata"), ("hdb", "tools")].map(|(slot, label)| {
        let path = source.folder().join(format!("{slot}.iso"));
        fs::write(&path, [vec![0; 0x8028], format!("{label:32}").into_bytes()].concat()).unwrap();
        format!(
            "<disk type='file' device='cdrom'><source file='{}'/><target dev='{slot}'/></disk>",
            path.display()
        )
    });
    source.virsh(&source.definition("", &cdroms.concat())).await;
    clone.run(json!({"action": "clone", "params": {"from": "by-hand"}})).await.success();
    let drives = clone.virsh("domblklist VM").await;
    assert!(!drives.contains("hda.iso") && drives.contains("hdb.iso"), "{drives}");
    assert!(seed(&clone).await["meta-data"].contains("off-hand"));
}
