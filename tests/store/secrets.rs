//! How long Redis keeps a job's secrets.

use serde_json::json;
use vmjobs_schemas::Status;
use vmjobs_worker::store::{Admission, Checkpoint, Incoming, Operation};

use super::desk::{Desk, LONG, in_flight, incoming};

fn with_password(key: &str, password: &str) -> Incoming {
    incoming(key, key, json!({"action": "update", "spec": {"cloud_init": {"password": password}}}))
}

async fn holds_password(desk: &Desk, key: &str) -> bool {
    let name = format!("{}:job:{key}", desk.site.namespace);
    desk.redis::<Vec<String>>(redis::cmd("HVALS").arg(name)).await.concat().contains("hunter2")
}

#[tokio::test]
async fn they_go_once_the_job_has_succeeded_and_a_changed_one_still_conflicts() {
    let desk = Desk::new("").await;
    let job = with_password("retried", "hunter2");
    desk.offer(job.clone()).await;
    let [claim] = desk.expect(["retried"]).await;
    desk.end(&claim, Status::Failed).await;
    desk.order(Operation::Retry { key: "retried" }).await;
    let [ended, retried] = &desk.send_copies().await[..] else { panic!("each has one copy") };
    assert_eq!(retried.summary.facts["digest"], job.fingerprint);
    assert!(retried.texts["body"].contains("hunter2") && !format!("{ended:?}").contains("hunter2"));
    let [claim] = desk.expect(["retried"]).await;
    assert!(claim.body.contains("hunter2"));
    let checkpoint = Checkpoint { journal: "hunter2".into(), ..in_flight("set the password") };
    desk.save(&claim.lease_id, LONG, 1, &checkpoint, None).await.unwrap();
    desk.end(&claim, Status::Succeeded).await;

    desk.offer(Incoming { lost: true, ..with_password("resolved", "hunter2") }).await;
    assert!(holds_password(&desk, "resolved").await);
    desk.order(Operation::Resolve { key: "resolved", succeeded: true }).await;

    for key in ["retried", "resolved"] {
        assert!(!holds_password(&desk, key).await, "{key}");
        assert!(matches!(desk.offer(with_password(key, "hunter2")).await, Admission::Replay(_)));
        for other in ["hunter3", "(hidden)"] {
            assert!(matches!(desk.offer(with_password(key, other)).await, Admission::Conflict(_)));
        }
    }
}
