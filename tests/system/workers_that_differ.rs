//! One worker has a bad credential or route, another cluster, or other settings than the rest.

use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule, proxmox};
use vmjobs_tests::{
    servers::Proxy,
    site::{Plain, Worker, program},
    wait::until_true,
};

use super::lab::{Lab, act, assert_ended, assert_succeeded, simulator};

const SERVES: &str = "vmjobs_worker_serves{target=\"lab\"}";
const DIFFERING: &str = "vmjobs_settings_differing";

/// Resets each VM once. Any attempt that is used shows.
async fn reset_all(plain: &Plain, round: &str) {
    let key = |number| format!("{round}-{number}");
    plain.submit_all((1..=8).map(|number| act(&key(number), &format!("web-{number}"), "reset"))).await;
    for number in 1..=8 {
        let result = plain.result(&key(number)).await;
        assert_eq!((&result["status"], &result["attempts"]), (&json!("succeeded"), &json!(1)), "{result:#}");
    }
}

fn times_down(plain: &Plain) -> usize {
    plain.events().iter().filter(|event| event["type"] == "vmjobs.target.down").count()
}

async fn until_metric(worker: &Worker, series: &str, value: f64) {
    until_true(series, async || worker.metric(series).await == value).await;
}

#[tokio::test]
async fn a_worker_with_a_bad_credential_or_route_is_out_alone_and_comes_back_by_itself() {
    let mut lab = Lab::new().await;
    // Neither worker can take every job.
    lab.site.set("max_attempts", 1).set("max_jobs", 1);
    let (good, plain) = lab.start().await;
    let (route, token) =
        (Proxy::start(&lab.sim.url()).await, lab.site.file("token", "jobs@pve!worker=revoked"));
    lab.site.config["targets"]["lab"].as_table_mut().unwrap().remove("token");
    lab.site.set("targets.lab.token_file", token.to_str().unwrap()).set("targets.lab.url", route.url());
    let bad = lab.site.launch().await;
    bad.logged("this worker cannot use the target").await;
    reset_all(&plain, "credential").await;

    until_true("it to say why", async || bad.get("/readyz").await.1.contains("none of its targets")).await;
    assert_eq!((bad.metric(SERVES).await, good.metric(SERVES).await), (0.0, 1.0));
    let targets = program("vmjobs").args(["targets", "--url", &good.url]).output().await.unwrap();
    let targets = String::from_utf8(targets.stdout).unwrap();
    assert!(targets.contains(" up ") && targets.contains(&format!("{} is out: ", bad.id)), "{targets}");

    lab.site.file("token", proxmox::TOKEN);
    bad.ready().await;

    // It finds out through a job that its route has gone.
    route.refuse();
    let mut round = 0;
    until_true("a job to meet the bad route", async || {
        round += 1;
        reset_all(&plain, &format!("route{round}")).await;
        bad.metric(SERVES).await == 0.0
    })
    .await;
    route.resume();
    bad.ready().await;
    assert_eq!((times_down(&plain), lab.effects("web-2").len()), (0, 1 + round));
}

#[tokio::test]
async fn a_proxys_page_on_every_path_takes_the_target_down_once_and_fails_no_job() {
    let mut lab = Lab::new().await;
    lab.site.set("max_attempts", 1);
    let (worker, plain) = lab.start().await;
    let page = lab.sim.controls.faults.add(Rule::new(Fault::page(404)));
    let mend = async {
        plain.event("vmjobs.target.down", "lab").await;
        // Jobs can still be submitted to it, looked at and cancelled.
        assert!(worker.is_ready().await);
        page.remove();
    };
    tokio::join!(reset_all(&plain, "page"), mend);
    assert_eq!(lab.sim.controls.effects.all().len(), 8);
}

#[tokio::test]
async fn another_address_of_the_cluster_serves_and_another_cluster_only_once_it_is_told_to() {
    let (mut lab, other) = (Lab::new().await, simulator().await);
    let (first, plain) = lab.start().await;
    let node = lab.sim.server.another().await.unwrap();
    let second = lab.site.set("targets.lab.url", node.url()).worker().await;
    second.logged("at other addresses too").await;
    assert!(first.terminate().await.success());

    let stranger = lab.site.set("targets.lab.url", other.url()).launch().await;
    stranger.logged("another installation").await;
    reset_all(&plain, "ours").await;
    assert!(
        !stranger.is_ready().await && stranger.get("/v1/targets/lab/vms").await.1.contains("ask another")
    );
    assert_eq!(times_down(&plain), 0);

    // Being the only one left does not make it the right one.
    assert!(second.terminate().await.success());
    let down = plain.event("vmjobs.target.down", "lab").await.to_string();
    assert!(down.contains("replaces"), "{down}");
    plain.submit(act("waits", "web-1", "reset")).await;
    plain.event("vmjobs.job.queued", "waits").await;
    assert!(other.controls.effects.all().is_empty());

    let targets: Value = serde_json::from_str(&stranger.get("/v1/targets").await.1).unwrap();
    let name = targets["targets"][0]["reason"].as_str().unwrap().split('"').nth(1).unwrap();
    let _moved = lab.site.set("targets.lab.replaces", name).worker().await;
    assert_succeeded(&plain.result("waits").await);
    assert_eq!((lab.sim.controls.effects.all().len(), other.controls.effects.all().len()), (8, 1));
}

#[tokio::test]
async fn other_settings_are_reported_and_neither_a_shorter_retention_nor_a_gone_workers_limits_hold() {
    let mut lab = Lab::new().await;
    let (usual, plain) = lab.start().await;
    assert_succeeded(&plain.run(act("kept", "web-1", "reset")).await);
    let odd = lab.site.set("retention", "1ms").worker().await;
    let passing = lab.site.set("targets.lab.max_concurrent", 2).worker().await;
    until_metric(&usual, DIFFERING, 2.0).await;
    odd.logged("keeping to the safer settings").await;
    let told = usual.log_lines().into_iter().find(|line| line["setting"] == "retention").unwrap();
    assert_eq!(told["theirs"], "\"1ms\"");

    assert!(passing.terminate().await.success());
    until_metric(&usual, "vmjobs_target_slots", 8.0).await;

    // The longer one outlasts its worker, which may only be restarting.
    assert!(usual.terminate().await.success());
    until_metric(&odd, DIFFERING, 0.0).await;
    let mut later = act("later", "web-2", "reset");
    later["not_before"] = json!(jiff::Timestamp::now() + std::time::Duration::from_secs(2));
    assert_succeeded(&plain.run(later).await);
    assert_eq!(odd.get("/v1/jobs/kept").await.0, 200);
}

#[tokio::test]
async fn a_worker_with_no_clients_gives_up_admission_to_one_that_has_them() {
    let mut lab = Lab::new().await;
    let (open, plain) = lab.start().await;
    assert_succeeded(&plain.run(act("before", "web-1", "reset")).await);
    lab.site.set("clients.portal.token", "the-token-of-the-portal").set("clients.portal.targets", vec!["*"]);
    let strict = lab.site.worker().await;
    open.logged("other workers have clients").await;
    open.ready().await;
    assert_ended(&plain.run(act("after", "web-1", "reset")).await, "rejected", "forbidden");

    // Nor does it admit while the other restarts.
    until_metric(&strict, DIFFERING, 1.0).await;
    assert!(strict.terminate().await.success());
    until_metric(&open, DIFFERING, 0.0).await;
    plain.submit(act("meanwhile", "web-1", "reset")).await;
    let _restarted = lab.site.worker().await;
    assert_ended(&plain.result("meanwhile").await, "rejected", "forbidden");
    assert_eq!(lab.effects("web-1"), ["reset"]);
}
