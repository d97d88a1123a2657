//! The jobs whose callers have no answer yet, in the order they were submitted. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio::{sync::oneshot, time::Instant};
use vmjobs_schemas::Key;

use crate::{Error, JobResult};

/// A batch stops growing at either of these.
const BATCH_JOBS: usize = 512;
const BATCH_BYTES: usize = 4 << 20;

/// A job as it will be sent.
#[derive(Debug)]
pub(crate) struct Submission {
    pub(crate) key: Key,
    pub(crate) fingerprint: String,
    pub(crate) json: String,
    pub(crate) traceparent: Option<String>,
    pub(crate) asks_standing: bool,
    pub(crate) awaits: Awaited,
}

/// What the caller is waiting for.
#[derive(Debug)]
pub(crate) enum Awaited {
    Confirm(oneshot::Sender<Result<(), Error>>),
    Result(oneshot::Sender<Result<JobResult, Error>>),
}

/// Numbers jobs in the order they were submitted.
pub(crate) type Serial = u64;

#[derive(Debug)]
struct Entry {
    submission: Submission,
    /// The last job that came in the same call.
    last_of_call: Serial,
    submitted: Instant,
    confirmed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Outstanding {
    entries: BTreeMap<Serial, Entry>,
    next_serial: Serial,
    /// The entries that the broker has not confirmed on the present connection.
    unsent: BTreeSet<Serial>,
    /// The entries that await a result, by key and fingerprint: two jobs may share a key, and only one of
    /// them gets `key_conflict`.
    waiting: HashMap<(Key, String), BTreeSet<Serial>>,
    /// The number of entries at which abandoned ones are next looked for.
    sweep_at: usize,
}

impl Outstanding {
    pub(crate) fn add(&mut self, call: Vec<Submission>) {
        if self.entries.len() >= self.sweep_at {
            self.forget_abandoned();
        }
        let submitted = Instant::now();
        let last_of_call = (self.next_serial + call.len() as Serial).saturating_sub(1);
        for submission in call {
            let serial = self.next_serial;
            self.next_serial += 1;
            if let Awaited::Result(_) = submission.awaits {
                let job = (submission.key.clone(), submission.fingerprint.clone());
                self.waiting.entry(job).or_default().insert(serial);
            }
            self.unsent.insert(serial);
            self.entries.insert(serial, Entry { submission, last_of_call, submitted, confirmed: false });
        }
    }

    /// When the first of the jobs that need sending was submitted.
    pub(crate) fn oldest_unsent(&self) -> Option<Instant> {
        self.unsent.first().map(|serial| self.entries[serial].submitted)
    }

    /// Whether any caller still waits for a result.
    pub(crate) fn awaits_results(&self) -> bool {
        self.entries
            .values()
            .any(|entry| matches!(&entry.submission.awaits, Awaited::Result(caller) if !caller.is_closed()))
    }

    pub(crate) fn next_batch(&self) -> impl Iterator<Item = (Serial, &Submission)> {
        let mut bytes = 0;
        let unsent = self.unsent.iter().map(|serial| (*serial, &self.entries[serial].submission));
        unsent.take(BATCH_JOBS).take_while(move |(_, submission)| {
            bytes += submission.json.len();
            bytes <= BATCH_BYTES
        })
    }

    pub(crate) fn confirm(&mut self, serial: Serial) {
        self.unsent.remove(&serial);
        // A result can arrive ahead of the confirm.
        let Some(entry) = self.entries.get_mut(&serial) else { return };
        entry.confirmed = true;
        if let Awaited::Confirm(_) = entry.submission.awaits
            && let Some(Awaited::Confirm(caller)) = self.remove(serial).map(|entry| entry.submission.awaits)
        {
            let _ = caller.send(Ok(()));
        }
    }

    /// Answers everyone who waits for the job with this fingerprint.
    pub(crate) fn finish(&mut self, fingerprint: &str, result: &JobResult) {
        for serial in self.waiting.remove(&(result.key.clone(), fingerprint.to_owned())).unwrap_or_default() {
            if let Some(Awaited::Result(caller)) = self.remove(serial).map(|entry| entry.submission.awaits) {
                let _ = caller.send(Ok(result.clone()));
            }
        }
    }

    /// Replies that were addressed to a lost connection never arrive, so the jobs that await one are sent again,
    /// in their first order. Workers answer a duplicate with the result of its key.
    pub(crate) fn send_all_again(&mut self) {
        self.forget_abandoned();
        self.unsent = self.entries.keys().copied().collect();
    }

    pub(crate) fn fail(&mut self, serial: Serial, error: Error) {
        let Some(Entry { submission, confirmed, .. }) = self.remove(serial) else { return };
        let error = if confirmed { Error::ResultUnknown(error.to_string()) } else { error };
        match submission.awaits {
            Awaited::Confirm(caller) => drop(caller.send(Err(error))),
            Awaited::Result(caller) => drop(caller.send(Err(error))),
        }
    }

    /// Fails a job, and the later ones of its call that have not been sent, which must not overtake it.
    pub(crate) fn fail_with_followers(&mut self, serial: Serial, error: Error) {
        let Some(last) = self.entries.get(&serial).map(|entry| entry.last_of_call) else { return };
        self.fail(serial, error);
        for follower in self.unsent.range(serial..=last).copied().collect::<Vec<_>>() {
            self.fail(follower, Error::Skipped);
        }
    }

    /// Fails the unsent jobs, oldest first, whose time of submission is `overdue`.
    pub(crate) fn fail_overdue(&mut self, overdue: impl Fn(Instant) -> bool, error: &Error) {
        while let Some(&serial) = self.unsent.first().filter(|serial| overdue(self.entries[serial].submitted))
        {
            self.fail(serial, error.clone());
        }
    }

    /// Drops the confirmed jobs whose callers have stopped waiting.
    fn forget_abandoned(&mut self) {
        let abandoned = self.entries.iter().filter(|(_, entry)| {
            entry.confirmed
                && matches!(&entry.submission.awaits, Awaited::Result(caller) if caller.is_closed())
        });
        for serial in abandoned.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            self.remove(serial);
        }
        self.sweep_at = self.entries.len() * 2 + BATCH_JOBS;
    }

    fn remove(&mut self, serial: Serial) -> Option<Entry> {
        let entry = self.entries.remove(&serial)?;
        self.unsent.remove(&serial);
        let job = (entry.submission.key.clone(), entry.submission.fingerprint.clone());
        if let Some(serials) = self.waiting.get_mut(&job) {
            serials.remove(&serial);
            if serials.is_empty() {
                self.waiting.remove(&job);
            }
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_job_takes_the_unsent_rest_of_its_call_with_it_and_no_other_call() {
        let (mut outstanding, mut answers) = (Outstanding::default(), Vec::new());
        let mut submission = || {
            let (caller, answer) = oneshot::channel();
            answers.push(answer);
            let (fingerprint, json, traceparent, asks_standing) = Default::default();
            Submission {
                key: Key::random(),
                fingerprint,
                json,
                traceparent,
                asks_standing,
                awaits: Awaited::Confirm(caller),
            }
        };
        outstanding.add(vec![submission(), submission(), submission()]);
        outstanding.add(vec![submission()]);

        outstanding.confirm(1);
        outstanding.fail_with_followers(0, Error::Refused("full".into()));
        assert!(matches!(answers[0].try_recv(), Ok(Err(Error::Refused(_)))));
        assert!(matches!(answers[1].try_recv(), Ok(Ok(()))));
        assert!(matches!(answers[2].try_recv(), Ok(Err(Error::Skipped))));
        assert_eq!(outstanding.next_batch().map(|(serial, _)| serial).collect::<Vec<_>>(), [3]);
    }
}
