//! Fires a schedule. Every worker that has it does this, and Redis lets one of them submit each firing.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use uuid::Uuid;
use vmjobs_engine::Platform;
use vmjobs_schemas::{BatchId, Code, Guard};

use crate::{
    access::SCHEDULES,
    admit::{Receipt, RelayQueue},
    config::{Config, Schedule, TableName, Timetable},
    peers::Clearance,
    store::{Error, LONGEST_GAP, LastFiring, ScheduleVerb, Store, millis},
};

/// While a firing is under way or is waiting, or Redis is away.
const SHORT_GAP: Duration = Duration::from_secs(1);

pub struct Scheduler {
    pub name: TableName,
    pub config: Arc<Config>,
    pub platform: Arc<dyn Platform>,
    pub clearance: Arc<Clearance>,
    pub relay: RelayQueue,
    pub store: Arc<Store>,
}

enum Trouble {
    /// It is tried again, for as long as `catch_up` allows.
    Passing(String),
    Lasting(String),
}

impl Scheduler {
    pub async fn run(self) {
        let timetable = self.schedule().outline().timetable().expect("it was checked with the settings");
        loop {
            // The ticker reports a Redis that is away.
            sleep(self.take_turn(&timetable).await.unwrap_or(SHORT_GAP)).await;
        }
    }

    fn schedule(&self) -> &Schedule {
        &self.config.schedules[&self.name]
    }

    /// Does what is due, and returns how long nothing will be.
    async fn take_turn(&self, timetable: &Timetable) -> Result<Duration, Error> {
        let tell = async |verb| self.store.schedule(&self.name, verb).await;
        let outline = self.schedule().outline();
        let (state, now) =
            tell(ScheduleVerb::Look { outline: &outline, catch_up: millis(self.schedule().catch_up.0) })
                .await?;
        let (fired, too_late) = (state.fired, now - self.schedule().catch_up.0);
        if let Some(firing) = state.last.filter(|last| last.state == "submitting") {
            self.submit(&firing, firing.due.timestamp() <= too_late).await?;
            return Ok(SHORT_GAP);
        }
        let Some(next) = timetable.after(fired.timestamp()) else { return Ok(LONGEST_GAP) };
        if next > now {
            return Ok(now.duration_until(next).unsigned_abs().min(LONGEST_GAP));
        }
        // However many have been missed, only the latest runs.
        let in_time = std::iter::successors(timetable.after(fired.timestamp().max(too_late)), |due| {
            timetable.after(*due)
        });
        let Some(due) = in_time.take_while(|due| *due <= now).last() else {
            tracing::warn!(schedule = %self.name, due = %next, "missed a firing by more than `catch_up`");
            tell(ScheduleVerb::Miss { fired, due: next.into(), up_to: too_late.into() }).await?;
            return Ok(Duration::ZERO);
        };
        let batch = format!("{}-{}", self.name, due.strftime("%Y%m%dT%H%M%SZ"));
        let (state, _) = self
            .store
            .schedule(&self.name, ScheduleVerb::Begin { fired, due: due.into(), batch: &batch })
            .await?;
        Ok(if state.fired == fired { SHORT_GAP } else { Duration::ZERO })
    }

    /// Unless another worker is at it.
    async fn submit(&self, firing: &LastFiring, is_too_late: bool) -> Result<(), Error> {
        if !is_too_late && !self.clearance.serves(&self.schedule().each.target) {
            return Ok(());
        }
        let (token, lease) = (Uuid::new_v4(), self.config.lease.0);
        let hold = async |error: Option<&str>| {
            let (state, _) = self
                .store
                .schedule(&self.name, ScheduleVerb::Hold { token, lease: millis(lease), error })
                .await?;
            Ok::<_, Error>(state.last.is_some_and(|last| last.token == Some(token) && last.due == firing.due))
        };
        if !hold(None).await? {
            return Ok(());
        }
        let holding = async {
            loop {
                sleep(lease / 3).await;
                if let Ok(false) = hold(None).await {
                    break;
                }
            }
        };
        let submitted = match is_too_late {
            true => Err(Trouble::Lasting(
                firing.error.clone().unwrap_or("no worker submitted it within `catch_up`".into()),
            )),
            false => tokio::select! {
                submitted = self.submit_jobs(&firing.batch) => submitted,
                () = holding => return Ok(()),
            },
        };
        if let Err(Trouble::Passing(error) | Trouble::Lasting(error)) = &submitted {
            tracing::warn!(schedule = %self.name, batch = firing.batch, error, "cannot submit a firing");
        }
        let error = match &submitted {
            // The next try comes when the lease has lapsed.
            Err(Trouble::Passing(error)) => return hold(Some(error)).await.map(drop),
            Err(Trouble::Lasting(error)) => Some(error.as_str()),
            Ok(()) => None,
        };
        self.store.schedule(&self.name, ScheduleVerb::Finish { token, error }).await.map(drop)
    }

    /// One at a time, so that none overtakes one that is refused.
    async fn submit_jobs(&self, batch: &str) -> Result<(), Trouble> {
        let (Schedule { each, templates, .. }, patience) = (self.schedule(), self.config.request_timeout.0);
        let batch: BatchId = batch.parse().expect("a name and a time are printable");
        let templates = templates.clone().expect("it was read with the settings").in_batch(&batch);
        let unlisted = |fault: vmjobs_engine::Fault| {
            Trouble::Passing(format!("cannot list {}: {}", each.target, fault.failure().code))
        };
        let mut found = self.platform.list().await.map_err(unlisted)?;
        found.retain(|vm| {
            each.matches(&vm.resource, &vm.labels) && vm.resource.is_template() == each.templates
        });
        found.sort_by(|a, b| a.subject.cmp(&b.subject));

        let mut left_out = found.is_empty().then(|| format!("`{each}` matches no VM"));
        for vm in &found {
            let mut jobs = templates
                // A VM may be renamed between two tries.
                .for_vm(&vm.subject, &vm.resource.id)
                .inspect_err(|why| left_out = Some(why.clone()))
                .unwrap_or_default();
            Guard::note_snapshots(&mut jobs);
            for job in &jobs {
                match timeout(patience, self.relay.submit(job, SCHEDULES, None)).await.ok().flatten() {
                    Some(Receipt::Admitted | Receipt::Known) => {}
                    Some(Receipt::Refused { failure, .. }) if failure.code == Code::KeyConflict => {}
                    Some(Receipt::Refused { failure, .. }) if failure.code != Code::BacklogFull => {
                        left_out = Some(format!("{}: {failure}", job.key));
                        // The VM's later jobs may count on this one.
                        break;
                    }
                    Some(Receipt::Refused { failure, .. }) => return Err(Trouble::Passing(failure.message)),
                    None => return Err(Trouble::Passing("no worker has admitted its jobs".into())),
                }
            }
        }
        left_out.map_or(Ok(()), |why| Err(Trouble::Lasting(why)))
    }
}
