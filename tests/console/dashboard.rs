//! The dashboard, in a real browser. `walk.js` does the clicking.

use std::path::PathBuf;

use serde_json::json;
use tokio::process::Command;
use vmjobs_tests::{
    needs::{self, repository},
    wait::PATIENCE,
};

use super::desk::{Desk, OPERATOR_TOKEN, PORTAL_TOKEN, act, with};

const MARKUP: &str = "<img src=x onerror=alert(1)>/?#&";

/// Chromium, and the folder of Node packages that `tests/console/install` fills.
fn browser() -> Option<(PathBuf, PathBuf)> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let packages =
        Some(cache?.join("vmjobs/console/node_modules")).filter(|path| path.join("playwright-core").exists());
    needs::program("node").and(needs::program("chromium")).zip(packages)
}

#[tokio::test]
async fn a_browser_walks_from_a_failed_job_to_its_retry_and_success() {
    let Some((chromium, packages)) = needs::optional("browser", browser()) else { return };
    let desk = Desk::new(5).await;
    desk.spoil(101);
    let resize = json!({"spec": {"cpu": {"cores": 4}, "description": MARKUP}});
    desk.feed("submit - --wait", with(act(MARKUP, "web-1", "update"), resize)).await.exits(1);
    let rollout = json!({"action": "reset", "batch": {"id": "resets", "canary": 1}});
    desk.feed("submit --each lab,node=pve1 - --wait", rollout).await.exits(1).notes("is paused");
    desk.fix();
    desk.leave_in_doubt("doubtful", "web-2").await;
    desk.feed("submit -", act("behind", "web-2", "stop")).await.exits(0);

    let walk = Command::new("node")
        .arg(repository().join("tests/console/walk.js"))
        .env("NODE_PATH", packages)
        .env("CHROMIUM", chromium)
        .envs([("DASHBOARD", &*desk.worker.url), ("MARKUP", MARKUP)])
        .envs([("OPERATOR_TOKEN", OPERATOR_TOKEN), ("PORTAL_TOKEN", PORTAL_TOKEN)])
        .kill_on_drop(true)
        .output();
    let walk = tokio::time::timeout(PATIENCE * 4, walk).await.expect("the walk ends").unwrap();
    assert!(walk.status.success(), "{}", String::from_utf8_lossy(&walk.stderr));

    assert_eq!(desk.sim.vm(101).unwrap().get("description").map(str::trim), Some(MARKUP));
    assert_eq!(desk.job("doubtful").await["resolved_by"], "oncall");
    assert_eq!([desk.effects("web-2"), desk.effects("web-4")], [vec![], vec!["reset"]]);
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
