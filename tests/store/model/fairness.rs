//! The model's rules for who gets a slot: each node's share, and clients' turns.

use vmjobs_engine::ReopenedBy;
use vmjobs_schemas::Status;

use super::{
    dump::Dump,
    expected::{Job, Model},
    operations::Op,
};

/// How many of the model's few slots one node may hold.
fn share(slots: usize) -> usize {
    (slots - 1).max(1)
}

fn is_full(dump: &Dump, node: &str, slots: usize) -> bool {
    let is_alone = dump.score("target:lab", "nodes").is_some_and(|nodes| nodes < 2);
    !is_alone && dump.members(&format!("node-slots:lab:{node}")).count() >= share(slots)
}

impl Job {
    /// It has lost its lease, because its node is full.
    pub fn give_way(&mut self) {
        assert!(!self.occupying, "{self:?} lost its slot with a write in flight");
        (self.lease, self.waiting, self.due, self.is_quiet) = (None, None, 0, false);
        if self.written {
            return;
        }
        (self.status, self.lock) = (Status::Queued, None);
        match &mut self.reopened {
            Some(reopened) => reopened.count += u32::from(reopened.by == ReopenedBy::Retry),
            None => self.journal = None,
        }
    }
}

impl Model {
    /// Whether enough other jobs have slots for a node to be full.
    pub fn may_be_crowded(&self, key: &str) -> bool {
        let others =
            self.jobs.values().filter(|job| job.spec.key != key && (job.lease.is_some() || job.occupying));
        others.count() >= share(self.limits.slots - self.limits.reserved_slots)
    }
}

/// A node gets no job beyond its share, except one that had a write in flight when it turned out to be there.
pub fn assert_no_node_took_too_much(before: &Dump, after: &Dump, slots: usize) {
    for node in after.jobs.values().filter_map(|job| job.node.as_ref()) {
        let set = format!("node-slots:lab:{node}");
        let (mut held, mut has_grown) = (0, false);
        for ticket in after.members(&set) {
            let is_new = before.get(&set, ticket).is_none();
            let had_to = is_new && before.jobs[&ticket[14..]].occupying;
            held += usize::from(!had_to);
            has_grown |= is_new && !had_to;
        }
        assert!(
            !has_grown || !is_full(after, node, slots) || held <= share(slots),
            "{node} has {held} slots"
        );
    }
}

/// After a claim that left a slot free, normal jobs wait only for nodes that are full.
pub fn assert_no_node_is_forgotten(dump: &Dump, slots: usize) {
    for (key, job) in dump.jobs.iter().filter(|(_, job)| job.crowded.as_deref() == Some("normal")) {
        assert!(is_full(dump, job.node.as_ref().unwrap(), slots), "{key} waits for a node that has room");
    }
}

/// A client that starts a job had been served no later than any other with one due, and is then the last.
pub fn assert_clients_took_turns(op: &Op, before: &Dump, after: &Dump, now: i64) {
    let Op::Claim(1) = op else { return };
    let is_due =
        |dump: &Dump, ticket: &str| dump.score("due:normal:lab", ticket).is_some_and(|due| due <= now);
    let turn = |dump: &Dump, client: &str| dump.score("turns:normal:lab", client);
    let due = || before.jobs.iter().filter(|(key, job)| is_due(before, &job.ticket(key)));
    // A wake-up may go out of turn. A lapsed lease may have changed the priorities.
    let has_lapsed = before.members("running:lab").any(|it| before.score("running:lab", it) <= Some(now));
    let started = due().find(|(key, job)| after.jobs[*key].token.is_some() && job.waiting.is_none());
    let Some((key, job)) = started.filter(|(_, job)| !job.bulk && !has_lapsed) else { return };
    for (_, other) in
        due().filter(|(key, it)| it.client != job.client && !it.bulk && is_due(after, &it.ticket(key)))
    {
        assert!(turn(before, &job.client) <= turn(before, &other.client), "{key} went out of turn");
        assert!(turn(after, &job.client) > turn(after, &other.client), "the client of {key} kept its turn");
    }
}
