//! Naming, taking, pruning and going back to snapshots.

use jiff::civil::DateTime;
use vmjobs_schemas::{Code, Failure, Params};

use super::{Break, Decider, Flow, guard};
use crate::{
    driver::{Op, OpKind, Snapshot},
    record::Record,
};

const TIME_IN_NAME: &str = "%Y%m%d-%H%M%S";

impl Decider<'_> {
    pub(super) fn take_snapshot(&mut self) -> Flow {
        let (params, view) = (&self.job.params, self.vm()?);
        let name = self.record.snapshot.clone().unwrap_or_else(|| new_name(params, self.record));
        self.record.snapshot = Some(name.clone());
        let found = view.snapshots.iter().find(|snapshot| snapshot.name == name);
        if found.is_some() && !self.record.touched && !self.record.has_done(|op| op == OpKind::Snapshot) {
            let message = format!("params.snapshot: {} already has a snapshot {name}", self.job.subject());
            return Err(Failure::new(Code::AlreadyExists, message).into());
        }
        if found.is_none_or(|snapshot| !snapshot.usable) {
            let mut taking = self.once(Op::Snapshot { name: &name, with_memory: params.with_memory });
            // The driver refuses the whole name, and does not know where it came from.
            if let (Err(Break::Fail(refusal)), None) = (&mut taking, &params.snapshot)
                && let Some(why) = refusal.message.strip_prefix("params.snapshot:")
            {
                refusal.message = format!("params.prefix:{why}");
            }
            taking?;
            // Older ones are pruned only once the new one is known to be whole.
            self.not_applied(&format!("snapshots.{name}"), |entry| entry.op == OpKind::Snapshot)?;
        }
        Ok(())
    }

    pub(super) fn delete_snapshots(&mut self) -> Flow {
        // On some platforms they outlive their VM, of which nothing is left once the last has gone.
        let deleted = self.platform.view_deleted(self.seen);
        guard::check_expectations(self.job, self.record, deleted.as_ref())?;
        let view = match (self.vm(), &deleted) {
            (Ok(view), _) | (_, Some(view)) => view,
            _ if self.record.has_done(|op| op == OpKind::DeleteSnapshot) => return Ok(()),
            (Err(missing), None) => return Err(missing.into()),
        };
        for name in surplus(&self.job.params, self.record.snapshot.as_deref(), &view.snapshots) {
            self.converge(Op::DeleteSnapshot(name))?;
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self) -> Flow {
        let (name, view) = (self.job.params.snapshot.as_deref().unwrap_or_default(), self.vm()?);
        let refuse =
            |code, why| Err(Failure::new(code, format_args!("params.snapshot: {name} {why}")).into());
        match view.snapshots.iter().find(|snapshot| snapshot.name == name) {
            _ if self.record.has_done(|op| op == OpKind::Rollback) => {}
            None => return refuse(Code::NotFound, "does not exist"),
            Some(Snapshot { usable: false, .. }) => return refuse(Code::InvalidState, "is not complete"),
            Some(_) => {}
        }
        self.once(Op::Rollback(name))
    }
}

/// The name that the job gives, or one made from its prefix that no other job will choose.
fn new_name(params: &Params, record: &Record) -> String {
    params.snapshot.clone().unwrap_or_else(|| {
        let prefix = params.prefix.as_deref().unwrap_or_default();
        format!("{prefix}{}-{:04x}", record.started.strftime(TIME_IN_NAME), record.marker.as_fields().1)
    })
}

/// Whether [`new_name`] made `name` from exactly this prefix.
fn is_named_with(prefix: &str, name: &str) -> bool {
    let Some((time, tag)) = name.strip_prefix(prefix).and_then(|rest| rest.rsplit_once('-')) else {
        return false;
    };
    let is_time = time.len() == "20260101-020000".len() && DateTime::strptime(TIME_IN_NAME, time).is_ok();
    is_time && tag.len() == 4 && tag.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// The snapshots to delete, oldest first. Only whole ones count toward `keep`, with the one just `taken`. One that
/// lacks a disk may be the only copy of the others, so it stays until enough whole ones are newer.
fn surplus<'s>(params: &Params, taken: Option<&str>, oldest_first: &'s [Snapshot]) -> Vec<&'s str> {
    let others = oldest_first.iter().filter(|snapshot| Some(snapshot.name.as_str()) != taken);
    let (Some(prefix), Some(keep)) = (&params.prefix, params.keep) else {
        let named = others.filter(|snapshot| Some(&snapshot.name) == params.snapshot.as_ref());
        return named.map(|snapshot| snapshot.name.as_str()).collect();
    };
    let mut room = (keep as usize).saturating_sub(taken.is_some().into());
    let mut surplus = Vec::new();
    for snapshot in others.filter(|snapshot| is_named_with(prefix, &snapshot.name)).rev() {
        if room == 0 || snapshot.failed {
            surplus.push(snapshot.name.as_str());
        } else if snapshot.usable {
            room -= 1;
        }
    }
    surplus.reverse();
    surplus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_made_from_exactly_the_prefix_is_ours() {
        let params = Params { prefix: Some("nightly-".into()), ..Params::default() };
        let name = new_name(&params, &Record::new(jiff::Timestamp::UNIX_EPOCH));
        assert!(is_named_with("nightly-", &name), "{name}");
        for other in ["nightly", "night", "nightly-1", ""] {
            assert!(!is_named_with(other, &name), "{other}");
        }
        for other in [
            "mine",
            "db-20260101-020000-ab12",
            "20260101-020000",
            "20261301-020000-ab12",
            "20260101-020000-mine",
        ] {
            assert!(!is_named_with("nightly-", &format!("nightly-{other}")), "{other}");
        }
    }

    #[test]
    fn a_broken_snapshot_does_not_use_up_a_place_to_keep() {
        let name = |day| format!("n-2026010{day}-020000-ab12");
        let snapshots = [1, 2, 3, 4].map(|day| Snapshot::new(name(day), day != 3));
        let params = Params { prefix: Some("n-".into()), keep: Some(2), ..Params::default() };
        assert_eq!(surplus(&params, Some(&name(4)), &snapshots), [name(1), name(3)]);

        let partial = [1, 2, 3, 4].map(|day| Snapshot {
            name: name(day),
            usable: day % 2 == 0,
            failed: false,
            taken_at: None,
        });
        assert_eq!(surplus(&params, None, &partial), [name(1)]);
        assert_eq!(surplus(&params, None, &partial[..3]), [""; 0]);
    }
}
