//! The writes, and the virsh command for each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_engine::{Call, Completion, Fault, Sent};
use vmjobs_schemas::{Code, Failure, Period};

use super::{
    Libvirt,
    client::Command,
    definition::{LABELS, labels_element},
    observe::storage::local,
    seed::Seed,
    xml::Element,
};

/// One write to one domain, or to a volume of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub(super) node: String,
    pub(super) vm: Uuid,
    pub(super) write: Write,
}

/// Sizes are in bytes. An `Option` that planning leaves empty is filled just before the write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(super) enum Write {
    /// `replaces` is the digest of the definition that `xml` was made from, if there is one.
    Define {
        xml: String,
        stamp: String,
        replaces: Option<String>,
    },
    Undefine,
    SetLabels {
        labels: BTreeMap<String, String>,
        live: bool,
    },
    SetDescription {
        text: String,
        live: bool,
    },
    SetAutostart {
        on: bool,
    },

    /// `from` is the path of the volume to copy.
    CreateVolume {
        pool: String,
        name: String,
        format: Format,
        capacity: u64,
        from: Option<String>,
    },
    FillSeed {
        path: String,
        seed: Seed,
    },
    GrowVolume {
        path: String,
        size: u64,
    },
    DeleteVolume {
        path: String,
    },

    GrowDisk {
        slot: String,
        size: u64,
    },
    SetMemory {
        size: u64,
    },
    SetOnlineCpus {
        count: u32,
    },
    Plug {
        device: Device,
        xml: Option<String>,
    },
    Relink {
        mac: String,
        xml: Option<String>,
    },
    Unplug {
        device: Device,
        xml: Option<String>,
    },

    Start,
    /// With `force`, running out of time is no failure: a `PowerOff` follows.
    Shutdown {
        timeout: Period,
        force: bool,
        run: Option<u32>,
    },
    PowerOff {
        run: Option<u32>,
    },
    Reset,
    Pause,
    Resume,

    Snapshot {
        name: String,
    },
    Rollback {
        name: String,
        was_current: bool,
    },
    DeleteSnapshot {
        name: String,
    },
    Migrate {
        to: String,
        live: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    Qcow2,
    Raw,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Device {
    /// By slot.
    Disk(String),
    /// By MAC address.
    Card(String),
}

impl Write {
    /// Whether it only brings forward what the next start will do anyway.
    fn is_staged_too(&self) -> bool {
        matches!(
            self,
            Self::Plug { .. } | Self::Unplug { .. } | Self::Relink { .. } | Self::SetOnlineCpus { .. }
        )
    }
}

impl Libvirt {
    pub(super) async fn write(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        let host = self.host(&step.node)?;
        let on = |name| Command::on(name, step.vm);
        let scope = |live: &bool| if *live { &["config", "live"][..] } else { &["config"] };
        let device =
            |name, xml: &Option<String>| on(name).flags(&["live"]).xml(xml.as_deref().unwrap_or_default());
        let staged;
        let command = match &step.write {
            Write::Define { xml, .. } => Command::new("define").xml(xml),
            Write::Undefine => {
                on("undefine").flags(&["snapshots-metadata", "checkpoints-metadata", "managed-save", "nvram"])
            }
            Write::SetLabels { labels, live } => (on("metadata").flags(scope(live)))
                .with("uri", LABELS)
                .with("key", "vmjobs")
                .with("set", labels_element(labels, "")),
            Write::SetDescription { text, live } => on("desc").flags(scope(live)).with("new-desc", text),
            Write::SetAutostart { on: true } => on("autostart"),
            Write::SetAutostart { on: false } => on("autostart").flags(&["disable"]),

            Write::CreateVolume { pool, name, format, capacity, from } => match from {
                Some(path) => Command::new("vol-create-from").with("vol", path).lengthy(),
                None => Command::new("vol-create"),
            }
            .with("pool", pool)
            .xml(volume(name, *format, *capacity)),
            Write::FillSeed { path, seed } => {
                // virsh has to seek in it, which a pipe does not allow.
                staged = tempfile::NamedTempFile::new().map_err(local)?;
                tokio::fs::write(staged.path(), seed.image().map_err(local)?).await.map_err(local)?;
                Command::new("vol-upload").with("vol", path).with("file", staged.path().display())
            }
            Write::GrowVolume { path, size } => {
                Command::new("vol-resize").with("vol", path).with("capacity", format_args!("{size}B"))
            }
            Write::DeleteVolume { path } => Command::new("vol-delete").with("vol", path),

            Write::GrowDisk { slot, size } => {
                on("blockresize").with("path", slot).with("size", format_args!("{size}B"))
            }
            Write::SetMemory { size } => on("setmem").flags(&["live"]).with("size", format_args!("{size}B")),
            Write::SetOnlineCpus { count } => on("setvcpus").flags(&["live"]).with("count", count),
            Write::Plug { xml, .. } => device("attach-device", xml),
            Write::Relink { xml, .. } => device("update-device", xml),
            Write::Unplug { xml, .. } => device("detach-device", xml),

            Write::Start => on("start").lengthy(),
            Write::Shutdown { .. } => on("shutdown"),
            Write::PowerOff { .. } => on("destroy"),
            Write::Reset => on("reset"),
            Write::Pause => on("suspend"),
            Write::Resume => on("resume"),

            Write::Snapshot { name } => (on("snapshot-create-as").flags(&["atomic"]).lengthy())
                .with("name", name)
                .with("description", format_args!("Taken by job {}", call.job.key)),
            // Without `force`, libvirt refuses where it would have to restart QEMU.
            Write::Rollback { name, .. } => {
                on("snapshot-revert").flags(&["force"]).with("snapshotname", name).lengthy()
            }
            Write::DeleteSnapshot { name } => on("snapshot-delete").with("snapshotname", name).lengthy(),
            Write::Migrate { to, live } => {
                let to = self.host(to)?;
                let how = if *live { "live" } else { "offline" };
                let migrate =
                    on("migrate").flags(&[how, "persistent", "undefinesource"]).with("desturi", &to.url);
                to.migrate_uri.iter().fold(migrate.lengthy(), |migrate, uri| migrate.with("migrateuri", uri))
            }
        };
        match (host.run(command).await, &step.write) {
            (Ok(_), Write::Shutdown { .. }) => Ok(Sent::Task("shutdown".into())),
            (Ok(_), _) => Ok(Sent::DONE),
            (Err(Fault::Permanent(refusal)), write) if write.is_staged_too() => {
                let warning = Some(format!("the change waits for the next restart: {refusal}"));
                Ok(Sent::Done(Completion { warning, ..Completion::default() }))
            }
            // The guest was quicker than the call.
            (Err(Fault::Permanent(refusal)), Write::Shutdown { .. } | Write::PowerOff { .. })
                if refusal.message.ends_with("domain is not running") =>
            {
                Err(Fault::Transient(refusal))
            }
            (Err(Fault::Permanent(refusal)), Write::Define { replaces: None, .. })
                if refusal.message.contains("already exists with uuid") =>
            {
                Err(Fault::Stale(Failure::new(Code::AlreadyExists, refusal)))
            }
            (Err(fault), _) => Err(fault),
        }
    }
}

fn volume(name: &str, format: Format, capacity: u64) -> Element {
    let volume = Element::new("volume").with("name", name).with("capacity", capacity).with("allocation", 0);
    match format {
        Format::Raw => volume.with("target/format/@type", "raw"),
        // libvirt's default is the older version, which cannot grow while it has snapshots.
        Format::Qcow2 => volume.with("target/format/@type", "qcow2").with("target/compat", "1.1"),
    }
}
