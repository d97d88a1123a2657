//! Taking, pruning and restoring backups.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use vmjobs_schemas::{Action, BackupInfo, Code, Failure, Params, Spared, Thing, ThingKind};

use super::{Decider, Flow, guard};
use crate::{Backup, Op, Restoration, driver::OpKind};

impl Decider<'_> {
    pub(super) fn take_backup(&mut self) -> Flow {
        let new = self.vm()?.backups.iter().rfind(|backup| backup.is_new && backup.info.usable);
        self.record.backup = new.map(|backup| backup.info.name.clone());
        if new.is_none() {
            self.once(Op::Backup(self.job.params.storage.as_deref()))?;
            // Older ones are pruned only once the new one is known to be whole.
            self.not_applied("backup", |entry| entry.op == OpKind::Backup)?;
        }
        Ok(())
    }

    pub(super) fn delete_backups(&mut self) -> Flow {
        let (params, deleted) = (&self.job.params, self.platform.view_deleted(self.seen));
        guard::check_expectations(self.job, self.record, deleted.as_ref())?;
        let backups = match (self.vm(), &deleted) {
            (Ok(view), _) | (_, Some(view)) => &view.backups,
            _ if self.record.has_done(|op| op == OpKind::DeleteBackup) => return Ok(()),
            (Err(missing), None) => return Err(missing.into()),
        };
        let named = backups
            .iter()
            .map(|backup| &backup.info)
            .find(|info| Some(&*info.name) == params.backup.as_deref());
        let refuse = |code, why| Err(Failure::new(code, format_args!("params.backup: {why}")).into());
        match named {
            Some(BackupInfo { protected: true, .. }) => return refuse(Code::InvalidState, "it is protected"),
            Some(BackupInfo { ours: false, .. }) if self.job.owner.is_some() => {
                return refuse(Code::Forbidden, "an owner's job may delete only a backup that vmjobs took");
            }
            _ => {}
        }
        // Each storage has a series of its own. A `backup` has read only the one that it goes to.
        let mut series = BTreeMap::<_, Vec<_>>::new();
        for backup in backups {
            let storage = (self.job.action == Action::DeleteBackup).then_some(&backup.info.storage);
            series.entry(storage).or_default().push(backup.clone());
        }
        let started = self.record.started;
        for info in
            named.into_iter().chain(series.values().flat_map(|series| surplus(params, series, started)))
        {
            let thing = Thing::new(ThingKind::Backup, &info.name);
            if !info.protected {
                self.converge(Op::DeleteBackup(&info.name))?;
            } else if self.record.spared.iter().all(|spared| spared.thing != thing) {
                self.record.spared.push(Spared { thing, reason: "it is protected".into() });
            }
        }
        Ok(())
    }

    pub(super) fn restore_backup(&mut self, restoration: Restoration<'_>) -> Flow {
        self.vm()?;
        self.once(Op::RestoreBackup(restoration))
    }
}

/// Our backups that no rule keeps, oldest first. Only whole ones count, and the one that a job `started` to take at
/// that time stays. With no rule, all stay.
fn surplus<'b>(params: &Params, oldest_first: &'b [Backup], started: Timestamp) -> Vec<&'b BackupInfo> {
    type Period = fn(Date) -> (i16, i16);
    let periods: [(Option<u32>, Period); 3] = [
        (params.keep_daily, |day| (day.year(), day.day_of_year())),
        (params.keep_weekly, |day| (day.iso_week_date().year(), day.iso_week_date().week().into())),
        (params.keep_monthly, |day| (day.year(), day.month().into())),
    ];
    if params.keep.is_none() && periods.iter().all(|(count, _)| count.is_none()) {
        return Vec::new();
    }
    let mut ours: Vec<_> = oldest_first.iter().filter(|backup| backup.info.ours).rev().collect();
    // Whatever the node's clock says.
    ours.sort_by_key(|backup| !backup.is_new);
    let whole = || ours.iter().filter(|backup| backup.info.usable);
    let mut kept: Vec<_> = whole().take(params.keep.unwrap_or(0) as usize).collect();
    for (count, period_of) in periods {
        let mut last_of_each: Vec<_> = whole().collect();
        last_of_each.dedup_by_key(|backup| {
            period_of(
                TimeZone::UTC.to_datetime(if backup.is_new { started } else { backup.info.taken_at }).date(),
            )
        });
        kept.extend(last_of_each.into_iter().take(count.unwrap_or(0) as usize));
    }
    ours.iter().rev().filter(|backup| !kept.contains(backup)).map(|backup| &backup.info).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backup(day: &str) -> Backup {
        let taken_at = format!("{day}Z").parse().unwrap();
        let info = BackupInfo {
            name: day.into(),
            storage: "pbs".into(),
            taken_at,
            bytes: None,
            usable: true,
            ours: true,
            protected: false,
        };
        Backup { info, is_new: false }
    }

    fn kept(params: &Params, backups: &[Backup]) -> Vec<String> {
        let gone = surplus(params, backups, "2026-03-04T02:00Z".parse().unwrap());
        backups.iter().filter(|it| !gone.contains(&&it.info)).map(|it| it.info.name[5..].to_owned()).collect()
    }

    #[test]
    fn a_backup_stays_if_any_rule_keeps_it() {
        let days = [
            "01-30T02", "01-31T02", "02-21T02", "02-22T02", "02-28T02", "03-01T02", "03-03T02", "03-03T14",
            "03-04T02",
        ];
        let backups = days.map(|day| backup(&format!("2026-{day}:00")));
        let rules = |keep, keep_daily, keep_weekly, keep_monthly| Params {
            keep,
            keep_daily,
            keep_weekly,
            keep_monthly,
            ..Params::default()
        };
        assert_eq!(kept(&rules(None, None, None, None), &backups).len(), days.len());
        assert_eq!(
            kept(&rules(Some(3), None, None, None), &backups),
            ["03-03T02:00", "03-03T14:00", "03-04T02:00"]
        );
        assert_eq!(
            kept(&rules(None, Some(3), None, None), &backups),
            ["03-01T02:00", "03-03T14:00", "03-04T02:00"]
        );
        assert_eq!(
            kept(&rules(None, None, Some(3), None), &backups),
            ["02-22T02:00", "03-01T02:00", "03-04T02:00"]
        );
        assert_eq!(
            kept(&rules(Some(2), None, None, Some(9)), &backups),
            ["01-31T02:00", "02-28T02:00", "03-03T14:00", "03-04T02:00"]
        );
    }

    #[test]
    fn only_whole_ones_of_ours_count_and_the_new_one_always_does() {
        let mut backups = ["01", "02", "03", "04", "05"].map(|day| backup(&format!("2026-03-{day}T02:00")));
        (backups[0].is_new, backups[1].info.ours, backups[4].info.usable) = (true, false, false);
        let params = Params { keep: Some(2), ..Params::default() };
        assert_eq!(kept(&params, &backups), ["03-01T02:00", "03-02T02:00", "03-04T02:00"]);
    }
}
