//! Clients that generators make from the OpenAPI document work, and send no field that their caller left out.
//!
//! openapi-generator needs Java, so it has a command of its own:
//! tests/libraries/install --java && tests/run --test service -- --ignored libraries::generated

use std::{os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_schemas::{Job, read_file_with};
use vmjobs_tests::needs::repository;

use super::rig::{command, copy, tools};
use crate::api::rig::{CLIENTS, Lab, output_of, reset, with};

/// Every driver's example, and the fields that take two types.
fn samples() -> Vec<Job> {
    let mut files: Vec<_> = ["proxmox", "libvirt", "kubevirt", "rancher", "dynamix", "gce"]
        .map(|name| std::fs::read(repository().join(format!("docs/examples/{name}.yaml"))).unwrap())
        .into();
    let update = |more| with(json!({"target": "lab", "action": "update"}), more).to_string().into_bytes();
    files.extend([
        update(json!({"vm": "a", "spec": {"cpu": {"cores": 2}, "labels": {"gone": null}, "nics": {"net1": null}}})),
        update(json!({"vm": "a", "spec": {}, "batch": {"id": "b", "canary": "none", "max_failures": 2}})),
        update(json!({"vm": "a", "spec": {}, "verify": {"tcp": 22, "soak": "2m"}, "if_still": {"memory": "1GiB"}})),
        update(json!({"vm": "a", "spec": {}, "verify": false, "on_failure": "revert"})),
        update(json!({"pool": "c/p", "spec": {"max_unhealthy": "25%", "rolling_update": {"max_surge": 1}}})),
    ]);
    let keyed = |job: &mut serde_json::Map<_, _>| _ = job.entry("key").or_insert("sample".into());
    files.iter().flat_map(|file| read_file_with(file, keyed).unwrap()).collect()
}

/// `generate` makes a client in the folder, and gives the command that runs its script from `generated/`.
async fn try_out(generate: impl AsyncFnOnce(&Path, &Path) -> Command) {
    let Some(tools) = tools() else { return };
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (folder, admin) = (lab.site.folder(), api.by("admin"));
    let set = json!({"description": "kept", "autostart": true, "cpu": {"sockets": 2, "model": "host"}});
    let update = json!({"action": "update", "spec": set, "disruption": "restart"});
    let mut expected = admin.run(with(reset("before", "web-1"), update)).await["state"].take();
    copy("tests/libraries/generated", folder).await;
    symlink(tools.join("node_modules"), folder.join("node_modules")).unwrap();
    lab.site.file("openapi.json", api.get("/openapi.json").await.expect(200).to_string());
    lab.site.file("samples.json", json!(samples()).to_string());

    let printed = output_of(generate(&tools, folder).await.env("VMJOBS_URL", &api.url)).await;
    let mut printed: Value = serde_json::from_str(&printed).unwrap();
    let rewritten = printed["rewritten"].take();
    let rewritten = rewritten.as_array().unwrap().iter().map(|job| Job::from_value(job.clone()).unwrap());
    assert_eq!(rewritten.collect::<Vec<_>>(), samples());
    let seen = json!({"status": "succeeded", "cores": 3, "listed": ["resize", "before"], "rewritten": null});
    assert_eq!(printed, seen);
    expected["cpu"]["cores"] = 3.into();
    assert_eq!(admin.get("/v1/targets/lab/vms/web-1").await.expect(200)["state"], expected);
}

fn python(tools: &Path, folder: &Path, script: &str) -> Command {
    let mut python = command(tools.join("venv/bin/python"), folder);
    python.arg(script);
    python
}

/// Checks the script's types against the generated ones.
async fn typescript(tools: &Path, folder: &Path, script: &str) -> Command {
    let options = "--strict --skipLibCheck --esModuleInterop --target es2022 --module commonjs --types node";
    let mut compile = command(tools.join("node_modules/.bin/tsc"), folder);
    output_of(compile.args(options.split(' ')).arg(format!("{script}.ts"))).await;
    let mut node = command("node", folder);
    node.arg(format!("{script}.js"));
    node
}

async fn openapi_generator(tools: &Path, folder: &Path, language: &str, into: &str) {
    let mut generate = command(tools.join("venv/bin/openapi-generator-cli"), folder);
    output_of(generate.args(["generate", "-i", "openapi.json", "-g", language, "-o", into])).await;
}

#[tokio::test]
async fn openapi_python_client() {
    try_out(async |tools, folder| {
        let mut generate = command(tools.join("venv/bin/openapi-python-client"), folder);
        generate
            .args("generate --path openapi.json --meta none --output-path made --fail-on-warning".split(' '));
        output_of(generate.env("PATH", tools.join("venv/bin"))).await;
        python(tools, folder, "with_openapi_python_client.py")
    })
    .await;
}

#[tokio::test]
async fn openapi_typescript() {
    try_out(async |tools, folder| {
        let mut generate = command(tools.join("node_modules/.bin/openapi-typescript"), folder);
        output_of(generate.args(["openapi.json", "-o", "made.ts"])).await;
        typescript(tools, folder, "with-openapi-typescript").await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Java"]
async fn openapi_generator_for_python() {
    try_out(async |tools, folder| {
        openapi_generator(tools, folder, "python", ".").await;
        python(tools, folder, "with_openapi_generator.py")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Java"]
async fn openapi_generator_for_typescript() {
    try_out(async |tools, folder| {
        openapi_generator(tools, folder, "typescript-fetch", "made").await;
        typescript(tools, folder, "with-openapi-generator").await
    })
    .await;
}
