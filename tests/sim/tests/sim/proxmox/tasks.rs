//! Finding and following tasks.

use serde_json::json;
use vmjobs_sim::proxmox::Options;

use super::{Lab, WEB_1, task_path};

#[tokio::test]
async fn running_tasks_are_listed_only_on_request_and_under_the_whole_token_id() {
    let lab = Lab::new().await;
    let count = async |query: &str| {
        lab.get(&format!("/nodes/pve1/tasks?vmid=101&{query}")).await.as_array().unwrap().len()
    };
    let held = lab.controls.tasks.hold_next();
    let upid = lab.post(WEB_1, "status/reset", json!({})).await.data();
    assert_eq!((count("").await, count("source=all&userfilter=jobs@pve!worker").await), (0, 1));
    assert_eq!(lab.get(&task_path(&upid, "/status")).await.get("exitstatus"), None);

    held.finish();
    lab.exit_status(&upid).await;
    assert_eq!((count("").await, count("source=all&userfilter=jobs@pve!worker").await), (1, 0));
    assert_eq!(count("typefilter=qmstart").await, 0);
}

#[tokio::test]
async fn warnings_and_aborts_show_in_the_exit_status() {
    let lab = Lab::new().await;
    lab.warn_in_next_task("no efidisk configured");
    assert_eq!(lab.run(WEB_1, "status/reset", json!({})).await, "WARNINGS: 1");
    let _held = lab.controls.tasks.hold_next();
    let upid = lab.post(WEB_1, "status/stop", json!({})).await.data();
    lab.call("DELETE", &task_path(&upid, ""), json!({})).await.data();
    assert_eq!(lab.exit_status(&upid).await, "received interrupt");
    assert_eq!(lab.controls.effects.kinds("101"), ["reset"]);
}

#[tokio::test]
async fn old_tasks_leave_the_list_but_can_still_be_asked_for_by_upid() {
    let lab = Lab::with(Options { task_history: 2, ..Options::default() }).await;
    let first = lab.post(WEB_1, "status/reset", json!({})).await.data();
    for _ in 0..3 {
        lab.run(WEB_1, "status/reset", json!({})).await;
    }
    assert_eq!(lab.call("GET", "/nodes/pve1/tasks", json!({"vmid": 101})).await.body["total"], 2);
    assert_eq!(lab.exit_status(&first).await, "OK");
    let unknown = json!(first.as_str().unwrap().replace("qmreset", "qmstart"));
    assert_eq!(
        lab.call("GET", &task_path(&unknown, "/status"), json!({})).await.body["errors"]["upid"],
        "no such task"
    );
}

#[tokio::test]
async fn tasks_and_the_date_header_follow_the_nodes_clock() {
    let lab = Lab::new().await;
    lab.set_clock_offset(-86_400);
    let response = lab.request("GET", "/version").send().await.unwrap();
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(&response.headers()["date"])
        .unwrap()
        .as_second();
    lab.run(WEB_1, "status/reset", json!({})).await;
    let since = async |time: i64| {
        lab.call("GET", "/nodes/pve1/tasks", json!({"since": time})).await.body["total"].clone()
    };
    assert_eq!((since(date).await, since(date + 3600).await), (json!(1), json!(null)));
}
