//! What must hold between the jobs' records and everything else in Redis, after any script.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_schemas::Status;

use super::{
    dump::{Dump, StoredJob},
    operations::Limits,
};

pub fn check(dump: &Dump, limits: Limits) {
    collections_follow_from_the_jobs(dump);
    each_line_has_the_right_head(dump);
    slots_are_within_the_limits(dump, limits);
    no_waiting_job_is_forgotten(dump);
    only_canaries_go_first(dump);
    the_target_counts_its_jobs(dump);
    the_tallies_count_the_jobs(dump);
    each_feed_has_the_results_that_are_not_retired(dump);
    let places = dump.outbox.values().map(|notice| notice.place);
    assert!(places.eq(1..=dump.outbox.len()), "the outbox is in the order of its numbers");
}

/// A recovery may give jobs back more slots than the limits now allow, and a batch proves its canaries afresh.
pub fn check_after_a_loss(dump: &Dump) {
    collections_follow_from_the_jobs(dump);
    each_line_has_the_right_head(dump);
    no_waiting_job_is_forgotten(dump);
    the_target_counts_its_jobs(dump);
    the_tallies_count_the_jobs(dump);
    each_feed_has_the_results_that_are_not_retired(dump);
}

/// From each collection and member to its score or value, where that follows from the job.
type Members = BTreeMap<(String, String), Option<String>>;

fn memberships(key: &str, job: &StoredJob) -> Members {
    let (ticket, vm, mut members) = (job.ticket(key), &job.subject, Members::new());
    let mut add = |is_in: bool, collection: String, member: &str, value: Option<String>| {
        members.extend(is_in.then(|| ((collection, member.to_owned()), value)));
    };
    let (seq, place) = (Some(job.seq.to_string()), job.place.map(|place| place.to_string()));
    let (unfinished, gate) = (!job.status.is_final(), job.gate.as_deref());
    let in_line = job.is_in_line();
    assert_eq!(unfinished, in_line || job.state == "gated", "the status of {key} does not fit its state");

    for index in ["target:lab".into(), format!("vm:{vm}"), format!("status:{}", job.status)] {
        add(true, format!("index:{index}"), key, seq.clone());
    }
    add(!job.client.is_empty(), format!("index:client:{}", job.client), key, seq.clone());
    add(in_line, format!("line:lab:{vm}"), &ticket, place.clone());
    add(in_line && job.reads, format!("reads:lab:{vm}"), &ticket, place);
    add(in_line, "lined:lab".into(), &ticket, None);
    add(job.has_slot(), "running:lab".into(), &ticket, None);
    if let Some(node) = &job.node {
        add(job.has_slot(), format!("node-slots:lab:{node}"), &ticket, Some(u8::from(job.bulk).to_string()));
    }
    if let Some(priority) = &job.crowded {
        let node = job.node.as_ref().expect("it waits for a node");
        add(true, format!("crowded:lab:{node}"), &format!("{priority}\n{}\n{ticket}", job.client), None);
        add(true, "crowded:lab".into(), node, None);
    }
    add(job.holds_its_line(), format!("doubts:lab:{vm}"), key, None);
    add(gate == Some("window"), "window-queue:lab".into(), &ticket, seq.clone());
    if let Some(id) = &job.lock {
        assert!(in_line || job.holds_its_line(), "{key} has kept its lock");
        add(true, "locks:lab".into(), id, Some(key.into()));
    }
    let may_run = job.status != Status::Succeeded;
    add(may_run && job.pins, format!("pinned:lab:{vm}"), key, None);
    add(job.destroys && job.state != "ended", format!("destroyers:lab:{vm}"), &ticket, seq.clone());
    add(may_run && job.pins && job.meant.is_none(), "unpinned:lab".into(), key, None);
    if let Some(alias) = &job.alias {
        add(in_line, format!("aliased:lab:{alias}"), &ticket, job.place.map(|place| place.to_string()));
    }
    if let Some(ahead) = &job.behind {
        add(true, format!("followers:{ahead}"), &ticket, None);
    }
    if let Some(id) = &job.blocked {
        add(true, format!("blocked:lab:{id}"), &ticket, None);
    }
    if let Some(id) = &job.batch {
        add(true, format!("index:batch:{id}"), key, seq.clone());
        add(unfinished, format!("batch-unfinished:{id}"), &ticket, None);
        add(in_line, format!("batch-active:{id}"), &ticket, None);
        add(true, format!("batch-vms:{id}"), &format!("lab/{vm}\n{}\n{ticket}", job.standing()), None);
        add(gate == Some("canary"), format!("canary-queue:{id}"), &ticket, seq.clone());
        add(gate == Some("batch"), format!("batch-queue:{id}"), &ticket, seq);
    }
    members
}

/// Indexes, lines, slots, locks and a batch's sets have each job that they should, and nothing else.
fn collections_follow_from_the_jobs(dump: &Dump) {
    const CHECKED_APART: &[&str] = &[
        "unsaved",
        "heads",
        "due",
        "due-of",
        "waiting",
        "begun",
        "turns",
        "client-jobs",
        "client-bytes",
        "vm-nodes",
        "canaries",
        "reviews",
        "urgent",
        "running-bulk",
        "timers",
        "dependants",
        "target",
        "targets",
        "batches",
        "paused-batches",
        "installations",
        "profiles",
        "holds",
        "reach",
        "workers",
        "capacities",
        "loads",
        "held",
        "feed",
        "feeds",
    ];
    let mut expected = Members::new();
    for (member, value) in dump.jobs.iter().flat_map(|(key, job)| memberships(key, job)) {
        let stored = dump.get(&member.0, &member.1);
        assert!(stored.is_some(), "{member:?} is missing");
        assert!(value.is_none() || value.as_deref() == stored, "{member:?} is {stored:?}, not {value:?}");
        expected.insert(member, value);
    }
    for name in dump.collections.keys() {
        let is_checked_apart = CHECKED_APART.contains(&name.split(':').next().unwrap());
        for member in dump.members(name).filter(|_| !is_checked_apart) {
            assert!(expected.contains_key(&(name.clone(), member.clone())), "{name} has kept {member}");
        }
    }
    let batches: BTreeSet<_> = dump.jobs.values().filter_map(|job| job.batch.as_ref()).collect();
    assert_eq!(batches, dump.batches.keys().collect(), "a batch is kept as long as its jobs");
    assert_eq!(batches, dump.members("batches").collect());
}

fn each_line_has_the_right_head(dump: &Dump) {
    let vms = dump.jobs.values().map(|job| &job.subject);
    let vms: BTreeSet<_> = vms.chain(dump.members("heads:lab")).chain(dump.members("urgent:lab")).collect();
    let mut due = BTreeMap::new();
    for vm in vms {
        let jobs = || dump.jobs.iter().filter(|(_, job)| job.subject == *vm);
        let mut line: Vec<_> = jobs().filter(|(_, job)| job.is_in_line()).collect();
        line.sort_by_key(|(_, job)| job.place);
        assert!(line.iter().filter(|(_, job)| job.has_slot()).count() <= 1, "two jobs have a slot for {vm}");
        assert!(line.iter().filter(|(_, job)| job.written).count() <= 1, "two jobs are half done on {vm}");

        // A job that has started stays the head. One that was in doubt has yet to become it.
        let stays = |key: &str, job: &StoredJob| {
            job.has_slot() || job.written && dump.get("heads:lab", vm) == Some(&job.ticket(key))
        };
        let in_doubt = jobs().any(|(_, job)| job.holds_its_line());
        let first = line.iter().find(|(_, job)| job.reads || !in_doubt);
        let head = line.iter().find(|(key, job)| stays(key, job)).or(first);
        let ticket = head.map(|(key, job)| job.ticket(key));
        assert_eq!(dump.get("heads:lab", vm), ticket.as_deref(), "the head of {vm}");

        let follows = |job: &StoredJob| job.behind.as_ref().is_some_and(|key| dump.jobs[key].subject == *vm);
        let lenders = dump.jobs.values().filter(|job| job.subject != *vm && follows(job));
        let urgent = line.iter().map(|(_, job)| *job).chain(lenders).filter(|job| !job.bulk).count() as i64;
        assert_eq!(dump.score("urgent:lab", vm), (urgent > 0).then_some(urgent), "urgent jobs on {vm}");
        let priority = if urgent > 0 { "normal" } else { "bulk" };
        let ready = head.filter(|(_, job)| !job.has_slot() && job.needs.is_empty());
        for (key, job) in jobs().filter(|(_, job)| job.crowded.is_some()) {
            assert_eq!((ready.map(|(key, _)| *key), job.crowded.as_deref()), (Some(key), Some(priority)));
        }
        if let Some((key, job)) = ready.filter(|(_, job)| job.crowded.is_none()) {
            assert!(job.due.is_some(), "{key} is never due");
            let queues = [
                (true, format!("due:{priority}:lab")),
                (true, format!("due-of:{priority}:lab:{}", job.client)),
                (job.waiting.is_some(), format!("waiting:{priority}:lab")),
                (job.waiting.is_some() || job.written, format!("begun:{priority}:lab")),
            ];
            let queues = queues.into_iter().filter(|(is_in, _)| *is_in);
            due.extend(queues.map(|(_, queue)| ((queue, job.ticket(key)), job.due)));
        }
    }
    let is_queue =
        |name: &&String| ["due:", "due-of:", "waiting:", "begun:"].iter().any(|it| name.starts_with(it));
    let queued = dump.collections.keys().filter(is_queue).flat_map(|queue| {
        dump.members(queue).map(move |ticket| ((queue.clone(), ticket.clone()), dump.score(queue, ticket)))
    });
    assert_eq!(due, queued.collect(), "the queues");
}

fn slots_are_within_the_limits(dump: &Dump, limits: Limits) {
    assert!(dump.members("running:lab").count() <= limits.slots, "too many slots are in use");
    assert!(dump.members("running-bulk:lab").count() <= limits.slots - limits.reserved_slots);
    for ticket in dump.members("running-bulk:lab") {
        assert!(dump.get("running:lab", ticket).is_some(), "{ticket} has kept a bulk slot");
    }
}

/// Whatever a job waits for will have it looked at again.
fn no_waiting_job_is_forgotten(dump: &Dump) {
    let unfinished = || dump.jobs.iter().filter(|(_, job)| !job.status.is_final());
    let tickets: BTreeSet<_> = unfinished().map(|(key, job)| job.ticket(key)).collect();
    assert!(dump.members("timers").all(|ticket| tickets.contains(ticket)), "a timer has outlived its job");
    for needed in dump.collections.keys().filter_map(|name| name.strip_prefix("dependants:")) {
        assert!(dump.jobs[needed].state != "ended", "{needed} has kept its dependants");
    }

    for (key, job) in unfinished().filter(|(_, job)| job.state == "detached") {
        assert_eq!(dump.score("running:lab", &job.ticket(key)), job.due, "when {key} is due");
    }
    for (key, job) in unfinished().filter(|(_, job)| !job.has_started()) {
        let (ticket, gate) = (job.ticket(key), job.gate.as_deref());
        let opens = job.not_before.filter(|_| gate == Some("not_before"));
        let alarm = job.expires_at.or(job.deadline).into_iter().chain(opens).min();
        assert_eq!(dump.score("timers", &ticket), alarm, "the timer of {key}");
        assert!(gate != Some("after") || !job.needs.is_empty(), "{key} waits for no job");
        for needed in job.needs.keys() {
            assert!(dump.get(&format!("dependants:{needed}"), &ticket).is_some(), "{needed} forgot {key}");
            let other = &dump.jobs[needed];
            let is_ahead = other.place.or(other.held_place).is_some_and(|place| Some(place) < job.place);
            assert!(gate.is_some() || is_ahead, "{key} overtook {needed}");
            // Release 1 allowed it, and the migration has asked for a review.
            if dump.get("reviews", &ticket).is_some() {
                continue;
            }
            assert!(gate.is_some() || other.subject == job.subject, "{key} holds up its line for {needed}");
            let is_stalled = other.status == Status::InDoubt || other.behind_doubt;
            let shares_hold = other.subject == job.subject && !job.reads;
            assert_eq!(job.behind_doubt, is_stalled && gate.is_none(), "whether {key} is behind a doubt");
            assert!(shares_hold || !job.behind_doubt, "{key} spreads the doubt of {needed}");
            assert!(
                !shares_hold || other.held_place.is_none() || gate != Some("after"),
                "{key} lost its place"
            );
        }
        if let Some(ahead) = job.behind.as_ref().map(|key| &dump.jobs[key]) {
            let is_ahead = ahead.is_in_line() && (ahead.place < job.place || ahead.reopened.is_some());
            assert!(is_ahead || ahead.holds_its_line(), "{key} waits for a job that is not ahead of it");
        }
        if let Some(id) = &job.blocked {
            assert!(dump.get("locks:lab", id).is_some(), "{key} waits for a lock that is free");
        }
    }
    for (id, batch) in &dump.batches {
        let limit = batch.max_parallel.unwrap_or(usize::MAX);
        let has_room = batch.paused.is_none() && dump.members(&format!("batch-active:{id}")).count() < limit;
        assert!(!has_room || dump.members(&format!("batch-queue:{id}")).count() == 0, "batch {id} has room");
    }
}

/// A canary is a whole VM. Jobs wait for one only until enough are proven, and no place stays free.
fn only_canaries_go_first(dump: &Dump) {
    for (id, batch) in &dump.batches {
        let count = |verdict: &str| batch.canaries.values().filter(|found| *found == verdict).count();
        assert_eq!((batch.trying, batch.proven), (count("trying"), count("proven")), "batch {id}");
        let wanted = batch.canaries_wanted();
        assert!(batch.canaries.len() <= wanted, "batch {id} has too many canaries");
        let must_wait = batch.proven < wanted;

        let mut moving = BTreeSet::new();
        for (key, job) in dump.jobs.iter().filter(|(_, job)| job.batch.as_ref() == Some(id)) {
            let vm = format!("lab/{}", job.subject);
            let verdict = batch.canaries.get(&vm).map(String::as_str);
            assert!(
                verdict != Some("proven") || job.status == Status::Succeeded,
                "{vm} is proven without {key}"
            );
            let has_cause = must_wait && (batch.mixed || verdict.is_none()) && batch.canaries.len() == wanted;
            assert!(job.standing() != "canary" || has_cause, "{key} waits for no canary");
            moving.extend((job.standing() == "moving").then_some(vm));
        }
        for (vm, verdict) in &batch.canaries {
            assert_eq!(verdict == "trying", moving.contains(vm), "whether {vm} is still trying");
        }
    }
}

fn the_target_counts_its_jobs(dump: &Dump) {
    let unfinished = || dump.jobs.values().filter(|job| !job.status.is_final());
    let in_doubt = dump.jobs.values().filter(|job| job.status == Status::InDoubt && !job.reads).count();
    let counts =
        ["backlog", "backlog_bytes", "in_doubt"].map(|name| dump.score("target:lab", name).unwrap_or(0));
    let expected = [unfinished().count(), unfinished().map(|job| job.size).sum(), in_doubt];
    assert_eq!(counts, expected.map(|count| count as i64));

    let load =
        |jobs: Vec<&StoredJob>| [jobs.len(), jobs.iter().map(|job| job.size).sum()].map(|count| count as i64);
    let distant = ["distant", "distant_bytes"].map(|name| dump.score("target:lab", name).unwrap_or(0));
    assert_eq!(distant, load(unfinished().filter(|job| job.distant).collect()));
    let (sets, clients) = (["client-jobs:lab", "client-bytes:lab"], unfinished().map(|job| &job.client));
    for client in clients.chain(sets.into_iter().flat_map(|set| dump.members(set))) {
        let own = load(unfinished().filter(|job| job.client == *client).collect());
        assert_eq!(sets.map(|set| dump.score(set, client)), own.map(Some), "the load of `{client}`");
    }
}

fn the_tallies_count_the_jobs(dump: &Dump) {
    let mut expected = BTreeMap::new();
    for job in dump.jobs.values().filter(|job| !job.status.is_final()) {
        let waits_for_its_vm = job.state == "in_line" && (job.blocked.is_some() || job.behind.is_some());
        let tally = match (&job.worker, &job.gate) {
            (Some(worker), _) => ("loads", worker.as_str()),
            (_, Some(gate)) => ("held:lab", gate.as_str()),
            _ if !job.needs.is_empty() => ("held:lab", "after"),
            _ if waits_for_its_vm => ("held:lab", "vm"),
            _ => continue,
        };
        *expected.entry(tally).or_insert(0) += 1;
    }
    let counts_in = |hash| {
        dump.members(hash).map(move |field| ((hash, field.as_str()), dump.score(hash, field).unwrap()))
    };
    assert_eq!(counts_in("loads").chain(counts_in("held:lab")).collect::<BTreeMap<_, _>>(), expected);
}

fn each_feed_has_the_results_that_are_not_retired(dump: &Dump) {
    for (key, job) in dump.jobs.iter().filter(|(_, job)| !job.client.is_empty()) {
        let retired = dump.score("feeds", &format!("retired:{}", job.client)).unwrap_or(0);
        let (result, fed) =
            (job.result.map(|number| number as i64), dump.score(&format!("feed:{}", job.client), key));
        assert!(fed == result || fed.is_none() && result <= Some(retired), "{key} is fed as {fed:?}");
    }
    for feed in dump.collections.keys().filter(|name| name.starts_with("feed:")) {
        assert!(dump.members(feed).all(|member| member.starts_with('\n') || dump.jobs.contains_key(member)));
    }
}
