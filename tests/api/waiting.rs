//! A job that waits for the platform holds no slot, uses no attempt, and keeps its place in line.

use serde_json::json;
use vmjobs_tests::wait::until;

use super::rig::{Api, Lab, each, reset};

#[tokio::test]
async fn a_job_waits_out_a_backup_while_other_vms_use_the_only_slot() {
    let mut lab = Lab::new("max_attempts = 1").await;
    lab.site.set("targets.lab.max_concurrent", 1);
    let worker = lab.site.worker().await;
    let api = Api::of(&worker);
    lab.sim.set_config(101, "lock", Some("backup"));
    api.submit(reset("first", "web-1")).await.expect(202);
    api.submit(reset("second", "web-1")).await.expect(202);

    let waiting = until("the job to say what it waits for", async || {
        let waiting = api.get("/v1/jobs/first").await.expect(200)["waiting"].take();
        (waiting["reason"] == "platform").then_some(waiting)
    })
    .await;
    assert!(waiting["message"].as_str().unwrap().contains("backup"), "{waiting}");
    assert_eq!(api.run(reset("other", "web-2")).await["status"], "succeeded");
    assert_eq!(api.get("/v1/jobs/second").await.expect(200)["waiting"]["reason"], "job_ahead");
    assert!(lab.effects("web-1").is_empty());

    lab.sim.set_config(101, "lock", None);
    assert_eq!(api.get("/v1/jobs/second?wait=80s").await.expect(200)["status"], "succeeded");
    let first = api.get("/v1/jobs/first").await.expect(200);
    assert_eq!([&first["status"], &first["attempts"]], [&json!("succeeded"), &json!(1)]);
    let moments = each(&first["timeline"], "what");
    assert_eq!(moments.iter().filter(|moment| **moment == "waiting").count(), 1, "{moments:?}");
    assert_eq!(lab.effects("web-1"), ["reset", "reset"]);
}
