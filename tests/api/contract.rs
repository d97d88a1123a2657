//! The OpenAPI and AsyncAPI documents say what the worker does.

use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_tests::needs::repository;

use super::rig::{CLIENTS, Lab, output_of, reset, scheduled, tools, with};

#[tokio::test]
async fn the_committed_documents_are_those_that_a_worker_serves() {
    let (_lab, _worker, api) = Lab::start("").await;
    for name in ["openapi.json", "asyncapi.json"] {
        let (served, path) =
            (api.get(&format!("/{name}")).await.expect(200), repository().join("schemas/json").join(name));
        if std::env::var_os("VMJOBS_BLESS").is_some() {
            std::fs::write(&path, format!("{served:#}\n")).unwrap();
        }
        let committed: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        assert!(
            committed == served,
            "{name} is stale: run `VMJOBS_BLESS=1 tests/run --test service api::contract`"
        );

        let text = served.to_string();
        for reference in text.split(r##""$ref":"#"##).skip(1).filter_map(|rest| rest.split('"').next()) {
            assert!(served.pointer(reference).is_some(), "{name} refers to {reference}, which it lacks");
        }
    }
}

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let Some(tools) = tools() else { return };
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let admin = api.by("admin");
    admin.run(with(reset("done", "web-1"), json!({"action": "update", "spec": {"memory": "4GiB"}}))).await;
    admin.run(reset("failed", "missing")).await;
    admin.submit(with(scheduled("queued"), json!({"batch": {"id": "rollout"}}))).await.expect(202);
    lab.put_in_doubt(reset("doubt", "web-2")).await;
    lab.site.plain().await.publish("no job", Default::default()).await;

    let mut schemathesis = Command::new(tools.join("venv/bin/schemathesis"));
    schemathesis
        .current_dir(lab.site.folder())
        .arg("--config-file")
        .arg(repository().join("tests/api/schemathesis.toml"));
    schemathesis.args([
        "run",
        &format!("{}/openapi.json", api.url),
        "--header",
        "Authorization: Bearer test-token-of-admin",
    ]);
    let report = output_of(&mut schemathesis).await;
    assert!(report.contains("Tested: 36"), "{report}");
}
