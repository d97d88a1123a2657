//! A disk's limits on I/O.

use vmjobs_engine::change;
use vmjobs_schemas::{Patch, Rate, spec};

use crate::dynamix::{draft::Draft, model::Disk, step::Write};

pub fn show(disk: &Disk) -> spec::Disk {
    spec::Disk {
        iops: Patch::observed(disk.limit(Disk::IOPS).and_then(|limit| limit.try_into().ok())),
        bandwidth: Patch::observed(disk.limit(Disk::BANDWIDTH).map(Rate::from_bytes)),
        ..spec::Disk::default()
    }
}

pub fn plan(draft: &mut Draft, name: &str, disk: &Disk, wanted: &spec::Disk) {
    // Whether a limit that is left out stays is not known, so all are given, and zero for one that goes.
    let mut limits = disk.limits();
    for (limit, wanted) in
        [(Disk::IOPS, wanted.iops.map(u64::from)), (Disk::BANDWIDTH, wanted.bandwidth.map(Rate::bytes))]
    {
        let wanted = wanted.over(disk.limit(limit));
        if wanted != disk.limit(limit) {
            limits.insert(limit.into(), wanted.unwrap_or(0).into());
        }
    }
    if limits == disk.limits() {
        return;
    }
    let mut after = disk.clone();
    after.set_limits(&limits);
    let step = draft.push(Write::LimitDisk { id: disk.id, limits }, format!("limit disk {name}"));
    // A state does not show a disk that somebody else made.
    if !disk.is_boot() && !disk.was_made_by_a_job() {
        let (old, new) = (show(disk), show(&after));
        let changes = [
            change(format!("disks.{name}.iops"), old.iops.value(), new.iops.value()),
            change(format!("disks.{name}.bandwidth"), old.bandwidth.value(), new.bandwidth.value()),
        ];
        step.unseen.extend(changes.into_iter().filter(|change| change.from != change.to));
    }
}
