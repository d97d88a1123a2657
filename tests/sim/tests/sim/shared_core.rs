//! Serving, logs, faults and held tasks, on a platform that can only reboot.

use std::time::Duration;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use serde_json::{Value, json};
use vmjobs_sim::{CommonOptions, Controls, Fault, PlainDialect, Rule, Server, peak_concurrency, with_reason};

struct Rig {
    controls: Controls,
    server: Server,
    http: reqwest::Client,
}

async fn reboot(State(controls): State<Controls>) {
    let effect = controls.effects.open(104, "web-1", "reboot", json!({}));
    match controls.tasks.begin("reboot").wait().await {
        Ok(()) => effect.end(),
        Err(message) => effect.fail(message),
    }
}

impl Rig {
    async fn start(tls: bool) -> Self {
        let options = CommonOptions { tls, ..CommonOptions::default() };
        let controls = Controls::new(&options, PlainDialect);
        let read = || async { with_reason(().into_response(), "all is well\nsecond line") };
        let router = Router::new().route("/vm", get(read).post(reboot)).with_state(controls.clone());
        let server = Server::start(&options, controls.clone(), router).await.unwrap();
        let ca = server.tls().map(|tls| reqwest::Certificate::from_pem(tls.ca_pem().as_bytes()).unwrap());
        Self { controls, server, http: crate::client().tls_certs_only(ca).build().unwrap() }
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server.url())
    }

    fn reboot(&self) -> impl Future<Output = reqwest::Result<reqwest::Response>> + use<> {
        self.http.post(self.url("/vm")).send()
    }

    async fn read(&self) -> reqwest::Result<reqwest::Response> {
        self.http.get(self.url("/vm")).send().await
    }

    fn reboots(&self) -> usize {
        self.controls.effects.count("web-1", "reboot")
    }
}

#[tokio::test]
async fn https_is_trusted_through_the_ca_and_carries_the_reason_phrase() {
    let rig = Rig::start(true).await;
    let reply = rig.read().await.unwrap();
    assert_eq!(reply.extensions().get::<hyper::ext::ReasonPhrase>().unwrap().as_bytes(), b"all is well");
}

#[tokio::test]
async fn a_stopped_listener_refuses_while_another_serves_and_then_comes_back() {
    let rig = Rig::start(false).await;
    let other = rig.server.another().await.unwrap();
    rig.server.stop().await;
    assert!(rig.reboot().await.unwrap_err().is_connect());
    rig.http.post(format!("{}/vm", other.url())).send().await.unwrap();
    rig.server.restart().await.unwrap();
    rig.reboot().await.unwrap();
    assert_eq!(rig.reboots(), 2);
}

#[tokio::test]
async fn an_injected_error_has_no_effect_and_strikes_only_what_its_rule_names() {
    let rig = Rig::start(false).await;
    let rule = Rule::new(Fault::throttled(Duration::from_secs(7))).writes().skip(1).times(1);
    let fault = rig.controls.faults.add(rule);
    rig.read().await.unwrap();
    rig.reboot().await.unwrap();
    assert_eq!(rig.reboot().await.unwrap().headers()["retry-after"], "7");
    rig.reboot().await.unwrap();
    let statuses: Vec<_> = rig.controls.requests.all().iter().filter_map(|request| request.status).collect();
    assert_eq!((statuses, fault.fired(), rig.reboots()), (vec![200, 200, 429, 200], 1, 2));
}

#[tokio::test]
async fn a_lost_reply_takes_effect_and_a_lost_request_does_not() {
    let rig = Rig::start(false).await;
    for fault in [Fault::LostReply, Fault::LostRequest] {
        rig.controls.faults.add(Rule::new(fault).times(1));
        assert!(!rig.reboot().await.unwrap_err().is_connect());
        assert_eq!(rig.reboots(), 1);
    }
}

#[tokio::test]
async fn a_late_request_takes_effect_when_released() {
    let rig = Rig::start(false).await;
    let late = rig.controls.faults.add(Rule::new(Fault::late_until_released()).times(1));
    rig.reboot().await.unwrap_err();
    rig.read().await.unwrap();
    assert_eq!(rig.reboots(), 0);
    late.release();
    late.wait_landed().await;
    assert_eq!(rig.reboots(), 1);
}

#[tokio::test]
async fn one_seed_strikes_the_same_requests() {
    let rig = Rig::start(false).await;
    let mut runs = [vec![], vec![]];
    for run in &mut runs {
        let fault = rig.controls.faults.add(Rule::new(Fault::RefusedCredential).probability(0.5, 9));
        for _ in 0..20 {
            run.push(rig.read().await.unwrap().status().as_u16());
        }
        fault.remove();
    }
    assert!(runs[0] == runs[1] && runs[0].contains(&401) && runs[0].contains(&200));
}

#[tokio::test]
async fn a_handler_outlives_its_client_and_overlap_shows_in_the_log() {
    let rig = Rig::start(false).await;
    let held = rig.controls.tasks.hold_next();
    let abandoned = tokio::spawn(rig.reboot());
    held.started().await;
    abandoned.abort();
    rig.reboot().await.unwrap();
    let effects = rig.controls.effects.all();
    assert_eq!((effects[0].ended_us, peak_concurrency(&effects)), (None, 2));

    held.fail("no quorum");
    rig.read().await.unwrap();
    assert_eq!(rig.controls.effects.attempts()[0].error.as_deref(), Some("no quorum"));
    assert_eq!(rig.reboots(), 1);
}

#[tokio::test]
async fn faults_and_effects_are_reachable_over_http() {
    let rig = Rig::start(false).await;
    let add = |rule: Value| rig.http.post(rig.url("/_sim/faults")).body(rule.to_string()).send();
    assert_eq!(add(json!({"fault": {"kind": "lost_reply"}, "time": 1})).await.unwrap().status(), 400);
    assert_eq!(add(json!({"fault": {"kind": "error", "status": 503}})).await.unwrap().status(), 200);
    assert_eq!(rig.reboot().await.unwrap().status(), 503);
    rig.http.delete(rig.url("/_sim/faults")).send().await.unwrap();
    rig.reboot().await.unwrap();
    let effects = rig.http.get(rig.url("/_sim/effects?vm=104")).send().await.unwrap();
    let effects: Vec<Value> = effects.json().await.unwrap();
    assert_eq!((effects.len(), &effects[0]["kind"]), (1, &json!("reboot")));
}
