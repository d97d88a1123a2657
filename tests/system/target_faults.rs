//! Platforms that are slow, down, or lose requests and replies.

use std::time::Duration;

use serde_json::json;
use vmjobs_sim::{Fault, Rule, peak_concurrency, proxmox};
use vmjobs_tests::wait::until_true;

use super::lab::{Lab, act, add_target, assert_ended, assert_succeeded, simulator, snapshot, with};

#[tokio::test]
async fn max_concurrent_holds_over_all_workers() {
    let mut lab = Lab::new().await;
    lab.site.set("targets.lab.max_concurrent", 3).set("max_jobs", 2);
    let ((_first, plain), _second, _third) = tokio::join!(lab.start(), lab.site.worker(), lab.site.worker());
    let held = [(); 3].map(|()| lab.sim.controls.tasks.hold_next());
    lab.sim.controls.tasks.set_duration(Duration::from_millis(30));
    plain
        .submit_all(
            (0..24).map(|number| act(&number.to_string(), &format!("web-{}", number % 8 + 1), "reset")),
        )
        .await;
    until_true("every slot to fill", async || held.iter().all(|task| task.has_started())).await;
    drop(held);

    for number in 0..24 {
        assert_succeeded(&plain.result(&number.to_string()).await);
    }
    assert_eq!(peak_concurrency(&lab.sim.controls.effects.all()), 3);
}

#[tokio::test]
async fn a_late_request_is_waited_for_and_not_sent_again() {
    let mut lab = Lab::new().await;
    lab.site.set("settle", "1h");
    let (_worker, plain) = lab.start().await;
    let late = lab.sim.controls.faults.add(Rule::new(Fault::late_until_released()).writes().times(1));
    plain.submit_all([act("first", "web-1", "reset"), snapshot("second", "web-1", "later")]).await;
    late.wait_fired().await;
    let requests = || lab.sim.controls.requests.total();
    let before_probing = requests();
    until_true("a few probes", async || requests() > before_probing + 3).await;

    late.release();
    assert_succeeded(&plain.result("second").await);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
}

#[tokio::test]
async fn a_lost_request_is_sent_again_only_after_settle() {
    let mut lab = Lab::new().await;
    lab.site.set("settle", "2s");
    let (_worker, plain) = lab.start().await;
    lab.sim.controls.faults.add(Rule::new(Fault::LostRequest).writes().times(1));
    let submitted = std::time::Instant::now();

    let result = plain.run(act("k", "web-1", "reset")).await;

    assert!(submitted.elapsed() >= Duration::from_secs(2));
    assert_eq!((&result["status"], &result["attempts"]), (&json!("succeeded"), &json!(2)));
    assert_eq!(lab.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn a_task_that_was_killed_leaves_its_job_in_doubt_and_its_vm_held() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    assert_succeeded(&plain.run(snapshot("keep", "web-1", "before")).await);
    let task = lab.sim.controls.tasks.hold_next_of("qmrollback");
    let rollback = with(act("doubt", "web-1", "rollback"), json!({"params": {"snapshot": "before"}}));
    plain.submit_all([rollback, act("behind", "web-1", "reset"), act("look", "web-1", "read")]).await;
    task.started().await;
    task.fail(proxmox::KILLED);

    let result = plain.result("doubt").await;
    assert_eq!(result["status"], "in_doubt", "{result:#}");
    assert!(
        result["error"]["task"].as_str().unwrap().starts_with("UPID:") && result["error"]["step"].is_string()
    );
    assert_succeeded(&plain.result("look").await);
    assert!(plain.results("behind").is_empty());
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    lab.sim.controls.faults.add(Rule::new(Fault::throttled(Duration::from_secs(2))).times(1));
    let submitted = std::time::Instant::now();
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
    assert!(submitted.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn while_a_target_is_down_its_jobs_wait_or_expire_and_other_targets_run() {
    let (mut lab, other) = (Lab::new().await, simulator().await);
    add_target(&mut lab.site, "other", &other);
    lab.site.set("max_attempts", 1);
    let (worker, plain) = lab.start().await;
    lab.sim.server.stop().await;

    plain.submit(act("patient", "web-1", "reset")).await;
    assert_eq!(plain.event("vmjobs.target.down", "lab").await["routing_key"], "target.down.lab");
    assert_eq!(worker.metric("vmjobs_target_up{target=\"lab\"}").await, 0.0);
    assert_succeeded(&plain.run(with(act("elsewhere", "web-1", "reset"), json!({"target": "other"}))).await);
    let deadline = json!({"expires_at": jiff::Timestamp::now() + Duration::from_millis(500)});
    assert_ended(&plain.run(with(act("urgent", "web-2", "reset"), deadline)).await, "expired", "expired");

    lab.sim.server.restart().await.unwrap();
    plain.event("vmjobs.target.up", "lab").await;
    let result = plain.result("patient").await;
    assert_eq!((&result["status"], &result["attempts"]), (&json!("succeeded"), &json!(1)));
    assert!(lab.effects("web-2").is_empty());
}

#[tokio::test]
async fn a_refused_credential_takes_the_target_down_until_its_file_is_mended() {
    let mut lab = Lab::new().await;
    let file = lab.site.file("token", "jobs@pve!worker=revoked\n");
    lab.site.config["targets"]["lab"].as_table_mut().unwrap().remove("token");
    lab.site.set("targets.lab.token_file", file.to_str().unwrap()).set("max_attempts", 1);
    let (_worker, plain) = lab.start().await;
    plain.submit(act("k", "web-1", "reset")).await;
    plain.event("vmjobs.target.down", "lab").await;

    lab.site.file("token", format!("\u{feff}{}\r\n", proxmox::TOKEN));
    assert_succeeded(&plain.result("k").await);
}

#[tokio::test]
async fn a_list_of_urls_fails_over() {
    let mut lab = Lab::new().await;
    let second = lab.sim.server.another().await.unwrap();
    lab.site.set("targets.lab.url", vec![lab.sim.url(), second.url()]).set("max_attempts", 1);
    let (_worker, plain) = lab.start().await;
    lab.sim.server.stop().await;
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
    assert!(plain.events().iter().all(|event| event["type"] != "vmjobs.target.down"));
}
