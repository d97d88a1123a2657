//! The commands that act on one VM with no file, and what a wait says.

use tokio::io::{AsyncBufReadExt, BufReader};
use vmjobs_tests::wait::within;

use super::desk::Desk;

#[tokio::test]
async fn each_verb_waits_for_its_result_and_a_restart_is_told() {
    let desk = Desk::new(1).await;
    desk.run("stop lab/web-1 --dry-run").await.exits(0).says("1 would stop");
    desk.run("stop lab/web-1 --force --grace 30s")
        .await
        .exits(0)
        .says("power running → stopped")
        .notes("new key");
    let started = desk.run("start lab/101 --wait").await.exits(0).says("power stopped → running");
    assert!(!started.out.contains("restarted"), "{}", started.out);
    desk.run("reboot lab/web-1").await.exits(0).says("the VM was restarted");
    desk.run("reset lab/web-1 --key once --no-wait")
        .await
        .exits(0)
        .says("submitted reset lab/web-1 key once");
    desk.run("show once --wait").await.exits(0);
    desk.run("reset lab/web-1 --key once").await.exits(0).says("(replayed)");
    assert_eq!(desk.effects("web-1").iter().filter(|effect| *effect == "reset").count(), 1);

    let staged = desk.run("set lab/web-1 memory=8GiB cpu.cores=4 labels.build=1.10").await.exits(0);
    assert!(!staged.says("needs a reboot").out.contains("restarted"));
    desk.run("set lab/web-1 cpu.sockets=2 --restart").await.exits(0).says("the VM was restarted");
    desk.run("read lab/web-1")
        .await
        .exits(0)
        .says("cpu.cores 4")
        .says("labels.build 1.10")
        .says("memory 8GiB");
    let read = desk.run("set lab/web-1 labels.build=null --json").await.exits(0).json().remove(0);
    assert_eq!(read["data"]["changes"][0]["path"], "labels.build");
    desk.run("start lab/web-9").await.exits(1).says("not_found");
}

#[tokio::test]
async fn a_mistyped_command_is_refused_and_submits_nothing() {
    let desk = Desk::new(1).await;
    for (arguments, cause) in [
        ("stop web-1", "such as lab/web-1"),
        ("set lab/web-1 memroy=8GiB", "did you mean `memory`"),
        ("set lab/web-1 memory=8G", "write 8GiB"),
        ("set lab/web-1 cpu.cores=4 description=", "spec.description: the value is blank"),
        ("set lab/web-1 memory 8GiB", "change 1 is not FIELD=VALUE"),
    ] {
        desk.run(arguments).await.exits(2).notes(cause);
    }
    desk.run("jobs").await.exits(0).notes("no jobs");
}

/// Starts the command, and returns once it has noted `text`.
async fn noting(desk: &Desk, arguments: &str, text: &str) -> impl Future<Output = ()> + use<> {
    let mut child = desk.command(arguments).spawn().unwrap();
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    while !within(text, notes.next_line()).await.unwrap().expect("it is still waiting").contains(text) {}
    async move { assert!(within("the result", child.wait()).await.unwrap().success()) }
}

#[tokio::test]
async fn a_wait_says_why_its_job_cannot_start() {
    let mut desk = Desk::new(1).await;
    desk.site.set("clients.oncall.amqp_user", "guest");
    let desk = desk.replace_worker().await;
    let broker = format!("--url {} --namespace {}", desk.site.amqp_urls()[0], desk.site.namespace);
    desk.run("target pause lab").await.exits(0);
    let over_http = noting(&desk, "reset lab/web-1 --key held", "paused").await;
    let shown = noting(&desk, "show held --wait", "paused").await;
    let over_amqp = noting(&desk, &format!("reset lab/web-1 {broker}"), "paused").await;
    desk.run("target resume lab").await.exits(0);
    tokio::join!(over_http, shown, over_amqp);

    desk.worker.freeze();
    let unheard = noting(&desk, &format!("reset lab/web-1 {broker}"), "no worker has said").await;
    desk.worker.thaw();
    unheard.await;
}
