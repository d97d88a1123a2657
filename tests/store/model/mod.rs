//! Random sequences of every script, against a small model.
//!
//! Calls are repeated, at once as after a lost reply or much later as after a timeout, and leases lapse. After
//! each operation Redis must agree with the model and keep its invariants. Each sequence then has to drain:
//! every job ends, and nothing is left behind. Before that, in half of them, Redis loses its latest writes.
//!
//! A failure prints its operations and its seed. `VMJOBS_MODEL_SEED` says which seed to start from.

mod clock;
mod dump;
mod expected;
mod fairness;
mod identity;
mod invariants;
mod loss;
mod operations;
mod perform;
mod updates;

use std::{thread, time::Instant};

use fastrand::Rng;
use vmjobs_schemas::Status;
use vmjobs_tests::servers::{Backup, Redis, RedisOptions};
use vmjobs_worker::{config::Config, store::Store};

use self::{
    clock::Clock,
    dump::Dump,
    expected::Model,
    operations::{BATCHES, LEASE, Limits, MAX_AGE, Mix, Op, RETENTION, START_INTERVAL, Update},
    perform::Trial,
};

const NAMESPACE: &str = "model";
const START: i64 = 1_900_000_000_000;
const RANDOM_OPERATIONS: usize = 200;

#[tokio::test]
async fn random_operations_keep_to_the_model() {
    run_sequences(first_seed().., 2000).await;
}

#[test]
#[ignore = "is the long form"]
fn ten_million_operations_keep_to_the_model() {
    let (threads, started) = (thread::available_parallelism().unwrap().get(), Instant::now());
    let total = std::env::var("VMJOBS_MODEL_OPERATIONS").map_or(10_000_000, |text| text.parse().unwrap());
    thread::scope(|scope| {
        for number in 0..threads {
            let seeds = (first_seed() + number as u64..).step_by(threads);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            scope.spawn(move || runtime.block_on(run_sequences(seeds, total / threads)));
        }
    });
    println!("{total} operations in {:.0?}", started.elapsed());
}

/// Checks the invariants on data that came about in another way, for a target `lab` with the default limits.
pub fn assert_invariants(redis: &mut redis::Connection, namespace: &str) {
    let limits = Limits { slots: 8, reserved_slots: 0, has_rate_limit: false, has_windows: false };
    invariants::check(&Dump::read(redis, namespace), limits);
}

fn first_seed() -> u64 {
    std::env::var("VMJOBS_MODEL_SEED").map_or(0, |seed| seed.parse().unwrap())
}

/// Runs whole sequences until so many operations have been checked.
async fn run_sequences(mut seeds: impl Iterator<Item = u64>, operations: usize) {
    let server =
        Redis::start_with(RedisOptions { config: vec!["appendonly no".into()], ..Default::default() }).await;
    let clock = Clock::in_front_of(&server.url()).await;
    let mut redis = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let store = Store::new(&config(&clock, Limits::random(&mut Rng::with_seed(0)))).unwrap();
    let mut checked = 0;
    while checked < operations {
        let seed = seeds.next().unwrap();
        let mut rng = Rng::with_seed(seed);
        let mut sequence = Sequence::start(seed, Limits::random(&mut rng), &store, &clock, &mut redis).await;
        let backup = sequence.wander(&mut rng).await;
        match seed % 8 {
            0..4 => sequence.drain().await,
            4 => sequence.lose_writes_since(&Backup::default(), &mut rng).await,
            _ => sequence.lose_writes_since(&backup, &mut rng).await,
        }
        checked += sequence.history.len();
    }
}

fn config(clock: &Clock, limits: Limits) -> Config {
    let Limits { slots, reserved_slots, has_rate_limit, .. } = limits;
    let rate = has_rate_limit.then(|| format!("rate_limit = '{}/h'", 3_600_000 / START_INTERVAL));
    let text = format!(
        "namespace = '{NAMESPACE}'\nredis_url = '{}'\nmax_age = '{MAX_AGE}ms'\n[targets.lab]\ndriver = 'proxmox'\n\
         max_concurrent = {slots}\nreserved_slots = {reserved_slots}\n{}",
        clock.url,
        rate.unwrap_or_default()
    );
    Config::parse(&text, |_| None).unwrap()
}

struct Sequence<'a> {
    seed: u64,
    trial: Trial<'a>,
    clock: &'a Clock,
    redis: &'a mut redis::Connection,
    history: Vec<Op>,
    dump: Dump,
}

impl<'a> Sequence<'a> {
    async fn start(
        seed: u64,
        limits: Limits,
        store: &'a Store,
        clock: &'a Clock,
        redis: &'a mut redis::Connection,
    ) -> Self {
        redis::cmd("FLUSHALL").exec(redis).unwrap();
        clock.set(START);
        let trial = Trial::start(store, config(clock, limits), Model::new(START, limits)).await;
        if limits.has_windows {
            // A worker would work these out from the real date. The last one never closes.
            let mut windows: Vec<_> =
                (0..8).map(|turn| [0, 20_000].map(|at| START + turn * 35_000 + at)).collect();
            windows[7][1] = START * 2;
            let (target, windows) =
                (format!("{NAMESPACE}:target:lab"), serde_json::json!(windows).to_string());
            redis::cmd("HSET").arg(target).arg("windows").arg(windows).exec(redis).unwrap();
        }
        Self { seed, trial, clock, redis, history: Vec::new(), dump: Dump::default() }
    }

    async fn step(&mut self, op: Op) {
        self.history.push(op.clone());
        self.trial.perform(&op).await;
        self.clock.set(self.trial.model.now);
        let before = std::mem::replace(&mut self.dump, Dump::read(self.redis, NAMESPACE));
        invariants::check(&self.dump, self.trial.model.limits);
        identity::assert_no_job_overtook(&op, &before, &self.dump);
        fairness::assert_no_node_took_too_much(&before, &self.dump, self.trial.model.limits.slots);
        fairness::assert_clients_took_turns(&op, &before, &self.dump, self.trial.model.now);
        self.trial.model.compare(&op, &self.dump);
        if let Op::Claim(most) = op {
            self.assert_no_job_was_passed_over(most, &before);
        }
    }

    /// A claim that could have taken more leaves no slot free beside a job that was due.
    fn assert_no_job_was_passed_over(&self, most: usize, before: &Dump) {
        let (model, after) = (&self.trial.model, &self.dump);
        let is_held_back = model.paused || model.down || model.now < model.throttled_until;
        let taken = after
            .jobs
            .iter()
            .filter(|(key, job)| job.token.is_some() && job.token != before.jobs[*key].token);
        if !is_held_back && taken.count() < most && after.members("running:lab").count() < model.limits.slots
        {
            // The rate limit holds back all but wake-ups.
            let is_due = |dump: &Dump, ticket| {
                dump.score("due:normal:lab", ticket).is_some_and(|due| due <= model.now)
                    && (!model.limits.has_rate_limit || dump.get("waiting:normal:lab", ticket).is_some())
            };
            let left = before
                .members("due:normal:lab")
                .find(|ticket| is_due(before, ticket) && is_due(after, ticket));
            assert_eq!(left, None, "a job was due, and a slot free");
            if !model.limits.has_rate_limit {
                fairness::assert_no_node_is_forgotten(after, model.limits.slots);
            }
        }
    }

    /// Returns a backup from some moment on the way.
    async fn wander(&mut self, rng: &mut Rng) -> Backup {
        let (mix, moment, mut backup) = (Mix::random(rng), rng.usize(..RANDOM_OPERATIONS), Backup::default());
        while self.history.len() < RANDOM_OPERATIONS {
            if self.history.len() == moment {
                backup = Backup::take(self.redis, NAMESPACE);
            }
            let earlier = match rng.u32(..20) {
                0..2 => self.history.last(),
                2 => rng.choice(self.history.iter().rev().take(30).collect::<Vec<_>>()),
                _ => None,
            };
            let op = earlier.cloned().unwrap_or_else(|| Op::random(rng, mix, &self.trial.model));
            self.step(op).await;
        }
        backup
    }

    /// With willing workers and operators, every job ends and is retired.
    async fn drain(&mut self) {
        for op in [Op::PauseTarget(false), Op::Ping(true)] {
            self.step(op).await;
        }
        for _ in 0..40 {
            if self.trial.model.jobs.is_empty() {
                return self.dump.assert_no_job_left_anything();
            }
            for op in [Op::Tick, Op::Claim(3), Op::Send(500), Op::Pass(LEASE.max(RETENTION))] {
                self.step(op).await;
            }
            let jobs = || self.trial.model.jobs.iter();
            let leases = jobs().filter_map(|(_, job)| job.lease.as_ref());
            let finish = Op::Update(
                leases.map(|lease| (lease.id.clone(), Update::Finish(Status::Succeeded, None))).collect(),
            );
            let in_doubt = jobs().filter(|(_, job)| job.status == Status::InDoubt);
            let resolve = in_doubt.map(|(key, _)| Op::Resolve(key, Status::Succeeded));
            let paused = BATCHES
                .into_iter()
                .filter(|id| self.dump.batches.get(*id).is_some_and(|batch| batch.paused.is_some()));
            for op in
                [finish].into_iter().chain(resolve).chain(paused.map(Op::ResumeBatch)).collect::<Vec<_>>()
            {
                self.step(op).await;
            }
        }
        panic!("these never end: {:?}", self.trial.model.jobs);
    }
}

impl Drop for Sequence<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.history.iter().enumerate().for_each(|(number, op)| eprintln!("{number:4} {op:?}"));
            eprintln!("{:?}\nat {}: {:?}", self.trial.model.limits, self.trial.model.now, self.dump);
            eprintln!("To run this sequence again: VMJOBS_MODEL_SEED={}", self.seed);
        }
    }
}
