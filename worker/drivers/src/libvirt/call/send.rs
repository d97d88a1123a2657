//! The virsh command for each write.

use uuid::Uuid;
use vmjobs_engine::{Completion, Fault, Sent};
use vmjobs_schemas::{Code, Failure, Sensitive};

use super::{copies, migrate, reconsidered};
use crate::libvirt::{
    client::{Answer, Command, Host, Target, local},
    model::{
        Definition, Format, LABELS, Step, Write, archive, labels_element,
        xml::{Element, Paths},
    },
};

async fn call(target: &Target, host: &Host, step: &Step, password: Option<&Sensitive>) -> Answer {
    let on = |name| Command::on(name, step.vm);
    let scope = |live: &bool| if *live { &["config", "live"][..] } else { &["config"] };
    let device =
        |name, xml: &Option<String>| on(name).flags(&["live"]).xml(xml.as_deref().unwrap_or_default());
    let command = match &step.write {
        Write::Define { xml, .. } => Command::new("define").xml(xml),
        Write::Undefine { keep_nvram } => {
            let nvram = if *keep_nvram { "keep-nvram" } else { "nvram" };
            on("undefine").flags(&["snapshots-metadata", "checkpoints-metadata", "managed-save", nvram])
        }
        Write::SetLabels { labels, live } => (on("metadata").flags(scope(live)))
            .with("uri", LABELS)
            .with("key", "vmjobs")
            .with("set", labels_element(labels, "").to_xml()),
        Write::SetDescription { text, live } => on("desc").flags(scope(live)).with("new-desc", text),
        Write::SetAutostart { on: true } => on("autostart"),
        Write::SetAutostart { on: false } => on("autostart").flags(&["disable"]),

        Write::CreateVolume { pool, name, format, capacity, from } => match from {
            Some(path) => Command::new("vol-create-from").with("vol", path).lengthy(),
            None => Command::new("vol-create"),
        }
        .with("pool", pool)
        .xml(volume(name, *format, *capacity).to_xml()),
        Write::FillSeed { path, seed } => return upload(host, path, seed.image().map_err(local)?).await,
        Write::CopySeed { node, from, path } => {
            let missing = || Failure::new(Code::NotFound, format_args!("{node} no longer has {from}"));
            return upload(host, path, target.host(node)?.download(from).await?.ok_or_else(missing)?).await;
        }
        Write::GrowVolume { path, size } => {
            Command::new("vol-resize").with("vol", path).with("capacity", format_args!("{size}B"))
        }
        Write::DeleteVolume { path } | Write::DeleteMoved { path } => {
            Command::new("vol-delete").with("vol", path)
        }
        Write::Discard { pool, name } => Command::new("vol-delete").with("pool", pool).with("vol", name),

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

        Write::Snapshot { name, description } => (on("snapshot-create-as").flags(&["atomic"]).lengthy())
            .with("name", name)
            .with("description", description.as_deref().unwrap_or("Taken by vmjobs")),
        // Without `force`, libvirt refuses where it would have to restart QEMU.
        Write::Rollback { name, .. } => {
            on("snapshot-revert").flags(&["force"]).with("snapshotname", name).lengthy()
        }
        Write::DeleteSnapshot { name } => on("snapshot-delete").with("snapshotname", name).lengthy(),
        Write::DefineFilter { xml, .. } => Command::new("nwfilter-define").xml(xml),
        Write::RemoveFilter { name, .. } => Command::new("nwfilter-undefine").with("nwfilter", name),
        Write::SetLimits { slot, limits } => {
            let kinds = [("iops", limits.iops), ("bytes", limits.bytes)]
                .into_iter()
                .filter_map(|(kind, total)| Some((kind, total?)));
            kinds.fold(on("blkdeviotune").flags(&["live"]).with("device", slot), |command, (kind, total)| {
                command.with(&format!("total-{kind}-sec"), total).with(&format!("total-{kind}-sec-max"), 0)
            })
        }
        // A guest may have locked the tray.
        Write::ChangeMedium { xml, .. } => device("update-device", xml).flags(&["force"]),
        Write::SetPassword { user } => {
            return host
                .run_unseen(
                    on("set-user-password")
                        .with("user", user)
                        .with("password", password.map_or("", Sensitive::expose)),
                )
                .await;
        }
        Write::FillManifest { path, text } => return upload(host, path, archive::padded(text)).await,
        Write::Backup { .. } => unreachable!("it takes several commands"),
        Write::Mirror { slot, path, format } => on("blockcopy")
            .flags(&["reuse-external", "transient-job"])
            .with("path", slot)
            .with("dest", path)
            .with("format", format.name()),
        Write::Pivot { slot, .. } => on("blockjob").flags(&["pivot"]).with("path", slot),
        Write::StopMirror { slot, .. } => on("blockjob").flags(&["abort"]).with("path", slot),
        Write::Migrate { to, live, arrival, .. } => {
            return migrate::run(host, step.vm, target.host(to)?, *live, arrival.as_ref()).await;
        }
    };
    host.run(command).await
}

async fn upload(host: &Host, path: &str, image: Vec<u8>) -> Answer {
    // virsh has to seek in it, which a pipe does not allow.
    let staged = tempfile::NamedTempFile::new().map_err(local)?;
    tokio::fs::write(staged.path(), image).await.map_err(local)?;
    host.run(Command::new("vol-upload").with("vol", path).with("file", staged.path().display())).await
}

pub async fn send(target: &Target, step: &Step, password: Option<&Sensitive>) -> Result<Sent, Fault> {
    let host = target.host(&step.node)?;
    if let Write::Backup { targets, freeze, .. } = &step.write {
        return copies::begin_backup(host, step.vm, targets, *freeze).await;
    }
    let answer = match call(target, host, step, password).await {
        Err(fault) => Err(reconsidered(host, step, fault).await),
        answer => answer,
    };
    match (answer, &step.write) {
        (Ok(_), Write::Shutdown { .. }) => Ok(Sent::Task("shutdown".into())),
        (Ok(_), Write::Mirror { .. }) => Ok(Sent::Task("copy".into())),
        (Ok(_), _) => Ok(Sent::DONE),
        (Err(Fault::Permanent(refusal)), write) if is_staged_too(write) => {
            let warning = Some(format!("the change waits for the next restart: {refusal}"));
            Ok(Sent::Done(Completion { warning, ..Completion::default() }))
        }
        // The guest was quicker than the call. The daemon's words may be in any language, so a read tells that.
        (Err(Fault::Permanent(_)), Write::Shutdown { .. }) if is_going_or_off(host, step.vm).await => {
            Ok(Sent::Task("shutdown".into()))
        }
        (Err(Fault::Permanent(refusal)), Write::PowerOff { .. }) if is_going_or_off(host, step.vm).await => {
            Err(Fault::Transient(refusal))
        }
        (Err(Fault::Permanent(refusal)), Write::Define { xml, replaces: None, .. })
            if name_is_taken(host, xml).await =>
        {
            Err(Fault::Stale(Failure::new(Code::AlreadyExists, refusal)))
        }
        (Err(fault), _) => Err(fault),
    }
}

async fn is_going_or_off(host: &Host, vm: Uuid) -> bool {
    let state = host.ask(Command::on("domstate", vm)).await;
    state.is_ok_and(|state| matches!(state.trim(), "in shutdown" | "shut off"))
}

async fn name_is_taken(host: &Host, xml: &str) -> bool {
    let (Ok(new), Ok(domains)) = (Definition::parse(xml), host.domains().await) else { return false };
    domains.iter().any(|(uuid, name)| *name == new.name() && Some(*uuid) != new.uuid())
}

/// Whether it only brings forward what the next start will do anyway.
fn is_staged_too(write: &Write) -> bool {
    use Write::{ChangeMedium, Plug, Relink, SetLimits, SetOnlineCpus, Unplug};
    matches!(
        write,
        Plug { .. }
            | Unplug { .. }
            | Relink { refilters: false, .. }
            | SetOnlineCpus { .. }
            | SetLimits { .. }
            | ChangeMedium { .. }
    )
}

fn volume(name: &str, format: Format, capacity: u64) -> Element {
    let volume = Element::new("volume").with("name", name).with("capacity", capacity).with("allocation", 0);
    match format {
        Format::Raw => volume.with("target/format/@type", "raw"),
        // libvirt's default is the older version, which cannot grow while it has snapshots.
        Format::Qcow2 => volume.with("target/format/@type", "qcow2").with("target/compat", "1.1"),
    }
}
