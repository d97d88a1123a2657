//! Tells Redis of this worker a few times in each lease, and at once when it gains or loses a target. What comes
//! back goes into its clearance, its log, its metrics and its readiness.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use vmjobs_engine::Installation;

use super::{
    agreement::Agreement,
    clearance::{Clearance, Reach},
};
use crate::{
    config::{Caution, Config, Profile},
    store::{Error, Hold, Presence, Store, TargetReport, TargetVerdict, millis},
    telemetry::{Metrics, Readiness},
};

const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const AFTER_AN_ERROR: Duration = Duration::from_millis(100);

pub struct Announcer {
    pub worker_id: String,
    pub config: watch::Receiver<Arc<Config>>,
    pub clearance: Arc<Clearance>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
}

/// What one announcement leaves for the next.
#[derive(Default)]
struct Past {
    /// The epoch, and when Redis first and last heard us in it without a break.
    heard: Option<(String, Instant, Instant)>,
    verdicts: BTreeMap<String, TargetVerdict>,
    holds: Vec<Hold>,
    differing: BTreeSet<String>,
}

impl Announcer {
    /// Never returns.
    pub async fn run(&self) {
        let (mut configs, mut past) = (self.config.clone(), Past::default());
        let mut config = configs.borrow_and_update().clone();
        let mut profile = config.profile();
        loop {
            if configs.has_changed().is_ok_and(|has| has) {
                config = configs.borrow_and_update().clone();
                profile = config.profile();
            }
            // The ticker reports that Redis is away.
            match self.announce(&config, &profile, &mut past).await {
                Ok(()) => drop(
                    timeout((config.lease.0 / 4).min(LONGEST_INTERVAL), self.clearance.news.notified()).await,
                ),
                Err(_) => sleep(AFTER_AN_ERROR).await,
            }
        }
    }

    /// Spares the others the wait for its lease to end.
    pub async fn leave(&self) {
        if self.store.epoch().is_some() {
            let _forgotten_now_or_later = self.store.leave(&self.worker_id).await;
        }
    }

    async fn announce(&self, config: &Config, profile: &Profile, past: &mut Past) -> Result<(), Error> {
        let (epoch, asked, lease) =
            (self.store.epoch().ok_or(Error::NoEpoch)?, Instant::now(), config.lease.0);
        let since = match &past.heard {
            Some((before, since, last)) if *before == epoch && asked - *last < lease * 3 / 4 => *since,
            _ => asked,
        };
        let (is_settled, mut reaches) = (asked - since >= lease, self.clearance.reaches());
        // They differ only while a reload is under way.
        reaches.retain(|name, _| config.targets.keys().any(|ours| ours.as_str() == name));
        let text = serde_json::to_string(profile).expect("it has only text for keys");
        let presence = Presence {
            worker: &self.worker_id,
            lease: millis(lease),
            capacity: config.max_jobs.get(),
            is_settled,
            profile: &text,
            holds: past.holds.clone(),
            targets: Self::reports(config, &reaches, past),
        };
        let roster = self.store.announce(&presence).await?;
        past.heard = Some((epoch, since, asked));

        let agreement = Agreement::new(profile, millis(lease), &roster);
        // Until we have settled, a worker that Redis does not list may only have yet to come back.
        let before = self.clearance.caution();
        let caution =
            before.filter(|_| !is_settled).map_or(agreement.caution, |it| it.with(agreement.caution));
        self.clearance.accept(
            &reaches,
            roster.targets.iter().map(|it| it.out.clone()),
            caution,
            asked + lease,
        );
        if before.unwrap_or(profile.caution) != caution {
            log_caution(profile.caution, caution);
        }
        if past.holds != agreement.holds {
            past.holds.clone_from(&agreement.holds);
            self.clearance.news.notify_one();
        }
        self.report_differences(&agreement, &mut past.differing);
        self.readiness.set_leaves_admission(caution.has_clients && !profile.caution.has_clients);
        self.readiness.set_why_useless(why_useless(&reaches, &roster.targets));

        for gone in past.verdicts.keys().filter(|target| !reaches.contains_key(*target)) {
            let _it_was_set_below = self.metrics.serves.remove_label_values(&[gone]);
        }
        past.verdicts.retain(|target, _| reaches.contains_key(target));
        for ((target, reach), verdict) in reaches.iter().zip(roster.targets) {
            let serves = matches!(reach, Reach::Reached(_)) && verdict.out.is_none();
            self.metrics.serves.with_label_values(&[target]).set(serves.into());
            log_verdict(target, reach, past.verdicts.get(target), &verdict);
            let is_stale = |digest: &String| {
                profile.digest(target).as_ref() != Some(digest) && !agreement.is_anothers(target, digest)
            };
            if serves && verdict.digest.as_ref().is_none_or(is_stale) {
                self.clearance.limits_are_stale.store(true, Ordering::Relaxed);
            }
            past.verdicts.insert(target.clone(), verdict);
        }
        Ok(())
    }

    fn reports<'a>(
        config: &'a Config,
        reaches: &'a BTreeMap<String, Reach>,
        past: &'a Past,
    ) -> Vec<TargetReport<'a>> {
        // Both are in the order of the targets' names.
        let targets =
            config.targets.iter().filter_map(|(name, it)| Some((reaches.get_key_value(name.as_str())?, it)));
        targets
            .map(|((name, reach), target)| TargetReport {
                name,
                driver: target.driver,
                installation: if let Reach::Reached(installation) = reach {
                    Some(installation)
                } else {
                    None
                },
                failure: if let Reach::Failed(reason) = reach { Some(reason.as_str()) } else { None },
                replaces: target.replaces.as_deref(),
                record: past.verdicts.get(name).and_then(|verdict| verdict.record.as_deref()),
            })
            .collect()
    }

    fn report_differences(&self, agreement: &Agreement, known: &mut BTreeSet<String>) {
        for (setting, (other, difference)) in
            agreement.differences.iter().filter(|(it, _)| !known.contains(*it))
        {
            let (ours, theirs) = (&difference.ours, &difference.theirs);
            tracing::warn!(setting, other, %ours, %theirs, "another worker has this setting otherwise");
        }
        if agreement.differences.is_empty() && !known.is_empty() {
            tracing::info!("the workers' settings agree again");
        }
        *known = agreement.differences.keys().cloned().collect();
        self.metrics.settings_differing.set(known.len() as i64);
    }
}

/// A target that is down for all leaves its workers ready, or nobody could submit, look or cancel meanwhile.
fn why_useless(reaches: &BTreeMap<String, Reach>, verdicts: &[TargetVerdict]) -> Option<&'static str> {
    if reaches.values().any(|reach| *reach == Reach::Looking) {
        return Some("trying its targets");
    }
    let is_alone_in_that = verdicts.iter().all(|it| it.out.is_some()) && verdicts.iter().any(|it| it.up);
    is_alone_in_that.then_some("it can use none of its targets, though other workers can")
}

fn log_caution(ours: Caution, agreed: Caution) {
    let (retention, settle) =
        (Duration::from_millis(agreed.retention_ms), Duration::from_millis(agreed.settle_ms));
    if agreed == ours {
        tracing::info!("this worker's own settings hold again");
    } else {
        let admits = agreed.has_clients == ours.has_clients;
        tracing::warn!(?retention, ?settle, admits, "keeping to the safer settings of another worker");
    }
}

fn log_verdict(target: &str, reach: &Reach, before: Option<&TargetVerdict>, now: &TargetVerdict) {
    match (before.and_then(|it| it.out.as_ref()), &now.out) {
        (earlier, Some(reason)) if earlier != Some(reason) => {
            tracing::warn!(target, reason, "this worker cannot use the target");
        }
        (Some(_), None) => tracing::info!(target, "this worker can use the target again"),
        _ => {}
    }
    match (before.is_none_or(|it| it.up), now.up) {
        (true, false) => tracing::warn!(target, "the target is down"),
        (false, true) => tracing::info!(target, "the target is up again"),
        _ => {}
    }
    if let (Reach::Reached(ours), None, Some(record)) = (reach, &now.out, &now.record)
        && before.is_none_or(|it| it.record != now.record)
        && let Ok(known) = serde_json::from_str::<Installation>(record)
        && known.addresses != ours.addresses
    {
        let others: Vec<_> = known.addresses.difference(&ours.addresses).collect();
        tracing::info!(target, ours = ?ours.addresses, ?others, "workers have reached this installation at other addresses too");
    }
}
