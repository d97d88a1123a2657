//! A private libvirt daemon from `deploy/libvirt`, and its own account of what happens.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use serde_json::Value;
use uuid::Uuid;
use vmjobs_drivers::{common::Context, libvirt::Libvirt};
use vmjobs_plumbing::settings::read_settings;
use vmjobs_tests::{needs, wait::within};

pub struct Daemon {
    pub dir: PathBuf,
    pub url: String,
    /// Removes the daemon and its guests when its standard input closes, as it does however we end.
    script: Child,
    /// Ends with the daemon.
    listener: Child,
    events: Arc<Mutex<Vec<String>>>,
}

impl Daemon {
    /// The one that most tests share, each with guests of its own names.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Option<Daemon>> = OnceLock::new();
        needs::optional("libvirt", SHARED.get_or_init(|| Self::launch().filter(Self::runs_guests)).as_ref())
    }

    pub fn private() -> Option<Self> {
        Self::shared().map(|_| Self::launch().expect("a second daemon starts"))
    }

    /// A container may have the programs, and forbid what QEMU needs.
    fn runs_guests(&self) -> bool {
        let tried = virsh(&self.url).arg("start marker --paused; destroy marker").status();
        tried.is_ok_and(|status| status.success())
    }

    /// The script says why, if it cannot start one.
    fn launch() -> Option<Self> {
        // In a process group of its own, so that it survives a signal sent to the whole test run.
        let mut serve = script();
        serve.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut script = serve.spawn().expect("deploy/libvirt runs");
        let mut lines = BufReader::new(script.stdout.take().expect("piped")).lines().map_while(Result::ok);
        let Some((dir, url)) = lines.next().zip(lines.next()) else {
            let _ = script.wait();
            return None;
        };

        let marker =
            "<domain type='qemu'><name>marker</name><memory>1024</memory><os><type>hvm</type></os></domain>";
        std::fs::write(format!("{dir}/marker.xml"), marker).expect("the daemon's folder is writable");
        virsh(&url).arg(format!("define {dir}/marker.xml")).status().expect("virsh runs");
        let mut listen = virsh(&url);
        listen.arg("event --all --loop");
        let mut listener = listen.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("virsh runs");
        let (printed, events) = (listener.stdout.take().expect("piped"), Arc::<Mutex<Vec<_>>>::default());
        let heard = events.clone();
        std::thread::spawn(move || {
            BufReader::new(printed)
                .lines()
                .map_while(Result::ok)
                .for_each(|it| heard.lock().unwrap().push(it));
        });
        Some(Self { dir: dir.into(), url, script, listener, events })
    }

    /// Kills the daemon and starts it again, under its guests.
    pub async fn restart(&self) {
        let status = tokio::process::Command::from(script()).arg("restart").arg(&self.dir).status().await;
        assert!(status.expect("deploy/libvirt runs").success());
    }

    /// Runs commands in virsh's own syntax. The last must succeed.
    pub async fn virsh(&self, commands: &str) -> String {
        self.try_virsh(commands).await.unwrap_or_else(|error| panic!("virsh {commands}: {error}"))
    }

    pub async fn try_virsh(&self, commands: &str) -> Result<String, String> {
        let output =
            tokio::process::Command::from(virsh(&self.url)).arg(commands).output().await.expect("virsh");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// A file that virsh can read.
    pub fn file(&self, content: &str) -> String {
        let path = self.dir.join(format!("{}.xml", Uuid::new_v4()));
        std::fs::write(&path, content).expect("the daemon's folder is writable");
        path.display().to_string()
    }

    /// Runs `commands`, and returns what they print, with every event up to their end.
    pub async fn events_after(&self, commands: &str) -> (String, Vec<String>) {
        // Events arrive in order, so once ours has, all before it have.
        let uri = format!("urn:{}", Uuid::new_v4());
        let mark = format!("metadata marker {uri} --key k --set '<mark/>' --config");
        let position = || self.events.lock().unwrap().iter().rposition(|event| event.contains(&uri));
        let printed =
            self.try_virsh(&format!("{commands}; {mark}; metadata marker {uri} --remove --config")).await;
        let hearing = async {
            for waits in 1.. {
                if position().is_some() {
                    break;
                }
                // The listener may have been too young to hear the mark.
                if waits % 100 == 0 {
                    self.virsh(&mark).await;
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        within("libvirt's events", hearing).await;
        let end = position().expect("it was heard");
        (printed.unwrap_or_default(), self.events.lock().unwrap()[..end].to_vec())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.listener.kill();
        let _ = self.listener.wait();
        // `wait` closes the script's standard input first.
        let _ = self.script.wait();
    }
}

pub fn driver(settings: Value) -> Libvirt {
    Libvirt::new(read_settings(&settings).expect("valid settings"), Context::default())
        .expect("valid settings")
}

fn script() -> Command {
    Command::new(needs::repository().join("deploy/libvirt"))
}

fn virsh(url: &str) -> Command {
    let mut virsh = Command::new("virsh");
    virsh.args(["--quiet", "--connect", url]).env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
    virsh
}
