//! What a job asks for, as Linux sees it from inside.

use std::path::PathBuf;

use regex::Regex;
use serde_json::json;
use vmjobs_tests::{
    needs,
    wait::{PATIENCE, poll},
};

use super::guest::Guest;

/// Where `install` leaves the kernel, and an initramfs that runs `init`.
fn linux() -> Option<PathBuf> {
    let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    needs::optional("libvirt", cache.map(|cache| cache.join("vmjobs/linux")).filter(|folder| folder.is_dir()))
}

#[derive(Debug)]
struct Hardware {
    cpus: u32,
    /// Those that share the first one's socket.
    siblings: String,
    memory_mib: u64,
    /// Serial numbers, each with a size in sectors.
    disks: String,
}

fn console(guest: &Guest<'_>) -> String {
    String::from_utf8_lossy(&std::fs::read(guest.console()).unwrap_or_default()).into()
}

async fn shown(guest: &Guest<'_>, what: &str, holds: impl Fn(&Hardware) -> bool) -> Hardware {
    let line = Regex::new(r"hardware cpus=(\d+) siblings=(\S+) memory=(\d+) disks=(\S+) end").unwrap();
    let showing = poll(async || {
        let console = console(guest);
        let (_, [cpus, siblings, kib, disks]) = line.captures_iter(&console).last()?.extract();
        let memory_mib = kib.parse::<u64>().ok()? / 1024;
        Some(Hardware {
            cpus: cpus.parse().ok()?,
            siblings: siblings.into(),
            memory_mib,
            disks: disks.into(),
        })
        .filter(&holds)
    });
    // An emulated boot is all processor time, of which it gets a small share while the other suites run.
    let shown = tokio::time::timeout(PATIENCE * 4, showing).await;
    shown.unwrap_or_else(|_| panic!("gave up waiting for {what}; the console has:\n{}", console(guest)))
}

#[tokio::test]
async fn a_linux_guest_sees_the_processors_memory_disks_and_seed_that_jobs_ask_for() {
    let (Some(linux), Some(guest)) = (linux(), Guest::absent("linux").await) else { return };
    let [kernel, initrd] = ["kernel", "initrd"].map(|file| {
        let readable = guest.daemon.dir.join(file);
        std::fs::copy(linux.join(file), &readable).unwrap();
        readable.display().to_string()
    });
    // Emulated processors that wait for each other crawl on a busy host, so `init` brings up all but the first.
    let template = guest.daemon.file(&format!(
        "<domain type='qemu'><name>linux-template</name><memory unit='MiB'>64</memory><features><acpi/></features>
           <os><type>hvm</type><kernel>{kernel}</kernel><initrd>{initrd}</initrd>
             <cmdline>console=ttyS0 quiet maxcpus=1 no_timer_check cryptomgr.notests</cmdline></os>
           <devices><serial type='file'><source path='{}'/></serial></devices></domain>",
        // The clone gets a file of its own, with its name in place of this one.
        guest.daemon.dir.join("linux-template.console").display()
    ));
    guest.virsh(&format!("define {template}")).await;

    let spec = json!({
        "cpu": {"sockets": 2, "cores": 2}, "memory": "384MiB",
        "libvirt": {"online_cpus": 2, "max_memory": "384MiB"},
        "disks": {"vda": {"size": "8MiB"}},
        "cloud_init": {"user": "ops", "ssh_keys": ["ssh-ed25519 AAAA ops"]}, "power": "running",
    });
    guest.run(json!({"action": "clone", "params": {"from": "linux-template"}, "spec": spec})).await.success();
    let booted = shown(&guest, "Linux to boot", |_| true).await;
    assert_eq!((booted.cpus, booted.siblings.as_str()), (2, "0-1"));
    // The kernel keeps some for itself.
    assert!((320..384).contains(&booted.memory_mib), "{booted:?}");
    assert!(booted.disks.contains("vda:16384,"), "{booted:?}");
    let printed = console(&guest);
    assert!(
        printed.contains("\"local-hostname\":\"linux\"") && printed.contains("ssh-ed25519 AAAA ops"),
        "{printed}"
    );

    let disks = json!({"vda": {"size": "16MiB"}, "vdb": {"size": "4MiB"}});
    let resized =
        guest.update(json!({"libvirt": {"online_cpus": 3}, "memory": "320MiB", "disks": disks})).await;
    assert!(!resized.reboot_required && !resized.disruptive, "{resized:?}");
    shown(&guest, "the guest to see the changes", |now| {
        let has_disks = now.disks.contains("vda:32768,") && now.disks.contains("vdb:8192,");
        now.cpus == 3 && now.memory_mib == booted.memory_mib - 64 && has_disks
    })
    .await;

    guest.update(json!({"disks": {"vdb": null}})).await;
    shown(&guest, "the guest to let go of the disk", |now| !now.disks.contains("vdb")).await;
    assert!(guest.volumes().iter().any(|name| name.contains("-vdb-")), "a detached disk keeps its data");
}
