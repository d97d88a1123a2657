//! The examples in docs/examples/clients run as they are.

use serde_json::Value;
use tokio::process::Command;
use vmjobs_tests::{needs::repository, servers};

use super::rig::{CLIENTS, Lab, output_of, tools};

#[path = "../../docs/examples/clients/submit.rs"]
#[expect(dead_code, reason = "its `main` only reads the environment")]
mod in_rust;

#[tokio::test]
async fn each_example_resizes_its_vm() {
    let Some(tools) = tools() else { return };
    let (lab, _worker, api) = Lab::start(&CLIENTS.replace("'reset'", "'update'")).await;
    let (examples, url) = (repository().join("docs/examples/clients"), &servers::shared().amqp_url);
    // Node looks for packages beside the script.
    let script = lab.site.file("submit.mjs", std::fs::read(examples.join("submit.mjs")).unwrap());
    std::os::unix::fs::symlink(tools.join("node_modules"), lab.site.folder().join("node_modules")).unwrap();

    for (program, script, memory) in [
        ("sh".into(), examples.join("submit.sh"), "4096"),
        (tools.join("venv/bin/python"), examples.join("submit.py"), "6144"),
        ("node".into(), script, "8192"),
    ] {
        let mut example = Command::new(program);
        example.arg(&script).envs([
            ("AMQP_URL", url),
            ("VMJOBS_NAMESPACE", &lab.site.namespace),
            ("VMJOBS_URL", &api.url),
        ]);
        let result: Value =
            serde_json::from_str(&output_of(example.env("VMJOBS_TOKEN", "test-token-of-portal")).await)
                .unwrap();
        assert_eq!(
            [&result["data"]["status"], &result["data"]["submitted_by"]],
            ["succeeded", "portal"],
            "{result}"
        );
        assert_eq!(wanted_memory(&lab), memory, "{}", script.display());
    }
    in_rust::resize(url, &lab.site.namespace).await.unwrap();
    assert_eq!(wanted_memory(&lab), "12288");
}

fn wanted_memory(lab: &Lab) -> String {
    let vm = lab.sim.vm_named("web-1").unwrap();
    vm.pending.get("memory").unwrap_or(&vm.config["memory"]).clone()
}
