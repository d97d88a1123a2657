//! A proxy answers in the platform's place, to every driver that speaks HTTP.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use vmjobs_drivers::{CallMetrics, DriverName};
use vmjobs_engine::{MemoryJournal, Next, Platform, Policy};
use vmjobs_schemas::{Code, Job, Status};
use vmjobs_sim::{Controls, Fault, Rule, dynamix, gce, kubevirt, proxmox, rancher};
use vmjobs_tests::{conformance::job, wait::within};

/// Any attempt that is used fails the job.
const POLICY: Policy =
    Policy { settle: Duration::from_millis(50), max_attempts: 1, task_timeout: Duration::from_secs(60) };
const STATUSES: [u16; 10] = [200, 302, 401, 403, 404, 407, 413, 500, 502, 503];

/// A simulator with one VM or pool, and a driver for it.
struct Stage {
    platform: Arc<dyn Platform>,
    controls: Controls,
    /// The fields of a job that name the VM or pool.
    subject: Value,
    _simulator: Box<dyn std::any::Any>,
}

impl Stage {
    async fn new(driver: DriverName) -> Self {
        let vm = |name| json!({"vm": name});
        let (settings, controls, subject, simulator): (_, _, _, Box<dyn std::any::Any>) = match driver {
            DriverName::Proxmox => {
                let sim = proxmox::start(Default::default()).await.unwrap();
                (
                    json!({"url": sim.url(), "token": proxmox::TOKEN}),
                    sim.controls.clone(),
                    vm("web-1"),
                    Box::new(sim),
                )
            }
            DriverName::Kubevirt => {
                let sim = kubevirt::start(Default::default()).await.unwrap();
                sim.create(kubevirt::VM, kubevirt::sample_vm("mine", "Always")).await.unwrap();
                let settings =
                    json!({"url": sim.url(), "token": vmjobs_sim::kube::TOKEN, "namespace": sim.namespace});
                (settings, sim.controls.clone(), vm("mine"), Box::new(sim))
            }
            DriverName::Rancher => {
                let sim = rancher::start(Default::default()).await.unwrap();
                let settings =
                    json!({"url": sim.url(), "token": vmjobs_sim::kube::TOKEN, "namespace": sim.namespace});
                (settings, sim.controls.clone(), json!({"pool": "prod/workers"}), Box::new(sim))
            }
            DriverName::Dynamix => {
                let sim = dynamix::start(Default::default()).await.unwrap();
                sim.add_compute("mine", true).unwrap();
                let url = sim.server.url();
                let settings = json!({
                    "url": url, "sso_url": url, "app_id": dynamix::APP_ID, "app_secret": dynamix::APP_SECRET,
                    "rg_id": 10, "call_limit": "0s",
                });
                (settings, sim.controls.clone(), vm("mine"), Box::new(sim))
            }
            DriverName::Gce => {
                let sim = gce::start(Default::default()).await.unwrap();
                sim.add_instance("mine", json!({})).unwrap();
                let settings = json!({"url": sim.server.url(), "project": gce::PROJECT, "zone": gce::ZONE, "key": sim.key()});
                (settings, sim.controls.clone(), vm("mine"), Box::new(sim))
            }
            DriverName::Libvirt => unreachable!("it speaks no HTTP"),
        };
        let platform = driver.open("lab", &settings, &CallMetrics::default()).unwrap();
        Self { platform, controls, subject, _simulator: simulator }
    }

    fn job(&self, action: &str, spec: Option<Value>) -> Job {
        let mut fields = self.subject.clone();
        fields["action"] = action.into();
        spec.into_iter().for_each(|spec| fields["spec"] = spec);
        job(fields)
    }

    /// A job that makes one write, whatever came before it.
    fn change(&self, number: usize) -> Job {
        self.job("update", Some(json!({"labels": {format!("n{number}"): "yes"}})))
    }

    async fn turn(&self, job: &Job, journal: &MemoryJournal) -> Next {
        within("a turn", vmjobs_engine::run(&*self.platform, job, journal.record(), journal, POLICY)).await
    }

    /// Runs the job to its end, and gives how many effects it had.
    async fn succeeds(&self, job: &Job, journal: &MemoryJournal, case: &str) -> usize {
        let before = self.controls.effects.all().len();
        for _ in 0..10 {
            if let Next::Finish { status, outcome, attempts, .. } = self.turn(job, journal).await {
                assert_eq!(
                    (status, attempts, outcome.changed),
                    (Status::Succeeded, 1, true),
                    "{case}: {outcome:?}"
                );
                return self.controls.effects.all().len() - before;
            }
        }
        panic!("{case}: the job does not end");
    }
}

/// Each status in the words of nginx, of Traefik and of two gateways.
fn pages(passed_on: bool) -> Vec<Fault> {
    let in_each_form = |status: u16| {
        let name = reqwest::StatusCode::from_u16(status).unwrap().canonical_reason().unwrap();
        let bodies = [
            format!("<html><head><title>{status} {name}</title></head></html>"),
            if status == 404 { "404 page not found".into() } else { name.into() },
            json!({"message": name}).to_string(),
            json!({"error": {"code": status, "message": name}}).to_string(),
        ];
        bodies.map(|body| Fault::Page { status, body, passed_on })
    };
    STATUSES.into_iter().flat_map(in_each_form).collect()
}

async fn for_each_driver(test: impl AsyncFn(DriverName)) {
    join_all(
        DriverName::ALL.iter().filter(|driver| **driver != DriverName::Libvirt).map(|driver| test(*driver)),
    )
    .await;
}

#[tokio::test]
async fn a_page_on_every_path_takes_the_target_out_and_no_vm_for_gone() {
    for_each_driver(async |driver| {
        let stage = Stage::new(driver).await;
        let wordy = [
            (404, "no route matched with those values"),
            (403, r#"{"code":403,"data":null,"message":"denied by policy"}"#),
            (200, r#"{"code":0,"data":[],"kind":"ok"}"#),
            (200, ""),
        ];
        let wordy = wordy.map(|(status, body)| Fault::Page { status, body: body.into(), passed_on: false });
        let (change, journal) = (stage.change(0), MemoryJournal::default());
        for page in wordy.into_iter().chain(pages(false)) {
            // With a login at hand, so that the page meets the job's own calls.
            stage.platform.ping().await.unwrap();
            let proxy = stage.controls.faults.add(Rule::new(page.clone()));
            for next in [stage.turn(&change, &journal).await, stage.turn(&stage.job("delete", None), &MemoryJournal::default()).await] {
                let is_out = matches!(&next, Next::TargetDown(why) if matches!(why.code, Code::Intercepted | Code::Unauthorized));
                assert!(is_out, "{driver:?}, {page:?}: {next:?}");
            }
            proxy.remove();
        }
        stage.succeeds(&change, &journal, "afterwards").await;
    })
    .await;
}

#[tokio::test]
async fn a_page_for_any_one_request_costs_no_attempt_and_repeats_no_write() {
    for_each_driver(async |driver| {
        let stage = Stage::new(driver).await;
        stage.succeeds(&stage.change(0), &MemoryJournal::default(), "to log in").await;
        let before = stage.controls.requests.all().len();
        let effects = stage.succeeds(&stage.change(1), &MemoryJournal::default(), "undisturbed").await;
        let requests = stage.controls.requests.all().len() - before;

        // The pages take turns, and 7 shares no factor with their number.
        let mut pages = pages(false).into_iter().cycle().step_by(7);
        for number in 0..2 * requests {
            let page = pages.next().unwrap();
            let case = format!("{driver:?}, request {}, {page:?}", number % requests);
            let proxy = stage.controls.faults.add(Rule::new(page).skip((number % requests) as u64).times(1));
            let had = stage.succeeds(&stage.change(2 + number), &MemoryJournal::default(), &case).await;
            assert_eq!(had, effects, "{case}");
            assert!(proxy.fired() == 1 || number % requests > 2, "{case}: it never came");
            proxy.remove();
        }
    })
    .await;
}

#[tokio::test]
async fn a_write_that_got_a_page_is_looked_for_and_not_taken_for_refused() {
    for_each_driver(async |driver| {
        let stage = Stage::new(driver).await;
        // Dynamix's own 401 has no form. Nothing that passes a call on says that of it.
        let is_like_its_own = |page: &Fault| {
            driver == DriverName::Dynamix
                && matches!(page, Fault::Page { status: 401, body, .. } if !body.starts_with('<'))
        };
        for (number, page) in
            pages(true).into_iter().filter(|page| !is_like_its_own(page)).step_by(3).enumerate()
        {
            let (case, before) = (format!("{driver:?}, {page:?}"), stage.controls.requests.writes().len());
            let proxy = stage.controls.faults.add(Rule::new(page).writes());
            stage.succeeds(&stage.change(number), &MemoryJournal::default(), &case).await;
            assert_eq!((proxy.fired(), stage.controls.requests.writes().len() - before), (1, 1), "{case}");
            proxy.remove();
        }
    })
    .await;
}

#[tokio::test]
async fn a_job_whose_write_a_proxy_keeps_back_waits_until_it_gets_through() {
    for_each_driver(async |driver| {
        let stage = Stage::new(driver).await;
        let (change, journal) = (stage.change(0), MemoryJournal::default());
        for status in [413, 200] {
            let proxy = stage.controls.faults.add(Rule::new(Fault::page(status)).writes());
            let next = stage.turn(&change, &journal).await;
            assert!(
                matches!(&next, Next::Wait { reason, .. } if reason.contains("proxy")),
                "{driver:?}: {next:?}"
            );
            proxy.remove();
        }
        stage.succeeds(&change, &journal, "afterwards").await;
    })
    .await;
}

#[tokio::test]
async fn a_proxys_rate_limit_is_kept_to_and_fails_no_job() {
    let stage = Stage::new(DriverName::Proxmox).await;
    let (change, journal) = (stage.change(0), MemoryJournal::default());
    let proxy = stage.controls.faults.add(Rule::new(Fault::page(429)));
    for _ in 0..3 {
        assert!(matches!(stage.turn(&change, &journal).await, Next::Retry { throttle: Some(_), .. }));
    }
    proxy.remove();
    assert!(matches!(stage.turn(&change, &journal).await, Next::Finish { status: Status::Succeeded, .. }));
}

#[tokio::test]
async fn each_platform_names_itself_and_a_page_names_none() {
    for_each_driver(async |driver| {
        let stage = Stage::new(driver).await;
        let found = stage.platform.installation().await.unwrap();
        assert_eq!((found.ids.len(), found.addresses.len()), (1, 1), "{driver:?}: {found:?}");
        stage.controls.faults.add(Rule::new(Fault::page(404)));
        // GCE's is its project and zone, and takes no call.
        assert_eq!(stage.platform.installation().await.is_ok(), driver == DriverName::Gce, "{driver:?}");
    })
    .await;
}

#[tokio::test]
async fn a_list_of_addresses_passes_over_a_proxy_and_may_not_span_two_clusters() {
    let (ours, other) = tokio::join!(proxmox::start(Default::default()), proxmox::start(Default::default()));
    let (ours, other) = (ours.unwrap(), other.unwrap());
    let settings = json!({"url": [other.url(), ours.url()], "token": proxmox::TOKEN});
    let platform = DriverName::Proxmox.open("lab", &settings, &CallMetrics::default()).unwrap();
    assert!(platform.installation().await.unwrap_err().to_string().contains("different clusters"));

    other.controls.faults.add(Rule::new(Fault::page(404)));
    platform.ping().await.unwrap();
    assert_eq!(platform.installation().await.unwrap().ids.len(), 1);
}
