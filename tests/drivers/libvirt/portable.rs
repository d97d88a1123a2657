//! The portable suite on a real libvirt, judged on the domain's XML and the files in its pool.
//!
//! The driver must find `wrapper/virsh` first on its `PATH`, and a process cannot safely change its own. So
//! each test runs again in a child process, on this one's daemon.

use std::{
    env, fs,
    io::Read,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use fastrand::Rng;
use regex::Regex;
use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_drivers::libvirt::Libvirt;
use vmjobs_engine::Platform;
use vmjobs_schemas::{Power, ThingKind};
use vmjobs_tests::{needs, wait::until_true};

use super::{
    daemon::{Daemon, driver},
    guest::IMAGE,
};
use crate::portable::{Adapter, Profile, Raw, Sabotage, Wire, Wish, fewer_cores, mib, suite, wish};

suite!(vms of Domain);

/// Gives a child process the daemon's folder.
const DAEMON: &str = "VMJOBS_PORTABLE_DAEMON";

/// A domain, with a pool of the same name.
struct Domain {
    name: String,
    driver: Libvirt,
}

const SOMETIMES: [&str; 6] = [
    "<description>Ask Ann</description>",
    "<title>The shop</title><clock offset='localtime'/>",
    "<sysinfo type='smbios'><system><entry name='product'>Shop</entry></system></sysinfo>",
    "<devices><disk type='file'><driver type='qcow2' cache='unsafe'/><source file='POOL/data'/><target dev='vdb'/></disk></devices>",
    "<devices><interface type='user'><model type='e1000'/><link state='down'/><rom enabled='no'/></interface></devices>",
    "<devices><disk type='file'><driver type='raw'/><source file='POOL/tools'/><target dev='vdf'/><readonly/></disk></devices>",
];

impl Adapter for Domain {
    const PROFILE: Profile = Profile {
        pools: false,
        costly: true,
        // There is one host.
        lacks: &["migrate"],
        traceless: &["reset"],
        chosen: &[".mac"],
        open_snapshots: true,
        boot_disk: "vda",
        data_disk: "vdb",
        spare_disks: &["vdc", "vdd", "vde"],
        disk_step_mib: 4,
        image: IMAGE,
    };

    async fn runs_here(test: &str) -> bool {
        if env::var_os(DAEMON).is_some() {
            return true;
        }
        // Each delete and rebuild surveys the whole daemon, and waits for any copy that is under way on it.
        let Some(daemon) = Daemon::private() else { return false };
        let wrapper = needs::repository().join("tests/drivers/libvirt/wrapper");
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", test]).env(DAEMON, &daemon.dir);
        child.env("PATH", format!("{}:{}", wrapper.display(), env::var("PATH").unwrap()));
        let output = child.output().await.unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
        false
    }

    async fn arrange(rng: &mut Rng, power: Power) -> Self {
        let name = format!("p{}", &uuid::Uuid::new_v4().to_string()[..8]);
        let wire = in_daemon(&format!("{name}.wire"));
        fs::create_dir(&wire).unwrap();
        fs::write(wire.join("writes"), "").unwrap();
        std::os::unix::fs::symlink(in_daemon(SOCKET), wire.join("socket")).unwrap();
        let this = Self { driver: driver(json!({"url": url(&wire.join("socket")), "pool": name})), name };

        let extras: Vec<_> = SOMETIMES.into_iter().filter(|_| rng.bool()).collect();
        let (devices, elements): (Vec<_>, Vec<_>) =
            extras.into_iter().partition(|xml| xml.starts_with("<devices>"));
        let (devices, elements) =
            (devices.concat().replace("<devices>", "").replace("</devices>", ""), elements.concat());
        let domain = format!(
            "<domain type='qemu'><name>NAME</name>{elements}
               <metadata><v:labels xmlns:v='urn:vmjobs:labels:1'><v:label name='team' value='web'/></v:labels>
                 <o:owner xmlns:o='urn:example:owner'>Ann</o:owner></metadata>
               <memory unit='MiB'>96</memory><currentMemory unit='MiB'>64</currentMemory>
               <vcpu>4</vcpu><cpu><topology sockets='1' cores='4' threads='1'/></cpu>
               <os><type>hvm</type></os><features><acpi/></features>
               <devices>
                 <disk type='file'><driver type='qcow2' discard='unmap'/><source file='POOL/boot'/><target dev='vda'/></disk>
                 <serial type='file'><source path='POOL.console'/></serial>
                 <controller type='usb' model='none'/>{devices}
               </devices></domain>"
        );
        let volume = "<volume><name>boot</name><capacity>1048576</capacity>
                      <target><format type='qcow2'/><compat>1.1</compat></target></volume>";
        fs::write(this.file(".domain"), this.fill(&domain)).unwrap();
        fs::write(this.file(".boot"), volume).unwrap();
        fs::write(this.file(".data"), volume.replace("boot", "data")).unwrap();
        this.virsh(
            "pool-create-as NAME dir --build --target POOL; vol-create NAME POOL.data; vol-create-as NAME tools 1M;
             vol-create-from NAME POOL.boot --inputpool default --vol idle.qcow2; define POOL.domain",
        )
        .await;
        if power != Power::Stopped {
            this.virsh("start NAME").await;
            this.await_boot().await;
        }
        if power == Power::Paused {
            this.virsh("suspend NAME").await;
        }
        this
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn platform(&self) -> &dyn Platform {
        &self.driver
    }

    fn wire(&self) -> &dyn Wire {
        self
    }

    async fn raw(&self, name: &str) -> Raw {
        let reads = ["dominfo VM", "snapshot-list VM --name", "dumpxml VM --inactive", "dumpxml VM"];
        // The last command decides virsh's exit status, and there may be no such domain.
        let printed = self.virsh(&(reads.join("; echo @@;").replace("VM", name) + "; echo")).await;
        let [info, snapshots, stored, live] = printed.split("@@").collect::<Vec<_>>()[..] else {
            panic!("{printed}")
        };
        let mut raw = Raw::default();
        let mut volumes: Vec<_> =
            fs::read_dir(self.file("")).unwrap().map(|file| file.unwrap().path()).collect();
        volumes.sort();
        volumes.iter().for_each(|path| raw.note_thing(ThingKind::Disk, [path.to_str().unwrap()]));
        let Some(state) = find(info, r"State: +(.+)") else { return raw };

        raw.exists = true;
        raw.power = Some(match state {
            "running" => Power::Running,
            "shut off" => Power::Stopped,
            "paused" => Power::Paused,
            _ => Power::Unknown,
        });
        raw.staged = find(stored, "(<topology .*)") != find(live, "(<topology .*)");
        raw.note_thing(ThingKind::Vm, [find(stored, "<uuid>(.*)<").unwrap(), name]);
        raw.snapshots = snapshots.split_whitespace().map(String::from).collect();
        snapshots.split_whitespace().for_each(|name| raw.note_thing(ThingKind::Snapshot, [name]));
        raw.note("autostart", find(info, r"Autostart: +(\w+)") == Some("enable"));
        read(&mut raw, stored);
        let last_boot = self.commands().into_iter().rfind(|it| it == "start" || it == "snapshot-revert");
        if state == "running" && last_boot.is_some_and(|command| command == "start") {
            self.await_boot().await;
        }
        raw
    }

    async fn snapshot_by_hand(&self, name: &str) {
        self.virsh(&format!("snapshot-create-as NAME {name}")).await;
    }

    async fn boot_disk_as_image(&self) -> Option<String> {
        Some(format!("{}/boot", self.name))
    }

    fn wishes(rng: &mut Rng) -> Vec<Wish> {
        vec![
            wish(rng, "cpu.cores", json!([1, 2, 4])),
            wish(rng, "memory", json!([mib(32), mib(48)])),
            wish(rng, "autostart", json!([true, false])),
        ]
    }

    fn new_spec() -> Value {
        json!({"image": IMAGE, "memory": mib(32), "disks": {"vda": {"size": mib(2)}}, "power": "stopped"})
    }

    fn prevent_start(&self) -> Value {
        fs::write(self.file(".wire/refuse"), "start").unwrap();
        fewer_cores()
    }

    /// libvirt cannot snapshot only the disks of a guest that is up.
    fn complete(job: &mut Value, vm: &Raw) {
        if job["action"] == "snapshot" && vm.power != Some(Power::Stopped) {
            job["params"]["with_memory"] = true.into();
        }
    }
}

impl Wire for Domain {
    fn writes(&self) -> usize {
        self.commands().len()
    }

    /// Pressing the power button again, or then cutting the power, is still one interruption.
    fn interruptions(&self) -> usize {
        let mut commands = self.commands();
        commands
            .dedup_by(|next, first| first == "shutdown" && ["shutdown", "destroy"].contains(&next.as_str()));
        commands.iter().filter(|it| ["shutdown", "destroy", "reboot", "reset"].contains(&it.as_str())).count()
    }

    fn sabotage(&self, sabotage: Sabotage) {
        let written = match sabotage {
            Sabotage::NoEffect => fs::write(self.file(".wire/no-effect"), ""),
            Sabotage::Refuse { after } => {
                fs::write(self.file(".wire/refuse"), (self.writes() + after + 1).to_string())
            }
        };
        written.unwrap();
    }
}

const SOCKET: &str = "run/libvirt/libvirt-sock";

fn in_daemon(path: &str) -> PathBuf {
    Path::new(&env::var_os(DAEMON).expect("this is the child process")).join(path)
}

fn url(socket: &Path) -> String {
    format!("qemu+unix:///session?socket={}", socket.display())
}

impl Domain {
    /// The pool's folder, or with a suffix, a file beside it.
    fn file(&self, suffix: &str) -> PathBuf {
        in_daemon(&format!("{}{suffix}", self.name))
    }

    fn fill(&self, text: &str) -> String {
        text.replace("NAME", &self.name).replace("POOL", self.file("").to_str().unwrap())
    }

    fn command(&self, commands: &str) -> std::process::Command {
        let mut virsh = std::process::Command::new("virsh");
        virsh.args(["--quiet", &format!("--connect={}", url(&in_daemon(SOCKET))), &self.fill(commands)]);
        virsh.env("LC_ALL", "C.UTF-8");
        virsh
    }

    async fn virsh(&self, commands: &str) -> String {
        let output = Command::from(self.command(commands)).output().await.unwrap();
        assert!(output.status.success(), "{commands}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The driver's writes so far.
    fn commands(&self) -> Vec<String> {
        fs::read_to_string(self.file(".wire/writes")).unwrap().lines().map(String::from).collect()
    }

    /// Each start empties the console. Until the guest has printed, it would not notice its power button.
    async fn await_boot(&self) {
        let has_printed = async || fs::metadata(self.file(".console")).is_ok_and(|file| file.len() > 0);
        until_true("the guest to boot", has_printed).await;
    }
}

/// Even an idle emulated guest takes processor time from the other tests.
impl Drop for Domain {
    fn drop(&mut self) {
        let _ = self.command("destroy NAME").output();
    }
}

/// The first group of the first match.
fn find<'a>(text: &'a str, pattern: &str) -> Option<&'a str> {
    Some(Regex::new(pattern).unwrap().captures(text)?.get(1)?.as_str())
}

/// libvirt prints one element a line, always spelled the same, so the lines serve as facts.
fn read(raw: &mut Raw, xml: &str) {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)<disk .*?</disk>|<description>.*?</description>|<[^\n]*").unwrap());
    let between = |part: &'_ str, start: &str, end: char| {
        part.split_once(start).and_then(|(_, rest)| rest.split(end).next()).unwrap_or_default().to_owned()
    };
    for part in PART.find_iter(xml).map(|found| found.as_str()) {
        let attribute = |name: &str| between(&part.replace('"', "'"), &format!(" {name}='"), '\'');
        let element = part[1..].split([' ', '>', '/']).next().unwrap();
        match element.rsplit(':').next().unwrap() {
            "disk" => {
                let (slot, file) = (attribute("dev"), attribute("file"));
                raw.note(format!("disks.{slot}"), json!({"size": capacity(&file), "raw": {"volume": file}}));
                for line in part.lines().map(str::trim).filter(|line| !line.starts_with("<source")) {
                    raw.note(format!("disks.{slot}.raw.{line}"), true);
                }
            }
            "description" => {
                let entities =
                    [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
                let text =
                    entities.iter().fold(between(part, ">", '<'), |text, (from, to)| text.replace(from, to));
                raw.note("description", text);
            }
            "label" => raw.note(format!("labels.{}", attribute("name")), attribute("value")),
            "topology" => ["sockets", "cores", "threads"]
                .into_iter()
                .for_each(|name| raw.note(format!("cpu.{name}"), attribute(name).parse::<u64>().ok())),
            "currentMemory" => raw.note("memory", mib(between(part, ">", '<').parse::<u64>().unwrap() >> 10)),
            // The topology gives the number of processors, and the rest only hold other elements.
            "vcpu" | "labels" | "" => {}
            // The driver's own notes.
            _ if element.starts_with("vmjobs:") => {}
            _ => raw.note(format!("raw.{part}"), true),
        }
    }
}

/// A disk's size, from its file: a qcow2 header holds it, and a raw file has it.
fn capacity(path: &str) -> Option<Value> {
    let (mut file, mut header) = (fs::File::open(path).ok()?, [0; 32]);
    file.read_exact(&mut header).ok()?;
    let stated = u64::from_be_bytes(header[24..].try_into().unwrap());
    Some(mib(if header.starts_with(b"QFI") { stated } else { file.metadata().ok()?.len() } >> 20))
}
