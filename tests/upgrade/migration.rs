//! Standing by for the workers of an earlier format, migrating what they stored, and making way for a later one.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use redis::Commands;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use vmjobs_schemas::{Code, Status};
use vmjobs_tests::{conformance, site::Site, wait::until_true};
use vmjobs_worker::store::{Admission, Error, FORMAT, Incoming, Migration, Origin, Registration};

use super::{
    record::lab,
    resume::{freshened, restore_the_broker},
    snapshot::{self, redis},
};
use crate::{store::model::assert_invariants, worker_view::WorkerView};

const LEASE: Duration = Duration::from_secs(600);

fn site_of_version_1() -> Site {
    let site = Site::new("[targets.lab]\ndriver = 'proxmox'");
    snapshot::write_keys(&site, freshened("redis.jsonl")).unwrap();
    site
}

/// All that the others can tell of a worker of release 1: it listens for wake-ups while it is connected.
fn worker_of_release_1(site: &Site) -> redis::Connection {
    let mut connection = redis(site);
    redis::cmd("SUBSCRIBE").arg(format!("{}:wake", site.namespace)).exec(&mut connection).unwrap();
    connection
}

/// Each script of release 1 does this before anything else.
fn release_1_can_run_scripts(site: &Site) -> bool {
    let opening = "local epoch = cjson.decode(redis.call('GET', ARGV[1] .. ':epoch') or 'false') return 1";
    redis::Script::new(opening).arg(&site.namespace).invoke::<u8>(&mut redis(site)).is_ok()
}

/// Every field of every job's hash.
fn jobs(site: &Site) -> BTreeMap<String, BTreeMap<String, String>> {
    let (mut redis, prefix) = (redis(site), format!("{}:job:", site.namespace));
    let names: Vec<String> = redis.keys(format!("{prefix}*")).unwrap();
    names.iter().map(|name| (name[prefix.len()..].into(), redis.hgetall(name).unwrap())).collect()
}

fn state_of(job: &BTreeMap<String, String>) -> Value {
    serde_json::from_str(&job["state"]).unwrap()
}

/// The samples are from a worker that was killed. One that is stopped first hands its jobs over, like this.
fn hand_over(site: &Site, key: &str) {
    let mut state = state_of(&jobs(site)[key]);
    state.as_object_mut().unwrap().retain(|field, _| field != "token" && field != "worker");
    redis(site)
        .hset::<_, _, _, ()>(format!("{}:job:{key}", site.namespace), "state", state.to_string())
        .unwrap();
}

#[tokio::test]
async fn each_job_gets_the_state_that_its_fields_implied_and_keeps_its_texts() {
    let site = site_of_version_1();
    hand_over(&site, "has-a-task");
    let (mut before, store) = (jobs(&site), site.store());
    assert_eq!(store.migrate_a_batch(true).await.unwrap(), Migration::Done);

    let mut keys_by_state = BTreeMap::<_, Vec<_>>::new();
    for (key, mut job) in jobs(&site) {
        let (state, mut old) = (state_of(&job), before.remove(&key).unwrap());
        assert_eq!((&state["v"], &state["status"]), (&json!(FORMAT), &state_of(&old)["status"]));
        assert_ne!(job.remove("state"), old.remove("state"));
        assert_eq!(job, old);
        keys_by_state.entry(state["state"].as_str().unwrap().to_owned()).or_default().push(key);
    }
    let expected = json!({
        "gated": ["in-paused-batch", "scheduled"],
        "in_line": ["behind-doubt", "dependant", "in-line", "retrying", "unsent"],
        "claimed": ["never-arrived", "owes-a-start", "unanswered"],
        "detached": ["has-a-task"],
        "in_doubt": ["in-doubt"],
        "ended": ["canary", "failed", "succeeded"],
    });
    assert_eq!(json!(keys_by_state), expected);
    assert_invariants(&mut redis(&site), &site.namespace);

    let claims = store.claim("lab", "tester", 32, LEASE).await.unwrap().0.claims;
    let mut keys: Vec<_> = claims.iter().map(|claim| claim.lease_id.key.as_str()).collect();
    keys.sort();
    assert_eq!(keys, ["has-a-task", "never-arrived", "owes-a-start", "retrying", "unanswered", "unsent"]);
}

#[tokio::test]
async fn a_delete_that_was_scheduled_earlier_is_pinned_and_heeds_snapshots() {
    let site = site_of_version_1();
    let delete = conformance::job(json!({"key": "scheduled", "vm": "web-1", "action": "delete"}));
    redis(&site)
        .hset::<_, _, _, ()>(format!("{}:job:scheduled", site.namespace), "body", delete.to_json())
        .unwrap();
    let store = site.store();
    assert_eq!(store.migrate_a_batch(true).await.unwrap(), Migration::Done);

    assert_eq!(state_of(&jobs(&site)["scheduled"])["destroys"], true);
    assert_invariants(&mut redis(&site), &site.namespace);
    let looks = store.pin("lab", "tester", &[], 32, LEASE).await.unwrap();
    assert!(looks.iter().any(|look| look.key.as_str() == "scheduled"), "{looks:?}");
}

#[tokio::test]
async fn an_earlier_jobs_password_leaves_its_digest_and_after_success_its_record() {
    let site = site_of_version_1();
    let with_password = |key: &str, password: &str| {
        let spec = json!({"cloud_init": {"password": password}});
        conformance::job(json!({"key": key, "vm": "web-1", "action": "update", "spec": spec}))
    };
    for key in ["succeeded", "failed"] {
        let (job, mut stored) = (with_password(key, "hunter2"), jobs(&site).remove(key).unwrap());
        let digest = state_of(&stored)["digest"].as_str().unwrap().to_owned();
        stored.values_mut().for_each(|text| *text = text.replace(&digest, &job.fingerprint()));
        stored.insert("body".into(), job.to_json());
        redis::cmd("HSET")
            .arg(format!("{}:job:{key}", site.namespace))
            .arg(stored)
            .exec(&mut redis(&site))
            .unwrap();
    }
    let store = site.store();
    assert_eq!(store.migrate_a_batch(true).await.unwrap(), Migration::Done);
    let epoch = store.tick(Duration::from_secs(24 * 3600)).await.unwrap().epoch;

    for (key, may_run_again) in [("succeeded", false), ("failed", true)] {
        assert_eq!(json!(jobs(&site)[key]).to_string().contains("hunter2"), may_run_again);
        let [same, changed] =
            ["hunter2", "hunter3"].map(|it| Incoming::new(with_password(key, it), Origin::default()));
        assert_eq!(store.job(key).await.unwrap().unwrap().0.report.digest, changed.head.digest);
        let admissions = store.admit(&epoch, &[&same, &changed]).await.unwrap().0;
        assert!(matches!(admissions[..], [Admission::Replay(_), Admission::Conflict(_)]), "{admissions:?}");
    }
}

#[tokio::test]
async fn joining_an_earlier_batch_takes_the_actions_of_its_jobs() {
    let store = site_of_version_1().store();
    assert_eq!(store.migrate_a_batch(true).await.unwrap(), Migration::Done);
    let epoch = store.tick(Duration::from_secs(24 * 3600)).await.unwrap().epoch;
    let join = async |actions: &[&str]| {
        let batch = json!({"id": "rollout", "canary": 1, "max_parallel": 2});
        let job = conformance::job(json!({"key": "new", "vm": "web-1", "action": "read", "batch": batch}));
        let permitted = Some(actions.iter().map(ToString::to_string).collect());
        let incoming = Incoming { permitted, ..Incoming::new(job, Origin::default()) };
        store.admit(&epoch, &[&incoming]).await.unwrap().0.remove(0)
    };
    assert!(matches!(join(&["read"]).await, Admission::Refused(failure) if failure.code == Code::Forbidden));
    assert!(matches!(join(&["read", "reset"]).await, Admission::Admitted));
}

#[tokio::test]
async fn it_goes_in_batches_that_any_worker_can_carry_on_and_nothing_else_runs_meanwhile() {
    let site = site_of_version_1();
    let (ended, mut copies) = (jobs(&site).remove("succeeded").unwrap(), redis::pipe());
    for seq in 1000..1600 {
        let mut state = state_of(&ended);
        state["seq"] = seq.into();
        copies.hset(format!("{}:job:{seq}", site.namespace), "state", state.to_string());
        copies.zadd(format!("{}:index:status:{}", site.namespace, Status::Succeeded), seq, seq);
    }
    copies.exec(&mut redis(&site)).unwrap();
    let migrated = || jobs(&site).values().filter(|job| state_of(job)["v"] == FORMAT).count();

    let (first, second) = (site.store(), site.store());
    assert!(release_1_can_run_scripts(&site));
    assert_eq!(first.migrate_a_batch(true).await.unwrap(), Migration::UnderWay);
    assert_eq!((migrated(), release_1_can_run_scripts(&site)), (250, false));
    assert!(matches!(second.claim("lab", "tester", 1, LEASE).await, Err(Error::EarlierFormat)));

    let _too_late = worker_of_release_1(&site);
    assert_eq!(second.migrate_a_batch(false).await.unwrap(), Migration::UnderWay);
    assert_eq!(first.migrate_a_batch(false).await.unwrap(), Migration::Done);
    assert_eq!((migrated(), release_1_can_run_scripts(&site)), (615, false));

    let once = jobs(&site);
    assert_eq!(second.migrate_a_batch(true).await.unwrap(), Migration::Done);
    assert!(jobs(&site) == once, "a repeat changed a job");
}

#[tokio::test]
async fn release_1_cannot_use_a_namespace_that_this_one_has_set_up() {
    let site = Site::new("");
    let registration = Registration { set_up_before: false, overwrite: true };
    site.store().register(&site.parsed_config(), registration).await.unwrap();
    assert!(!release_1_can_run_scripts(&site));
}

#[tokio::test]
async fn a_worker_is_ready_and_touches_nothing_until_the_last_earlier_one_has_gone() {
    let (_sim, site) = lab().await;
    snapshot::write_keys(&site, freshened("redis.jsonl")).unwrap();
    let plain = restore_the_broker(&site).await;
    let before = json!(snapshot::read_keys(&site).unwrap());
    let (first, last) = (worker_of_release_1(&site), worker_of_release_1(&site));

    let (worker, leaving) = tokio::join!(site.worker(), site.worker());
    worker.logged("standing by").await;
    assert!(leaving.terminate().await.success());
    drop(first);
    worker.logged(r#""earlier_workers":1"#).await;
    let standing_by = Migration::StandingBy { earlier_workers: 1 };
    assert_eq!(site.store().migrate_a_batch(true).await.unwrap(), standing_by);
    let (status, problem) = worker.get("/v1/jobs/succeeded").await;
    assert!(status == 503 && problem.contains("standing by"), "{status} {problem}");
    assert_eq!(json!(snapshot::read_keys(&site).unwrap()), before);
    assert_eq!(plain.depth("intake").await, 1);

    drop(last);
    until_true("the upgrade", async || {
        assert!(worker.is_ready().await, "it stays ready throughout");
        worker.get("/v1/jobs/succeeded").await.0 == 200
    })
    .await;
    assert_eq!(plain.result("not-admitted").await["status"], "succeeded");
}

#[tokio::test]
async fn time_without_a_reply_does_not_count_as_time_without_earlier_workers() {
    let site = site_of_version_1();
    let (store, earlier) = (site.store(), worker_of_release_1(&site));
    let mut migrating = pin!(store.migrate());
    tokio::select! {
        ended = &mut migrating => panic!("it did not stand by: {ended:?}"),
        () = until_true("standing by", async || store.is_standing_by()) => {}
    }

    // As in a failover: the earlier worker is cut off, and this one hears nothing since it is not polled.
    drop(earlier);
    sleep(Duration::from_millis(2100)).await;
    assert!(timeout(Duration::from_secs(1), &mut migrating).await.is_err(), "it left no time to reconnect");
    assert!(release_1_can_run_scripts(&site));
    migrating.await.unwrap();
    assert!(!release_1_can_run_scripts(&site));
}

#[tokio::test]
async fn a_worker_that_has_registered_does_not_wait_for_a_leftover_one_that_wrote_the_marker_after_a_flush() {
    let site = Site::new("[targets.lab]\ndriver = 'proxmox'");
    let (store, registration) = (site.store(), Registration { set_up_before: false, overwrite: true });
    store.register(&site.parsed_config(), registration).await.unwrap();
    let keys: Vec<String> = redis(&site).keys(format!("{}:*", site.namespace)).unwrap();
    redis(&site).del::<_, ()>(keys).unwrap();
    snapshot::write_keys(&site, freshened("redis.jsonl")).unwrap();
    let _leftover = worker_of_release_1(&site);

    assert!(matches!(store.claim("lab", "tester", 1, LEASE).await, Err(Error::EarlierFormat)));
    assert_eq!(store.migrate_a_batch(false).await.unwrap(), Migration::Done);
    assert!(!release_1_can_run_scripts(&site));
}

#[tokio::test]
async fn a_worker_stops_when_it_finds_a_later_format() {
    let (_sim, site) = lab().await;
    let mut running = site.worker().await;
    let marker = format!("format {} is not ours to read", FORMAT + 1);
    redis(&site).set::<_, _, ()>(format!("{}:epoch", site.namespace), marker).unwrap();
    let before = json!(snapshot::read_keys(&site).unwrap());

    let mut starting = site.launch().await;
    for worker in [&mut running, &mut starting] {
        assert_eq!(worker.exit().await.code(), Some(1));
        assert!(worker.log().contains("upgrade this worker"));
    }
    assert_eq!(json!(snapshot::read_keys(&site).unwrap()), before);
}
