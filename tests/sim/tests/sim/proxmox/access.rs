//! Credentials, privileges and the wire.

use serde_json::json;
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{Options, PASSWORD, Release},
};

use super::{Lab, Reply, WEB_1, row};

const WORKER: &str = "jobs@pve!worker";

#[tokio::test]
async fn a_ticket_needs_its_csrf_token_to_write_and_only_roots_ticket_is_root() {
    let lab = Lab::new().await;
    let log_in = |password| {
        Reply::to(
            lab.anonymous("POST", "/access/ticket").form(&[("username", "root@pam"), ("password", password)]),
        )
    };
    assert_eq!(log_in("wrong").await.refusal(), "401 authentication failure");
    let login = log_in(PASSWORD).await.data();
    let pin = || {
        let cookie = format!("PVEAuthCookie={}", login["ticket"].as_str().unwrap());
        lab.request("PUT", &format!("{WEB_1}/config")).header("cookie", cookie).form(&[("affinity", "0-3")])
    };
    let signed = || pin().header("CSRFPreventionToken", login["CSRFPreventionToken"].as_str().unwrap());

    assert_eq!(Reply::to(pin()).await.refusal(), "401 Permission denied - invalid csrf token");
    assert_eq!(Reply::to(signed()).await.status, 200);
    assert_eq!(
        lab.configure(WEB_1, json!({"affinity": "0-3"})).await.refusal(),
        "500 only root can set 'affinity' config"
    );
    lab.expire_tickets();
    assert_eq!(Reply::to(signed()).await.status, 401);
}

#[tokio::test]
async fn a_missing_or_outdated_token_is_refused() {
    let lab = Lab::new().await;
    assert_eq!(Reply::to(lab.anonymous("GET", "/version")).await.refusal(), "401 No ticket");
    lab.add_account(WORKER, "rotated");
    assert_eq!(lab.call("GET", "/version", json!({})).await.refusal(), "401 Authentication failed!");
}

#[tokio::test]
async fn privileges_are_checked_before_existence_and_hide_vms_from_listings() {
    let lab = Lab::new().await;
    lab.revoke(WORKER, "VM.PowerMgmt");
    lab.set_privileges(WORKER, "/vms/102", &[]);
    let refused = lab.post("/nodes/pve1/qemu/777", "status/start", json!({})).await;
    assert_eq!(refused.refusal(), "403 Permission check failed (/vms/777, VM.PowerMgmt)");
    let held = lab.get("/access/permissions?path=/vms").await;
    assert_eq!((&held["/vms"]["VM.Audit"], &held["/vms"]["VM.PowerMgmt"]), (&json!(1), &json!(null)));
    let listing = lab.get("/cluster/resources?type=vm").await;
    assert!(row(&listing, "vmid", 101).is_object() && row(&listing, "vmid", 102).is_null());
}

#[tokio::test]
async fn a_form_is_split_at_semicolons_and_cut_at_a_second_equals_sign() {
    let lab = Lab::new().await;
    let put = |form: &'static str| Reply::to(lab.request("PUT", &format!("{WEB_1}/config")).body(form));
    assert!(put("tags=a;b").await.body["errors"]["b"].is_string());
    put("description=a=b&tags=a%3Bb").await.data();
    assert_eq!(
        (lab.value(101, "description").unwrap(), lab.value(101, "tags").unwrap()),
        ("a".into(), "a;b".into())
    );
    assert_eq!(Reply::to(lab.request("DELETE", WEB_1).body("purge=1")).await.status, 501);
}

#[tokio::test]
async fn an_old_server_says_what_went_wrong_in_the_status_line_alone() {
    let lab = Lab::with(Options { release: Release::V7, ..Options::default() }).await;
    let shrink = lab.call("PUT", &format!("{WEB_1}/resize"), json!({"disk": "scsi0", "size": "1G"})).await;
    assert_eq!(
        (shrink.refusal().as_str(), &shrink.body),
        ("500 shrinking disks is not supported", &json!({"data": null}))
    );
    assert_eq!(lab.get(&format!("{WEB_1}/config")).await["memory"], 2048);
    lab.controls.faults.add(Rule::new(Fault::error(596, "Connection timed out")));
    assert_eq!(lab.call("GET", "/version", json!({})).await.refusal(), "596 Connection timed out");
}

#[tokio::test]
async fn a_node_that_is_down_or_without_quorum_refuses() {
    let lab = Lab::new().await;
    lab.set_node_online("pve2", false);
    lab.set_quorum(false);
    assert_eq!(lab.call("GET", "/nodes/pve2/qemu/102/config", json!({})).await.status, 595);
    assert_eq!(row(&lab.get("/nodes").await, "node", "pve2")["status"], "offline");
    assert_eq!(
        lab.post(WEB_1, "status/start", json!({})).await.refusal(),
        "500 cluster not ready - no quorum?"
    );
    assert!(lab.configure(WEB_1, json!({"onboot": 1})).await.reason.ends_with("Permission denied"));
}
