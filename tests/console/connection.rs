//! `submit` and `events` over HTTP, and what becomes of them when the way to the worker is bad.

use std::time::Duration;

use axum::{Router, body::to_bytes, extract::Request, response::IntoResponse};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use vmjobs_sim::{CommonOptions, Controls, Fault, Faults, PlainDialect, Rule, Server};
use vmjobs_tests::{
    servers::Proxy,
    wait::{until_true, within},
};

use super::desk::{Desk, OPERATOR_TOKEN, PORTAL_TOKEN, act, with};

/// A reverse proxy in front of the worker, which fails on request. It passes on no event stream.
async fn gateway(desk: &Desk, tls: bool) -> (Server, Faults) {
    let options = CommonOptions { tls, ..CommonOptions::default() };
    let (controls, worker) = (Controls::new(&options, PlainDialect), desk.worker.url.clone());
    vmjobs_plumbing::tls::install_crypto();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let forward = async move |request: Request| {
        let (head, body) = request.into_parts();
        let request = client.request(head.method, format!("{worker}{}", head.uri)).headers(head.headers);
        let response = request.body(to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
        (response.status(), response.bytes().await.unwrap()).into_response()
    };
    let server = Server::start(&options, controls.clone(), Router::new().fallback(forward)).await.unwrap();
    (server, controls.faults)
}

#[tokio::test]
async fn a_job_gives_its_result_and_the_same_job_again_gives_it_as_a_replay() {
    let desk = Desk::new(1).await;
    let job = with(act("a/b c?#%é", "web-1", "update"), json!({"spec": {"description": "ours"}}));

    desk.feed("submit - --wait", &job).await.exits(0).says("key a/b c?#%é description (unset) → ours");
    let again = desk.feed("submit - --wait --json", &job).await.exits(0).json().remove(0);
    assert_eq!(again["type"], "vmjobs.job.succeeded");
    assert_eq!(
        (&again["data"]["replayed"], &again["data"]["submitted_by"]),
        (&json!(true), &json!("oncall"))
    );

    let other = with(job, json!({"spec": {"description": "theirs"}}));
    desk.feed("submit -", other)
        .await
        .exits(1)
        .says("rejected")
        .says("key_conflict")
        .says("spec.description");
    let orphan = with(act("orphan", "web-1", "reset"), json!({"after": ["nobody"]}));
    desk.feed("submit -", orphan).await.exits(1).says("unknown_dependency").says("`nobody`");
    desk.feed("submit - --wait", act("gone", "web-9", "reset")).await.exits(1).says("not_found");
    assert_eq!(desk.effects("web-1"), ["config"]);
}

#[tokio::test]
async fn jobs_for_one_vm_keep_the_order_of_the_file_though_requests_are_late_lost_or_refused() {
    let desk = Desk::new(3).await;
    let (gateway, faults) = gateway(&desk, false).await;
    let mishaps =
        [Fault::latency(Duration::from_millis(60)), Fault::LostRequest, Fault::LostReply, Fault::status(503)];
    let injected = mishaps.map(|fault| faults.add(Rule::new(fault).skip(1).times(3)));

    let names: Vec<_> = (0..8).map(|number| format!("s{number}")).collect();
    let mut jobs = Vec::new();
    for (vm, name) in ["web-1", "web-2"].iter().flat_map(|vm| names.iter().map(move |name| (vm, name))) {
        jobs.push(with(act(&format!("{vm}-{name}"), vm, "snapshot"), json!({"params": {"snapshot": name}})));
    }
    jobs.push(with(act("last", "web-3", "reset"), json!({"after": ["web-1-s7", "web-2-s7"]})));
    let submit = format!("submit - --connect-timeout 1m --url {}", gateway.url());
    desk.feed(&submit, Value::from(jobs)).await.exits(0).notes("17 jobs: 17 submitted");

    desk.run("show last --wait").await.exits(0);
    for vm in ["web-1", "web-2"] {
        let effects = desk.sim.controls.effects.on(vm);
        assert_eq!(
            Vec::from_iter(effects.iter().map(|effect| effect.detail["name"].as_str().unwrap())),
            names
        );
    }
    assert!(injected.iter().all(|fault| fault.fired() > 0));
}

#[tokio::test]
async fn nothing_overtakes_a_job_that_could_not_be_delivered_and_no_verb_is_sent_twice() {
    let desk = Desk::new(1).await;
    let (gateway, faults) = gateway(&desk, false).await;
    let lost = faults.add(Rule::new(Fault::LostRequest));
    let jobs = json!([act("first", "web-1", "stop"), act("second", "web-1", "start")]);
    let ran = desk.feed(&format!("submit - --connect-timeout 500ms --url {}", gateway.url()), jobs).await;
    ran.exits(3)
        .notes("unconfirmed  stop lab/web-1  key first")
        .notes("not taken  start lab/web-1  key second");
    desk.run("jobs").await.exits(0).notes("no jobs");
    lost.remove();

    desk.feed("submit - --wait", act("absent", "web-9", "reset")).await.exits(1);
    let lost = faults.add(Rule::new(Fault::LostReply));
    desk.run(&format!("retry absent --url {}", gateway.url())).await.exits(3).notes("may have done as asked");
    assert_eq!(lost.fired(), 1);
}

#[tokio::test]
async fn a_result_that_came_while_the_connection_was_down_is_still_printed() {
    let desk = Desk::new(1).await;
    let proxy = Proxy::start(&desk.worker.url).await;
    let task = desk.sim.controls.tasks.hold_next();
    let submit = format!("submit - --wait --url {}", proxy.url());
    let outage = async {
        within("the task to start", task.started()).await;
        until_true("the command to listen and then ask", async || proxy.accepted() >= 2).await;
        proxy.refuse();
        task.finish();
        desk.run("show reset --wait").await.exits(0);
        proxy.resume();
    };
    let (ran, ()) = tokio::join!(desk.feed(&submit, act("reset", "web-1", "reset")), outage);
    ran.exits(0).says("succeeded reset lab/web-1");
    assert_eq!(desk.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn events_are_printed_as_they_happen() {
    let desk = Desk::new(1).await;
    let mut events = desk.command("events --target lab --results --count 1 --json").spawn().unwrap();
    let mut notes = BufReader::new(events.stderr.take().unwrap()).lines();
    assert_eq!(within("it to listen", notes.next_line()).await.unwrap().unwrap(), "listening for events");

    desk.feed("submit -", act("reset", "web-1", "reset")).await.exits(0);
    let output = within("an event", events.wait_with_output()).await.unwrap();
    let event: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&event["type"], &event["data"]["key"]), (&json!("vmjobs.job.succeeded"), &json!("reset")));
}

#[tokio::test]
async fn tokens_and_certificates_are_checked_and_never_printed() {
    let desk = Desk::new(1).await;
    let token = desk.site.file("token", format!("\u{feff}{PORTAL_TOKEN}\r\n"));
    let as_portal = |arguments: &str| format!("{arguments} --token-file {}", token.display());
    desk.run(&as_portal("targets")).await.exits(0).says("lab proxmox up");
    desk.run(&as_portal("target pause lab")).await.exits(3).notes("operator");
    desk.feed(&as_portal("submit -"), act("stop", "web-1", "stop")).await.exits(1).says("forbidden");
    let refused = desk.run("targets --token s3cret").await.exits(3).notes("VMJOBS_TOKEN");
    let with_login =
        desk.run("targets --url http://me:s3cret@127.0.0.1").await.exits(2).notes("takes no login");
    assert!(!refused.err.contains("s3cret") && !with_login.err.contains("s3cret"));
    desk.run(&format!("targets --url {}", desk.site.amqp_urls()[0])).await.exits(2).notes("HTTP API");

    let (gateway, _) = gateway(&desk, true).await;
    let over_tls = format!("targets --token {OPERATOR_TOKEN} --url {}", gateway.url());
    desk.run(&format!("{over_tls} --connect-timeout 2s")).await.exits(3).notes("certificate");
    let authority = desk.site.file("ca.pem", gateway.tls().unwrap().ca_pem());
    desk.run(&format!("{over_tls} --ca-file {}", authority.display())).await.exits(0).says("lab proxmox up");
    desk.run(&format!("{over_tls} --ca-file {}", token.display())).await.exits(2).notes("no PEM certificate");
}

#[tokio::test]
async fn the_next_worker_is_asked_when_one_is_away() {
    let desk = Desk::new(1).await;
    let away = Proxy::start(&desk.worker.url).await;
    away.refuse();
    desk.run(&format!("targets --url {},{}", away.url(), desk.worker.url)).await.exits(0).says("lab");
    assert_eq!(away.accepted(), 1);
}
