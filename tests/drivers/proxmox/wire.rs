//! Settings, credentials, certificates, failover, and what each error leads to.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{Fault as Verdict, Finding};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{PASSWORD, Release, TOKEN, USER},
};

use super::lab::{Lab, driver, on_web, update};

fn describe(text: &str) -> Value {
    update(json!({"description": text}))
}

#[test]
fn a_bad_setting_is_named_and_no_secret_is_quoted() {
    for (mut settings, words) in [
        (json!({}), "token: give this"),
        (json!({"token": "s3cret"}), "token: expected a token of the form"),
        (json!({"token": TOKEN, "username": USER}), "not both"),
        (json!({"username": "root", "password": "s3cret"}), "username: expected user@realm"),
        (json!({"username": USER}), "password: "),
        (json!({"token": TOKEN, "fingerprint": "ab:cd"}), "fingerprint: "),
        (json!({"tokn": "s3cret"}), "did you mean `token`"),
    ] {
        settings["url"] = "https://127.0.0.1:8006".into();
        let problem = driver(&settings).err().expect("it is refused").to_string();
        assert!(problem.contains(words) && !problem.contains("s3cret"), "{problem}");
    }
}

#[tokio::test]
async fn an_address_works_as_people_paste_it() {
    let lab = Lab::new().await;
    for tail in ["", "/", "/api2/json", "/api2/json/", "/#v1:0:18"] {
        let settings = json!({"url": lab.sim.url() + tail, "token": format!("PVEAPIToken={TOKEN}")});
        assert_eq!(driver(&settings).unwrap().ping().await, Ok(()), "{tail}");
    }
}

#[tokio::test]
async fn https_is_trusted_by_authority_or_by_fingerprint_and_not_otherwise() {
    let lab = Lab::with(|options| options.common.tls = true).await;
    let (tls, ca_file) = (lab.sim.server.tls().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&ca_file, tls.ca_pem()).unwrap();
    let other = "00".repeat(32);
    for (name, value, is_trusted) in [
        ("ca_file", json!(ca_file.path()), true),
        ("fingerprint", json!([other, tls.fingerprint()]), true),
        ("fingerprint", json!(other), false),
    ] {
        let driver = driver(&json!({"url": lab.sim.url(), "token": TOKEN, name: value})).unwrap();
        assert_eq!(driver.ping().await.is_ok(), is_trusted, "{name}");
    }
}

#[tokio::test]
async fn one_login_serves_many_jobs_and_an_expired_ticket_costs_no_attempt() {
    let mut lab = Lab::new().await;
    lab.log_in_as(USER);
    let logins =
        || lab.sim.controls.requests.all().iter().filter(|call| call.path.ends_with("/ticket")).count();
    lab.ok(describe("a")).await;
    lab.ok(on_web("reboot", json!({}))).await;
    assert_eq!(logins(), 1);
    lab.sim.expire_tickets();
    let finished = lab.run(describe("b")).await;
    assert_eq!((finished.status, finished.attempts, logins()), (Status::Succeeded, 1, 2));
}

#[tokio::test]
async fn a_refused_secret_marks_the_target_down_until_its_file_is_replaced() {
    let lab = Lab::new().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    for (mut settings, wrong, right) in [
        (json!({"token_file": file.path()}), "jobs@pve!worker=old", TOKEN),
        (json!({"username": USER, "password_file": file.path()}), "old", PASSWORD),
    ] {
        std::fs::write(&file, wrong).unwrap();
        settings["url"] = lab.sim.url().into();
        let driver = driver(&settings).unwrap();
        assert!(
            matches!(driver.ping().await, Err(Verdict::Down(failure)) if failure.code == Code::Unauthorized)
        );
        assert!(matches!(driver.check().await[..], [Finding::Problem(_)]));
        std::fs::write(&file, format!("{right}\r\n")).unwrap();
        assert_eq!(driver.ping().await, Ok(()));
    }
}

#[tokio::test]
async fn a_list_of_addresses_fails_over_and_check_names_the_dead_one() {
    let mut lab = Lab::new().await;
    let second = lab.sim.server.another().await.unwrap();
    lab.driver = driver(&json!({"url": [lab.sim.url(), second.url()], "token": TOKEN})).unwrap();
    lab.ok(describe("a")).await;
    lab.sim.server.stop().await;
    lab.ok(describe("b")).await;
    assert_eq!(lab.kinds(), ["config", "config"]);
    assert!(matches!(&lab.driver.check().await[..], [Finding::Warning(_), Finding::Good(_), ..]));

    second.stop().await;
    assert!(matches!(lab.driver.check().await.last(), Some(Finding::Unreachable(_))));
}

#[tokio::test]
async fn check_names_each_missing_privilege() {
    let lab = Lab::new().await;
    lab.sim.revoke("jobs@pve!worker", "VM.Migrate");
    lab.sim.revoke("jobs@pve!worker", "SDN.Use");
    let mut findings = lab.driver.check().await;
    findings.retain(|finding| !matches!(finding, Finding::Good(_)));
    let names = |finding: &Finding, privilege| matches!(finding, Finding::Warning(text) if text.starts_with(privilege));
    assert!(matches!(&findings[..], [a, b] if names(a, "VM.Migrate") && names(b, "SDN.Use")), "{findings:?}");
    assert_eq!(lab.run(on_web("migrate", json!({}))).await.failure().code, Code::PermissionDenied);
}

#[tokio::test]
async fn a_write_that_fails_is_retried_once_it_is_safe_or_else_fails_in_proxmoxs_words() {
    let transient = [
        Fault::error(500, "can't lock file '/var/lock/qemu-server/lock-101.conf' - got timeout"),
        Fault::error(500, "VM is locked (backup)"),
        Fault::error(500, "cfs-lock 'storage-ceph' error: no quorum!"),
        Fault::error(500, "checksum mismatch (file change by other user?)"),
        Fault::error(
            500,
            "unable to activate storage 'nfs' - directory '/mnt' does not exist or is unreachable",
        ),
        Fault::error(595, "Connection refused"),
        Fault::error(596, "Connection timed out"),
        Fault::status(500),
        Fault::status(503),
        Fault::throttled(Duration::ZERO),
        Fault::RefusedCredential,
        Fault::LostRequest,
        Fault::LostReply,
    ];
    for release in [Release::V7, Release::V9] {
        let lab = Lab::with(|options| options.release = release).await;
        let strike = |fault| lab.sim.controls.faults.add(Rule::new(fault).writes().times(1));
        for (number, fault) in transient.iter().enumerate() {
            let struck = strike(fault.clone());
            assert!(lab.ok(describe(&format!("try {number}"))).await.changed, "{fault:?}");
            assert_eq!((struck.fired(), lab.kinds().len()), (1, number + 1), "{fault:?}");
        }
        strike(Fault::error(500, "storage 'x' does not exist"));
        let finished = lab.run(describe("never")).await;
        assert_eq!(finished.attempts, 1);
        assert_eq!(finished.failure().message, "storage 'x' does not exist");
    }
}

#[tokio::test]
async fn a_ping_takes_the_right_to_see_some_vm() {
    let lab = Lab::new().await;
    lab.sim.set_privileges(super::lab::ACCOUNT, "/", &[]);
    assert_eq!(lab.driver.ping().await.unwrap_err().failure().code, Code::PermissionDenied);
    lab.sim.set_privileges(super::lab::ACCOUNT, "/pool/team", &["VM.Audit"]);
    assert_eq!(lab.driver.ping().await, Ok(()));
}
