//! The copies that QEMU makes of a running guest's disks. Each goes on after its call has returned.

use std::{collections::BTreeMap, io::Write as _};

use tempfile::NamedTempFile;
use uuid::Uuid;
use vmjobs_engine::{Completion, Fault, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure};

use crate::libvirt::{
    client::{Answer, Command, Host, field, local},
    model::{
        Domain, Source,
        xml::{Element, Paths},
    },
};

// The handles of a backup's task.
const BACKUP: &str = "backup";
const NOT_FROZEN: &str = "backup, not frozen";
const NOT_THAWED: &str = "backup, not thawed";

/// The guest is frozen only while the backup begins. If the worker dies just then, the next one thaws it.
pub async fn begin_backup(
    host: &Host,
    vm: Uuid,
    targets: &BTreeMap<String, String>,
    freeze: bool,
) -> Result<Sent, Fault> {
    let mut request = Element::new("domainbackup").with("@mode", "push");
    for (slot, path) in targets {
        let disk = Element::new("disk").with("@name", slot).with("@backup", "yes").with("@type", "file");
        request.entry("disks").push(disk.with("target/@file", path).with("driver/@type", "qcow2"));
    }
    let mut file = NamedTempFile::new().map_err(local)?;
    file.write_all(request.to_xml().as_bytes()).map_err(local)?;
    let begin =
        Command::on("backup-begin", vm).with("backupxml", file.path().display()).flags(&["reuse-external"]);
    if !freeze {
        return host.run(begin).await.map(|_| Sent::Task(BACKUP.into()));
    }
    let [frozen, begun, thawed] = host
        .run_together("backup-begin", [Command::on("domfsfreeze", vm), begin, Command::on("domfsthaw", vm)])
        .await?;
    let is_thawed = thawed.is_ok() || thaw(host, vm).await;
    let task = match (frozen, is_thawed) {
        (Err(_), _) => NOT_FROZEN,
        (Ok(_), false) => NOT_THAWED,
        (Ok(_), true) => BACKUP,
    };
    begun.map(|_| Sent::Task(task.into()))
}

/// It does nothing to a guest that is not frozen, and cannot fail a job, since a guest's agent may never answer.
async fn thaw(host: &Host, vm: Uuid) -> bool {
    let answer = host.ask(Command::on("domfsthaw", vm)).await;
    answer.inspect_err(|fault| tracing::warn!(%vm, %fault, "the guest could not be thawed")).is_ok()
}

/// When the first of a backup's volumes was last written.
pub async fn modified(host: &Host, targets: &BTreeMap<String, String>) -> Result<Option<(u64, u32)>, Fault> {
    let Some(path) = targets.values().next() else { return Ok(None) };
    Ok(host.volume(&Source::Path(path.clone())).await?.and_then(|volume| volume.modified))
}

pub async fn probe_backup(
    host: &Host,
    vm: Uuid,
    targets: &BTreeMap<String, String>,
    freeze: bool,
    before: Option<(u64, u32)>,
) -> Result<Probe, Fault> {
    let task = if !freeze || thaw(host, vm).await { BACKUP } else { NOT_THAWED };
    let [running] = host.read_each([Command::on("backup-dumpxml", vm)]).await?;
    let is_running = running.is_ok_and(|xml| targets.values().all(|path| xml.contains(path)));
    let has_begun = is_running || modified(host, targets).await? != before;
    Ok(if has_begun { Probe::Happened(Sent::Task(task.into())) } else { Probe::NotSeen })
}

pub async fn poll_backup(host: &Host, vm: Uuid, task: &str) -> Result<Progress, Fault> {
    let may_be_frozen = task == NOT_THAWED && !thaw(host, vm).await;
    let job = || Command::on("domjobinfo", vm);
    let [now, last] =
        host.read_each([job(), job().flags(&["completed", "keep-completed", "anystats"])]).await?;
    let state = |answer: &Answer| {
        let info = answer.as_deref().ok().filter(|info| field(info, "Operation") == Some("Backup"))?;
        field(info, "Job type").map(String::from)
    };
    if let Err(fault @ (Fault::Busy(..) | Fault::Transient(_))) = now {
        return Err(fault);
    }
    if state(&now).is_some() {
        return Ok(Progress::Running);
    }
    if state(&last).as_deref() == Some("Completed") {
        let warning = match task {
            _ if may_be_frozen => {
                Some("the guest agent did not thaw the file systems; run `virsh domfsthaw`".into())
            }
            NOT_FROZEN => Some(
                "the guest agent did not freeze the file systems, so the backup is as after a power cut"
                    .into(),
            ),
            _ => None,
        };
        return Ok(Progress::Done(Completion { warning, ..Completion::default() }));
    }
    let why = last
        .as_deref()
        .ok()
        .and_then(|info| field(info, "Error message"))
        .unwrap_or("the guest stopped, or libvirt has forgotten the job");
    Ok(Progress::Failed(
        Failure::new(Code::TaskFailed, format_args!("the backup did not complete: {why}")).into(),
    ))
}

/// Whether the disk in `slot` is being copied to `path`, and if so whether that copy has caught up.
pub fn mirror(domain: &Domain, slot: &str, path: &str) -> Option<bool> {
    domain.live.as_ref()?.disk(slot)?.mirror().filter(|(file, _)| file == path).map(|(_, is_ready)| is_ready)
}

pub async fn poll_mirror(host: &Host, vm: Uuid, slot: &str, path: &str) -> Result<Progress, Fault> {
    Ok(match host.domain(vm).await?.and_then(|domain| mirror(&domain, slot, path)) {
        Some(true) => Progress::DONE,
        Some(false) => Progress::Running,
        None => Progress::Failed(
            Failure::new(
                Code::TaskFailed,
                format_args!("the copy of {slot} broke off; see the daemon's log"),
            )
            .into(),
        ),
    })
}
