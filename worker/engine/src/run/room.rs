//! Keeping VMs off nodes that are cordoned, and within a target's `overcommit`.
//!
//! A driver chooses a node by all else that a VM needs. If that one is cordoned or full, the job is planned again
//! with every such node excluded.

use std::collections::BTreeMap;

use vmjobs_schemas::{Code, Failure};

use super::{Halt, Run};
use crate::{Bookings, Fault, Reservation, View};

/// How many nodes a refusal names.
const MOST_NAMED: usize = 5;
/// Above the number of any reservation, and exact in Lua.
const ANY_NUMBER: u64 = 1 << 53;

/// What a rehearsal says that the job takes of a node.
pub(super) struct Demand {
    reservation: Reservation,
    /// Whether the VM is not on that node yet.
    arrives: bool,
    /// The bytes that its disks have now, by storage.
    attached: BTreeMap<String, u64>,
}

impl Demand {
    pub fn of(found: Option<&View>, predicted: Option<&View>) -> Option<Box<Self>> {
        let (had, reservation) = (found.and_then(Reservation::of), Reservation::of(predicted?)?);
        let attached = had.as_ref().map(|had| had.disks.clone()).unwrap_or_default();
        let had = had.filter(|had| had.node == reservation.node);
        had.as_ref()
            .is_none_or(|had| reservation.exceeds(had))
            .then(|| Box::new(Self { arrives: had.is_none(), reservation, attached }))
    }
}

impl Run<'_> {
    /// Reserves what the job needs. False if it has to be planned again, on another node.
    pub(super) async fn make_room(&mut self, demand: Demand) -> Result<bool, Halt> {
        let Demand { mut reservation, arrives, attached } = demand;
        if !self.platform.support().has_nodes
            || self.rules.only_compares
            || !arrives && self.rules.overcommit.is_none()
        {
            return Ok(true);
        }
        let cordoned = |bookings: &Bookings| {
            let nodes = bookings.cordoned.keys().filter(|_| arrives);
            Vec::from_iter(nodes.map(|node| (node.clone(), "is cordoned".to_owned())))
        };
        let node = reservation.node.clone();
        let rules_out = |unfit: &[(String, String)]| unfit.iter().any(|(name, _)| *name == node);
        let Some(overcommit) = self.rules.overcommit else {
            // Only so that a drain knows of it, whatever others have reserved.
            let reserve = (!self.job.dry_run).then_some((&reservation, ANY_NUMBER));
            let unfit = cordoned(&self.journal.bookings(reserve).await?);
            return if rules_out(&unfit) {
                self.avoid(unfit, &node, arrives).map(|()| false)
            } else {
                Ok(true)
            };
        };

        // Before the listing, so that each other job is in the one or in the other.
        let mut bookings = self.journal.bookings(None).await?;
        let mut known = latest(&bookings);
        let mut nodes = self.platform.nodes(Some(&reservation.disks.keys().cloned().collect())).await?;
        nodes.iter().filter(|it| it.name == node).for_each(|it| reservation.add_detached(it, &attached));
        bookings.reservations.retain(|booking| !booking.is_over);
        let mut is_reserved = self.job.dry_run;
        loop {
            for booking in &bookings.reservations {
                nodes.iter_mut().for_each(|node| node.book(&booking.reservation));
            }
            let online = nodes.iter().filter(|node| node.online);
            let full =
                online.filter_map(|node| Some((node.name.clone(), node.lack(&reservation, overcommit)?)));
            let unfit: Vec<_> = full.chain(cordoned(&bookings)).collect();
            if rules_out(&unfit) {
                return self.avoid(unfit, &node, arrives).map(|()| false);
            }
            if is_reserved {
                return Ok(true);
            }
            if !nodes.iter().any(|it| it.name == node && it.online) {
                let why = format_args!("{node} does not tell what it has allocated");
                return Err(Fault::Transient(Failure::new(Code::Unreachable, why)).into());
            }
            bookings = self.journal.bookings(Some((&reservation, known))).await?;
            bookings.reservations.retain(|booking| booking.number > known);
            (is_reserved, known) = (bookings.reservations.is_empty(), latest(&bookings));
        }
    }

    fn avoid(&mut self, mut unfit: Vec<(String, String)>, chosen: &str, arrives: bool) -> Result<(), Halt> {
        let has_choice =
            arrives && self.job.params.node.is_none() && !self.record.avoided.contains_key(chosen);
        unfit.retain(|(node, _)| has_choice || node == chosen);
        self.record.avoided.extend(unfit);
        self.must_rewrite = has_choice;
        if has_choice { Ok(()) } else { Err(self.no_capacity().into()) }
    }

    /// A job that could be planned until nodes were excluded fails for want of those.
    pub(super) fn blame_capacity(&self, halt: Halt) -> Halt {
        match halt {
            Halt::Fault(Fault::Permanent(Failure {
                code: Code::NotFound | Code::InvalidSpec | Code::Unsupported | Code::NoCapacity,
                ..
            })) if !self.record.avoided.is_empty() && !self.has_begun() => self.no_capacity().into(),
            other => other,
        }
    }

    fn no_capacity(&self) -> Failure {
        // What the nodes have left is the provider's business.
        if self.job.owner.is_some() {
            return Failure::new(Code::NoCapacity, "there is no room for the VM");
        }
        let avoided = &self.record.avoided;
        let mut reasons: Vec<_> =
            avoided.iter().take(MOST_NAMED).map(|(node, why)| format!("{node} {why}")).collect();
        reasons
            .extend((avoided.len() > MOST_NAMED).then(|| format!("and {} more", avoided.len() - MOST_NAMED)));
        Failure::new(Code::NoCapacity, format_args!("there is no room for the VM: {}", reasons.join("; ")))
    }
}

fn latest(bookings: &Bookings) -> u64 {
    bookings.reservations.iter().map(|booking| booking.number).max().unwrap_or(0)
}
