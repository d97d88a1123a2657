//! Ways into a cluster, and what each answer at the wire makes a job do.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};
use vmjobs_engine::{
    Call, Fault as Verdict, Finding, Locator, MemoryJournal, Needs, Next, Op, Platform, Request,
};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{
    CommonOptions, Controls, Fault, PlainDialect, Rule, Server,
    kube::TOKEN,
    kubevirt::{VM, sample_vm},
};
use vmjobs_tests::conformance::{POLICY, apply};

use super::{
    api_server::{real, real_with_schemas},
    lab::{Lab, WEB, driver},
};

/// A server that answers every GET with the object that it holds for that plural.
pub struct Canned {
    pub driver: Arc<dyn Platform>,
    objects: Arc<Mutex<Value>>,
    _server: Server,
}

impl Canned {
    pub async fn start(driver_name: &str) -> Self {
        let objects = Arc::new(Mutex::new(Value::Null));
        let held = objects.clone();
        let router = axum::Router::new().fallback(async move |uri: axum::http::Uri| {
            let plural = uri.path().split("/namespaces/lab/").last().unwrap().split('/').next().unwrap();
            ([("audit-id", "0")], axum::Json(held.lock().unwrap().get(plural).cloned().unwrap_or(json!({}))))
        });
        let options = CommonOptions::default();
        let server = Server::start(&options, Controls::new(&options, PlainDialect), router).await.unwrap();
        let settings = json!({"url": server.url(), "token": "t", "namespace": "lab"});
        Self { driver: driver(driver_name, &settings).unwrap(), objects, _server: server }
    }

    pub fn serve(&self, objects: Value) {
        *self.objects.lock().unwrap() = objects;
    }
}

/// Runs a job until the engine first hands it back.
pub async fn first_turn(lab: &Lab, job: Value) -> Next {
    vmjobs_engine::run(&*lab.driver, &lab.job(job), None, &MemoryJournal::default(), POLICY).await
}

fn label() -> Value {
    json!({"action": "update", "spec": {"labels": {"a": "b"}}})
}

fn kubeconfig(cluster: Value, token: &str, namespace: &str) -> String {
    let context = |name| json!({"name": name, "context": {"cluster": "c", "user": "u", "namespace": name}});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "elsewhere",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [context("elsewhere"), context(namespace)],
    })
    .to_string()
}

#[tokio::test]
async fn a_lost_reply_or_request_ends_in_one_write() {
    for (strategy, action) in [("Always", "reboot"), ("Manual", "reboot"), ("Always", "migrate")] {
        for fault in [Fault::LostReply, Fault::LostRequest, Fault::status(503), Fault::status(504)] {
            let lab = Lab::with_vm(strategy).await;
            let struck = lab.controls.faults.add(Rule::new(fault.clone()).writes().times(1));
            lab.succeeds(json!({"action": action})).await;
            let expected: &[&str] = if action == "reboot" { &["stop", "start"] } else { &["migrate"] };
            assert_eq!(
                (struck.fired(), lab.happened()),
                (1, Vec::from_iter(expected.iter().map(|it| it.to_string())))
            );
            let requests = lab.controls.requests.all();
            assert!(
                requests.windows(2).all(|pair| !pair[0].write || !pair[1].write),
                "{fault:?}: resent with no probe"
            );
        }
    }
}

#[tokio::test]
async fn a_write_that_arrives_after_the_job_has_ended_does_nothing() {
    for job in [label(), json!({"action": "reboot"})] {
        let lab = Lab::with_vm("Always").await;
        let late = lab.controls.faults.add(Rule::new(Fault::late_until_released()).writes().times(1));
        lab.succeeds(job).await;
        lab.update(json!({"labels": {"a": "later"}})).await;
        lab.forget();
        late.release();
        late.wait_landed().await;
        assert_eq!((lab.happened(), &lab.state().await["labels"]["a"]), (vec![], &json!("later")));
    }
}

#[tokio::test]
async fn a_write_by_somebody_else_in_between_is_kept() {
    let lab = Lab::with_vm("Halted").await;
    let slow = lab.controls.faults.add(Rule::new(Fault::late_until_released()).writes().times(1));
    let meddle = async {
        slow.wait_fired().await;
        let mut networks = sample_vm(WEB, "Halted")["spec"]["template"].clone();
        networks["spec"]["domain"]["devices"]["interfaces"][0]["tag"] = "theirs".into();
        lab.patch(VM, WEB, json!({"spec": {"template": networks}})).await.unwrap();
        slow.release();
    };
    tokio::join!(lab.update(json!({"nics": {"default": {"model": "igb"}}})), meddle);
    let interface =
        &lab.get(VM, WEB).await.unwrap()["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][0];
    assert_eq!((&interface["tag"], &interface["model"]), (&json!("theirs"), &json!("igb")));
}

#[tokio::test]
async fn a_refused_connection_or_credential_takes_the_target_down() {
    let lab = Lab::with_vm("Always").await;
    let refused = lab.controls.faults.add(Rule::new(Fault::RefusedCredential));
    assert!(
        matches!(first_turn(&lab, label()).await, Next::TargetDown(why) if why.code == Code::Unauthorized)
    );
    assert!(matches!(lab.driver.check().await[..], [Finding::Problem(_)]));
    refused.remove();
    lab.server.stop().await;
    assert!(
        matches!(first_turn(&lab, label()).await, Next::TargetDown(why) if why.code == Code::Unreachable)
    );
    assert!(matches!(lab.driver.check().await[..], [Finding::Unreachable(_)]));
}

#[tokio::test]
async fn a_write_that_could_not_connect_is_known_not_to_have_arrived() {
    let lab = Lab::with_vm("Always").await;
    let (job, marker) = (lab.job(label()), uuid::Uuid::new_v4());
    let seen = lab.driver.read(&Locator { name: WEB, pin: None }, &Needs::default()).await.unwrap();
    let spec = job.spec_or_empty();
    let request = Request {
        op: Op::Configure(spec),
        vm: WEB,
        done: &[],
        stopped_for_now: false,
        reverting: false,
        wants_running: false,
        options: Default::default(),
        marker,
        started: Default::default(),
    };
    let plan = lab.driver.translate(&request, &seen).unwrap();
    lab.server.stop().await;
    let call = Call { vm: WEB, password: None, spec, marker, token: marker, elapsed: Duration::ZERO };
    let sent = driver("kubevirt", &lab.settings).unwrap().send(&plan.steps[0].step, &call).await;
    assert!(matches!(sent, Err(Verdict::Down(_))), "{sent:?}");
}

#[tokio::test]
async fn each_refusal_of_a_write_is_sorted_by_what_may_follow() {
    let webhook = "admission webhook \"v.kubevirt.io\" denied the request";
    for (fault, retried, code) in [
        (Fault::throttled(Duration::from_secs(7)), true, Code::RateLimited),
        (Fault::error(422, format!("{webhook}: VirtualMachineRestore \"a\" in progress")), true, Code::Busy),
        (Fault::error(500, "failed calling webhook \"v.kubevirt.io\": connection refused"), true, Code::Busy),
        (Fault::error(500, format!("{webhook}: no")), false, Code::PlatformError),
        (Fault::error(422, format!("{webhook}: no")), false, Code::InvalidSpec),
        (
            Fault::error(401, format!("{webhook}: may not read that credential")),
            false,
            Code::PermissionDenied,
        ),
        (Fault::error(403, "exceeded quota: vms"), false, Code::PlatformError),
    ] {
        let lab = Lab::with_vm("Always").await;
        lab.controls.faults.add(Rule::new(fault.clone()).writes());
        match first_turn(&lab, label()).await {
            Next::Retry { failure, throttle, .. } if retried => {
                assert_eq!(
                    (failure.code, throttle),
                    (code, (code == Code::RateLimited).then_some(Duration::from_secs(7)))
                );
            }
            Next::Finish { status: Status::Failed, outcome, .. } if !retried => {
                assert_eq!(outcome.error.unwrap().code, code)
            }
            other => panic!("{fault:?}: {other:?}"),
        }
        assert_eq!(lab.controls.requests.writes().len(), 1, "{fault:?}");
    }
}

#[tokio::test]
async fn a_refusal_for_the_sake_of_another_operation_uses_no_attempt() {
    for (status, message) in [
        (400, "in-flight migration detected"),
        (500, "unable to complete request: stop/start already underway"),
        (422, "Cannot update VM runStrategy until restore \"a\" completes"),
    ] {
        let lab = Lab::with_vm("Always").await;
        lab.controls.faults.add(Rule::new(Fault::error(status, message)).writes());
        let next = first_turn(&lab, label()).await;
        assert!(matches!(&next, Next::Wait { reason, .. } if reason == message), "{next:?}");
    }
}

#[tokio::test]
async fn a_subresource_answers_only_a_client_that_accepts_any_reply() {
    let lab = Lab::with_vm("Always").await;
    let path = "apis/subresources.kubevirt.io/v1/namespaces/lab/virtualmachineinstances/web/pause";
    vmjobs_plumbing::tls::install_crypto();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.put(format!("{}/{path}", lab.url())).bearer_auth(TOKEN);
    assert_eq!(request.header("accept", "application/json").send().await.unwrap().status(), 406);
    assert!(lab.succeeds(json!({"action": "pause"})).await.changed);
}

#[tokio::test]
async fn a_missing_api_is_not_taken_for_a_missing_vm() {
    let lab = Lab::rancher(None).await;
    let kubevirt = driver("kubevirt", &lab.settings).unwrap();
    let failure =
        apply(&*kubevirt, &super::lab::job_for("kubevirt", json!({"action": "delete"}))).await.failure();
    assert_eq!((failure.code, failure.message.contains("404 page not found")), (Code::Unsupported, true));
}

#[tokio::test]
async fn a_refusal_that_quotes_the_whole_vm_is_not_repeated() {
    let Some(real) = real_with_schemas() else { return };
    let lab = Lab::kubevirt(Some(real)).await;
    let mut vm = sample_vm(WEB, "Halted");
    let inline = json!({"name": "login", "cloudInitNoCloud": {"userData": "password: hunter2-hunter2"}});
    vm["spec"]["template"]["spec"]["volumes"].as_array_mut().unwrap().push(inline);
    lab.add_vm(vm).await;
    let path = format!("{}/{WEB}", VM.path(&lab.namespace));
    let quoted = real.call(Method::PATCH, &path, json!({"spec": {"template": {"spec": {"novel": 1}}}})).await;
    let message = quoted.body["message"].as_str().unwrap();
    assert!(message.contains("hunter2"), "{message}");

    lab.controls.faults.add(Rule::new(Fault::error(quoted.code, message)).writes());
    let failure = lab.fails(label(), Code::InvalidSpec, "unknown field \"spec.template.spec.novel\"").await;
    assert!(!failure.message.contains("hunter2") && failure.message.len() < 300, "{failure}");
}

#[tokio::test]
async fn no_way_of_quoting_an_object_reaches_a_result() {
    let lab = Lab::with_vm("Halted").await;
    for message in [
        r#"patch: Invalid value: "{\"userData\":\"hunter2\"}": strict decoding error: unknown field "x""#,
        r#"patch: Invalid value: "map[userData:hunter2]": strict decoding error: unknown field "x""#,
        r#"spec.volumes[1]: Duplicate value: map[string]interface {}{"userData":"hunter2"}"#,
        r#"Invalid value: {"a":{},"userData":"strict decoding error hunter2"}: cut sh"#,
    ] {
        let quoting = lab.controls.faults.add(Rule::new(Fault::error(422, message)).writes());
        assert!(
            !lab.fails(label(), Code::InvalidSpec, "(object left out)").await.message.contains("hunter2")
        );
        quoting.remove();
    }
}

#[tokio::test]
async fn a_real_api_server_is_reached_over_tls_by_token_or_kubeconfig() {
    let Some(real) = real() else { return };
    let lab = Lab::kubevirt(Some(real)).await;
    lab.add_vm(sample_vm(WEB, "Halted")).await;
    let (dir, token) = (tempfile::tempdir().unwrap(), lab.settings["token"].as_str().unwrap());
    // As kubectl takes it too: with no scheme, and with base64 in lines.
    let mut authority = BASE64_STANDARD.encode(std::fs::read(&real.ca_file).unwrap());
    authority.insert(64, '\n');
    let server = real.url.trim_start_matches("https://");
    let (file, cluster) =
        (dir.path().join("config"), json!({"server": server, "certificate-authority-data": authority}));
    std::fs::write(&file, kubeconfig(cluster, token, &lab.namespace)).unwrap();
    let by_token =
        json!({"url": real.url, "token": token, "ca_file": real.ca_file, "namespace": lab.namespace});
    for (settings, value) in [(by_token, "1"), (json!({"kubeconfig": file, "context": lab.namespace}), "2")] {
        let job = lab.job(json!({"action": "update", "spec": {"labels": {"a": value}}}));
        assert!(apply(&*driver("kubevirt", &settings).unwrap(), &job).await.success().changed);
    }

    let stranger = dir.path().join("other-ca.pem");
    std::fs::write(&stranger, rcgen::generate_simple_self_signed(["ca".into()]).unwrap().cert.pem()).unwrap();
    for (token, ca_file, code) in
        [("wrong", &real.ca_file, Code::Unauthorized), (token, &stranger, Code::Unreachable)]
    {
        let refused = driver("kubevirt", &json!({"url": real.url, "token": token, "ca_file": ca_file}))
            .unwrap()
            .ping()
            .await;
        assert!(matches!(&refused, Err(Verdict::Down(why)) if why.code == code), "{refused:?}");
    }
}

#[tokio::test]
async fn a_renewed_token_or_kubeconfig_is_picked_up() {
    let (lab, dir) = (Lab::kubevirt(None).await, tempfile::tempdir().unwrap());
    let file = dir.path().join("credential");
    let as_kubeconfig = |token: &str| kubeconfig(json!({"server": lab.url()}), token, "lab");
    let downstream = json!({"server": format!("{}/k8s/clusters/c-m-simulated", lab.url())});
    let through_rancher = |token: &str| kubeconfig(downstream.clone(), token, "lab");
    let names_file = dir.path().join("config");
    let config = kubeconfig(json!({"server": lab.url(), "proxy-url": ""}), "credential", "lab");
    std::fs::write(&names_file, config.replace("\"token\"", "\"tokenFile\"")).unwrap();
    for (settings, expired, renewed) in [
        (json!({"kubeconfig": file}), through_rancher("expired"), through_rancher(TOKEN)),
        (json!({"kubeconfig": names_file}), "expired\n".to_owned(), format!("{TOKEN}\n")),
        (json!({"url": lab.url(), "token_file": file}), "expired".to_owned(), format!("{TOKEN}\r\n")),
        (json!({"kubeconfig": file}), as_kubeconfig("expired"), as_kubeconfig(TOKEN)),
    ] {
        std::fs::write(&file, expired).unwrap();
        let driver = driver("kubevirt", &settings).unwrap();
        assert_eq!(driver.ping().await.unwrap_err().failure().code, Code::Unauthorized);
        std::fs::write(&file, renewed).unwrap();
        driver.ping().await.unwrap();
    }
    let gone = json!({"url": format!("{}/k8s/clusters/c-m-gone", lab.url()), "token": TOKEN});
    let refused = driver("kubevirt", &gone).unwrap().ping().await;
    assert!(
        matches!(&refused, Err(Verdict::Down(why)) if why.message == "No cluster available"),
        "{refused:?}"
    );
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_cause() {
    let (dir, url) = (tempfile::tempdir().unwrap(), "https://k8s.invalid");
    let file = |name: &str, content: String| {
        std::fs::write(dir.path().join(name), content).unwrap();
        dir.path().join(name)
    };
    let insecure =
        file("insecure", kubeconfig(json!({"server": url, "insecure-skip-tls-verify": true}), "t", "a"));
    let proxied = file("proxied", kubeconfig(json!({"server": url, "proxy-url": url}), "t", "a"));
    let foreign = file("foreign", kubeconfig(json!({"server": "ftp://k8s.invalid"}), "t", "a"));
    let broken = file("broken", "users:\n- user: {token: hunter2\n".into());
    for (settings, words) in [
        (json!({"url": url}), "url: needs `token`"),
        (json!({"url": url, "token": "t", "kubeconfig": broken}), "not both"),
        (json!({"url": "https://a:hunter2@k8s.invalid", "token": "t"}), "url: expected"),
        (json!({"url": url, "token": "t", "ca_file": broken}), "no PEM certificate"),
        (json!({"url": url, "token": "t", "namespace": "a/b"}), "namespace: must be"),
        (json!({"url": url, "token": "t", "namespce": "a"}), "did you mean `namespace`"),
        (json!({"kubeconfig": broken}), "is not a kubeconfig"),
        (json!({"kubeconfig": insecure}), "insecure-skip-tls-verify"),
        (json!({"kubeconfig": foreign}), "`server` is not an address"),
        (json!({"kubeconfig": proxied}), "`proxy-url` is refused"),
        (json!({"kubeconfig": insecure, "context": "nope"}), "nope"),
    ] {
        let problem = driver("kubevirt", &settings).err().unwrap().to_string();
        assert!(problem.contains(words) && !problem.contains("hunter2"), "{problem}");
    }
}

#[tokio::test]
async fn the_table_that_a_simulator_prints_leads_to_it() {
    for (lab, subjects) in [(Lab::with_vm("Always").await, 1), (Lab::rancher(None).await, 2)] {
        let mut table: Value = toml::from_str(&lab.target_table("lab")).unwrap();
        let settings = &mut table["targets"]["lab"];
        let name = settings.as_object_mut().unwrap().remove("driver").unwrap();
        assert_eq!(driver(name.as_str().unwrap(), settings).unwrap().list().await.unwrap().len(), subjects);
    }
}
