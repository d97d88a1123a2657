//! The dashboard, in a real browser. Each test sets a scene, and a script of `browser/` does the clicking.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use vmjobs_sim::proxmox::{self, KILLED};
use vmjobs_tests::{
    conformance::jobs_in,
    needs::repository,
    servers::{Broker, Redis},
    site::{Site, program},
    wait::within,
};

use super::{
    browser::{Browser, MARKUP},
    desk::{Desk, OPERATOR_TOKEN, act, with},
};

#[tokio::test]
async fn whoever_is_on_call_finds_jobs_and_acts_on_them() {
    let Some(browser) = Browser::find() else { return };
    let desk = Desk::new(5).await;
    desk.spoil(101);
    let resize = json!({"spec": {"cpu": {"cores": 4}, "description": MARKUP}});
    desk.feed("submit - --wait", with(act(MARKUP, "web-1", "update"), resize)).await.exits(1);
    let rollout = json!({"action": "reset", "batch": {"id": "resets", "canary": 1}});
    desk.feed("submit --each lab,node=pve1 - --wait", rollout).await.exits(1).notes("is paused");
    desk.fix();
    desk.leave_in_doubt("doubtful", "web-2").await;
    let dependant = with(act("dependant", "web-5", "stop"), json!({"after": ["behind"]}));
    for job in [act("behind", "web-2", "stop"), dependant, act("last", "web-2", "start")] {
        desk.feed("submit -", job).await.exits(0);
    }
    let plain = desk.site.plain().await;

    let mut walk = browser.start("walk.js", &desk.worker.url);
    walk.on("submit a bad job over AMQP", plain.run(act("bad", "web-1", "explode"))).await;
    walk.passes().await;

    assert_eq!(desk.sim.vm(101).unwrap().get("description").map(str::trim), Some(MARKUP));
    assert_eq!(desk.job("doubtful").await["resolved_by"], "oncall");
    assert_eq!([desk.effects("web-2"), desk.effects("web-4")], [vec![], vec!["reset"]]);
}

#[tokio::test]
async fn rollouts_vms_nodes_and_schedules_are_shown_and_a_phone_or_a_keyboard_will_do() {
    let Some(browser) = Browser::find() else { return };
    let mut desk = Desk::new(2).await;
    let job_file = desk.site.file("job.yaml", "action: reset").display().to_string();
    for (setting, value) in
        [("cron", "0 2 29 2 *"), ("time_zone", "Europe/Berlin"), ("each", "lab"), ("job_file", &job_file)]
    {
        desk.site.set(&format!("schedules.yearly.{setting}"), value);
    }
    let desk = desk.replace_worker().await;
    let task = desk.sim.controls.tasks.hold_next();
    let doubtful = with(act("doubtful", "web-2", "reset"), json!({"batch": {"id": "resets"}}));
    desk.feed("submit -", doubtful).await.exits(0);
    within("the task to start", task.started()).await;
    task.fail(KILLED);
    desk.run("show doubtful --wait").await.exits(1).says("in_doubt");
    desk.feed("submit -", with(act("behind", "web-2", "stop"), json!({"after": ["doubtful"]})))
        .await
        .exits(0);

    browser.start("fleet.js", &desk.worker.url).passes().await;
}

fn signal(name: &str, pid: u32) {
    assert!(std::process::Command::new("kill").args([name, &pid.to_string()]).status().unwrap().success());
}

#[tokio::test]
async fn nothing_old_passes_for_current_while_redis_or_the_worker_is_away() {
    let Some(browser) = Browser::find() else { return };
    let redis = Redis::start().await;
    let mut desk = Desk::with(1, &format!("redis_url = '{}'", redis.url())).await;
    desk.site.set("lease", "3s");
    let Desk { worker, sim, mut site, .. } = desk.replace_worker().await;

    let mut walk = browser.start("outages.js", &worker.url);
    walk.on("freeze Redis", async { signal("-STOP", redis.pid()) }).await;
    walk.on("thaw Redis", async { signal("-CONT", redis.pid()) }).await;
    walk.on("kill Redis", redis.kill()).await;
    walk.on("start Redis", redis.restart()).await;

    walk.on("freeze the worker, and have another run a job", async {
        let mut other = Site::new(&std::fs::read_to_string(site.config_file()).unwrap());
        for (setting, value) in [("driver", "proxmox"), ("url", &sim.url()), ("token", proxmox::TOKEN)] {
            other.set(&format!("targets.spare.{setting}"), value);
        }
        let other = other.worker().await;
        worker.freeze();
        let job = json!({"key": "meanwhile", "target": "spare", "vm": "web-1", "action": "reset"});
        let mut submit = program("vmjobs");
        submit.args(["submit", "--wait", "--url", &other.url]).arg(site.file("job.json", job.to_string()));
        let submitted = submit.env("VMJOBS_TOKEN", OPERATOR_TOKEN).output().await.unwrap();
        assert!(submitted.status.success(), "{submitted:?}");
        other.terminate().await;
    })
    .await;
    walk.on("thaw the worker", async { worker.thaw() }).await;

    site.set("listen", worker.url.trim_start_matches("http://"));
    walk.on("kill the worker", worker.kill()).await;
    let worker = walk.on("start the worker", site.worker()).await;
    walk.on("empty Redis", redis.flush()).await;
    site.set("clients.oncall.token", "a-new-token-for-the-operator");
    let replace = async {
        worker.kill().await;
        site.launch().await
    };
    let _worker = walk.on("start a worker that has another token", replace).await;
    walk.passes().await;
}

#[tokio::test]
async fn a_broker_that_is_killed_is_named() {
    let Some(browser) = Browser::find() else { return };
    let broker = Broker::start().await;
    let desk = Desk::with(1, &format!("amqp_url = '{}'", broker.url())).await;
    let mut walk = browser.start("broker.js", &desk.worker.url);
    walk.on("kill RabbitMQ", broker.kill_at_once()).await;
    walk.passes().await;
}

#[tokio::test]
async fn it_works_behind_a_tls_proxy_that_loses_replies_and_in_ten_tabs() {
    let Some(browser) = Browser::find() else { return };
    let desk = Desk::new(1).await;
    browser.start("proxy.js", &desk.worker.url).passes().await;
}

#[tokio::test]
async fn a_vm_on_kubevirt_shows_what_that_platform_has() {
    let Some(browser) = Browser::find() else { return };
    let mut simulator = program("vmjobs-sim").arg("kubevirt").stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(simulator.stdout.take().unwrap());
    // The target's table is written in one piece.
    let site = Site::new(str::from_utf8(printed.fill_buf().await.unwrap()).unwrap());
    let (worker, plain) = tokio::join!(site.worker(), site.plain());
    for job in &jobs_in(&std::fs::read(repository().join("docs/examples/kubevirt.yaml")).unwrap())[..2] {
        assert_eq!(plain.run(serde_json::to_value(job).unwrap()).await["status"], "succeeded");
    }
    browser.start("kubevirt.js", &worker.url).passes().await;
}

#[tokio::test]
async fn every_file_is_served_without_a_token_under_a_strict_policy() {
    let desk = Desk::new(0).await;
    vmjobs_plumbing::tls::install_crypto();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for entry in repository().join("worker/src/http/dashboard/assets").read_dir().unwrap() {
        let file = entry.unwrap().path();
        let path = match file.file_name().unwrap().to_str().unwrap() {
            "types.js" => continue,
            "index.html" => "/".into(),
            name => format!("/dashboard/{name}"),
        };
        let response = client.get(format!("{}{path}", desk.worker.url)).send().await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(response.text().await.unwrap(), std::fs::read_to_string(file).unwrap());
    }
}
