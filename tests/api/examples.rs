//! The examples in docs/examples/clients run as they are, under the RabbitMQ roles in deploy/access.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use vmjobs_tests::{
    needs::repository,
    servers::Broker,
    site::Plain,
    wait::{until_true, within},
};

use super::rig::{Api, CLIENTS, Lab, output_of, reset, tools};

#[path = "../../docs/examples/clients/submit.rs"]
#[expect(dead_code, reason = "its `main` only reads the environment")]
mod in_rust;

/// The shipped definitions, with a user for each role.
fn definitions() -> String {
    let mut shipped: Value = serde_json::from_str(include_str!("../../deploy/access/rabbitmq.json")).unwrap();
    let user = |role: &Value| json!({"name": role["user"], "password": "secret", "tags": []});
    shipped["users"] = shipped["permissions"].as_array().unwrap().iter().map(user).collect();
    shipped.to_string()
}

/// One test, since a broker takes many seconds to start.
#[tokio::test]
async fn each_example_resizes_its_vm_and_a_consumer_that_was_away_gets_their_results_alone() {
    let Some(tools) = tools() else { return };
    let clients = CLIENTS.replace("'reset'", "'update'").replace("'guest'", "'vmjobs-producer'");
    let (mut lab, broker) = tokio::join!(Lab::new(&clients), Broker::start());
    broker.ctl(&["import_definitions", lab.site.file("roles.json", definitions()).to_str().unwrap()]).await;
    let url =
        |role| broker.url().replace("guest:guest", &format!("vmjobs-{role}:secret")).replace("%2f", "vmjobs");
    lab.site.set("amqp_url", url("worker")).set("namespace", "vmjobs");
    let redis = vmjobs_tests::servers::Redis::start().await;
    lab.site.set("redis_url", redis.url());
    let worker = lab.site.worker().await;
    let (api, examples) = (Api::of(&worker), repository().join("docs/examples/clients"));
    // Node looks for packages beside the script.
    let in_node = lab.site.file("submit.mjs", std::fs::read(examples.join("submit.mjs")).unwrap());
    std::os::unix::fs::symlink(tools.join("node_modules"), lab.site.folder().join("node_modules")).unwrap();
    let (python, consumer) = (tools.join("venv/bin/python"), examples.join("results.py"));
    let example = |program: &std::path::Path, script: &std::path::Path| {
        let mut example = Command::new(program);
        example.arg(script).env("AMQP_URL", url("producer")).env("VMJOBS_URL", &api.url);
        example.env("VMJOBS_TOKEN", "test-token-of-portal").env_remove("VMJOBS_NAMESPACE").kill_on_drop(true);
        example
    };

    let mut first_run = example(&python, &consumer).spawn().unwrap();
    let as_worker = Plain::connect(vec![url("worker")], "vmjobs").await;
    until_true("it to consume", async || consumers(&as_worker).await == Some(1)).await;
    first_run.kill().await.unwrap();

    api.by("admin").run(reset("another client's", "web-2")).await;
    for (program, script, memory) in [
        ("sh".into(), examples.join("submit.sh"), "4096"),
        (python.clone(), examples.join("submit.py"), "6144"),
        ("node".into(), in_node, "8192"),
    ] {
        let result: Value = serde_json::from_str(&output_of(&mut example(&program, &script)).await).unwrap();
        assert_eq!(
            [&result["data"]["status"], &result["data"]["submitted_by"]],
            ["succeeded", "portal"],
            "{result}"
        );
        assert_eq!(wanted_memory(&lab), memory, "{}", script.display());
    }
    in_rust::resize(&url("producer"), "vmjobs").await.unwrap();
    assert_eq!(wanted_memory(&lab), "12288");

    let mut second_run = example(&python, &consumer).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(second_run.stdout.take().unwrap()).lines();
    for order in 1234..=1237 {
        assert_eq!(
            within("a result", lines.next_line()).await.unwrap().unwrap(),
            format!("order-{order}-resize succeeded")
        );
    }
    let as_another = example(&python, &consumer).env("VMJOBS_CLIENT", "admin").output().await.unwrap();
    assert!(String::from_utf8_lossy(&as_another.stderr).contains("ACCESS_REFUSED"), "{as_another:?}");
    let connection = lapin::Connection::connect(&url("producer"), Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    let (queue, exchange) = ("vmjobs.client.portal.results".into(), "vmjobs.client.admin".into());
    let bound = channel.queue_bind(queue, exchange, "#".into(), Default::default(), Default::default()).await;
    assert!(bound.unwrap_err().to_string().contains("ACCESS_REFUSED"));
}

async fn consumers(plain: &Plain) -> Option<u32> {
    let passive = lapin::options::QueueDeclareOptions { passive: true, ..Default::default() };
    let queue = plain
        .channel()
        .await
        .queue_declare("vmjobs.client.portal.results".into(), passive, Default::default())
        .await;
    queue.ok().map(|queue| queue.consumer_count())
}

fn wanted_memory(lab: &Lab) -> String {
    let vm = lab.sim.vm_named("web-1").unwrap();
    vm.pending.get("memory").unwrap_or(&vm.config["memory"]).clone()
}
