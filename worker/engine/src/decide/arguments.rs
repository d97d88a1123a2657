//! The parts of a job that a driver gets to see.

use std::time::Duration;

use vmjobs_schemas::{Action, Job, spec::WantedPower};

use crate::{
    driver::{
        Backups, BootDisk, Call, Deletion, Migration, Needs, NewVm, OpKind, Options, Placement, Restoration,
        Source,
    },
    facts::lists_snapshots,
    record::{Check, Phase, Record},
};

/// What a read has to cover for the rest of the job.
pub(crate) fn needs<'a>(job: &'a Job, record: &Record) -> Needs<'a> {
    let action = job.action;
    let is_next = |op| record.phase == Phase::Applying && !record.completed.contains(&op);
    let may_create = job.may_make_vm() && (record.pin.is_none() || record.made_vm);
    Needs {
        only_compares: false,
        marker: record.marker,
        // A rollback may configure the labels.
        spec: (action.takes_spec() || job.goes_back()).then(|| job.spec_or_empty()),
        reverting: matches!(record.phase, Phase::Reverting { .. }),
        new_vm: (may_create && is_next(OpKind::Create)).then(|| new_vm(job, record)),
        taken_ids: &[],
        owner: None,
        boot_disk: boot_disk(job).filter(|_| record.phase == Phase::Applying),
        snapshots: lists_snapshots(job),
        snapshots_left: action == Action::DeleteSnapshot,
        deleted_snapshot: job.params.snapshot.as_deref().filter(|_| action == Action::DeleteSnapshot),
        rollback: job.params.snapshot.as_deref().filter(|_| action == Action::Rollback),
        backups: match (action, job.params.backup.as_deref()) {
            (Action::Backup, _) => Some(Backups::Beside(job.params.storage.as_deref())),
            (Action::DeleteBackup, _) => backups_to_delete(job),
            (_, name) => name
                .filter(|_| job.goes_back() && record.phase == Phase::Applying && !record.has_gone_back())
                .map(Backups::to_find),
        },
        restoration: restoration(job).filter(|_| record.phase == Phase::Applying),
        disk_storage: job.params.storage.as_deref().filter(|_| action == Action::MoveDisk),
        deletes_disk: action == Action::DeleteDisk,
        usage: false,
        reboot: action == Action::Reboot && record.is_untouched(),
        migration: (action == Action::Migrate && is_next(OpKind::Migrate)).then(|| migration(job)),
        deletion: (action == Action::Delete).then(|| deletion(job)),
        deleted_uid: job
            .expect
            .uid
            .as_deref()
            .filter(|_| action == Action::Delete && record.is_untouched() && job.owner.is_none()),
        undelete: action == Action::Restore,
        is_certain: job.expect.uid.is_some() || record.has_written(),
        wait_for: job.params.wait_for,
        wait_timeout: job.params.wait_for.and(job.params.timeout).map(|timeout| timeout.0),
        guest: action == Action::SetPassword
            || record.phase == Phase::Awaiting && matches!(record.check, Some(Check::Due(_))),
        details: action == Action::Read,
        dry_run: job.dry_run,
    }
    .including(&job.params.include)
}

/// The circumstances of the record's next step, which was sent `elapsed` ago.
pub(crate) fn call<'a>(job: &'a Job, record: &Record, elapsed: Duration) -> Call<'a> {
    Call {
        vm: job.subject(),
        spec: job.spec_or_empty(),
        password: job.params.password.as_ref(),
        marker: record.marker,
        token: record.token,
        elapsed,
    }
}

pub(super) fn new_vm<'a>(job: &'a Job, record: &Record) -> NewVm<'a> {
    let params = &job.params;
    let source = params.from.as_deref().map(|vm| Source {
        vm,
        snapshot: params.snapshot.as_deref(),
        backup: params.backup.as_deref(),
        full: params.full,
        storage: params.storage.as_deref(),
    });
    NewVm {
        spec: job.spec_or_empty(),
        source,
        id: params.id.as_deref(),
        placement: placement(job),
        begun: record.made_vm,
    }
}

pub(super) fn boot_disk(job: &Job) -> Option<BootDisk<'_>> {
    let image = job.vm_spec().image.as_deref().filter(|_| job.action == Action::Rebuild)?;
    Some(BootDisk { image, spec: job.spec_or_empty(), data_disks: job.params.data_disks })
}

pub(super) fn restoration(job: &Job) -> Option<Restoration<'_>> {
    let backup = job.params.backup.as_deref().filter(|_| job.goes_back())?;
    Some(Restoration { backup, storage: job.params.storage.as_deref() })
}

pub(super) fn migration(job: &Job) -> Migration<'_> {
    Migration { placement: placement(job), storage: job.params.storage.as_deref() }
}

pub(crate) fn backups_to_delete(job: &Job) -> Option<Backups<'_>> {
    (job.action == Action::DeleteBackup)
        .then(|| job.params.backup.as_deref().map_or(Backups::All, Backups::Named))
}

pub(crate) fn deletion(job: &Job) -> Deletion {
    let params = &job.params;
    Deletion {
        permanently: params.permanently,
        detach_disks: params.detach_disks,
        detached_too: params.destroy_detached,
    }
}

pub(super) fn options(job: &Job) -> Options {
    let params = &job.params;
    Options {
        force: params.force,
        force_resize: params.force_resize,
        discard_local_ssd: params.discard_local_ssd,
        patient: job.action.takes_spec() && !job.goes_back() && params.timeout.is_none() && !params.force,
        keeps_filters: job.goes_back(),
        stays_off: matches!(job.action, Action::Stop | Action::Delete)
            || job.vm_spec().power == Some(WantedPower::Stopped),
    }
}

fn placement(job: &Job) -> Placement<'_> {
    Placement { node: job.params.node.as_deref(), exclude: &job.params.exclude_nodes }
}
