//! The commands for whoever is on call.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::wait::{until, until_true, within};

use super::desk::{Desk, act, with};

#[tokio::test]
async fn a_failed_job_is_found_explained_and_retried() {
    let desk = Desk::new(2).await;
    desk.spoil(101);
    let jobs = json!([act("bad", "web-1", "reset"), act("good", "web-2", "reset")]);
    desk.feed("submit - --wait", jobs).await.exits(1).notes("2 jobs: 1 failed, 1 succeeded");

    let failed = desk.run("jobs --status failed").await.exits(0).says("bad failed reset lab web-1");
    assert_eq!(failed.says("permission_denied").first_column(), ["bad"]);
    assert_eq!(desk.run("jobs --vm web-2 --target lab").await.exits(0).first_column(), ["good"]);
    assert_eq!(desk.run("jobs --limit 1").await.exits(0).notes("older jobs").first_column().len(), 1);
    desk.run("show bad").await.exits(0).says("VM.PowerMgmt").says("queued oncall");
    desk.run("show nobody").await.exits(2).notes("nobody: no job has this key");

    desk.fix();
    desk.run("retry good bad --wait")
        .await
        .exits(1)
        .notes("good: only a job that")
        .says("succeeded reset lab/web-1");
    assert_eq!(desk.job("bad").await["retried_by"], "oncall");
    assert_eq!([desk.effects("web-1"), desk.effects("web-2")], [["reset"], ["reset"]]);
}

#[tokio::test]
async fn a_paused_target_holds_its_jobs_says_why_and_lets_one_be_cancelled() {
    let desk = Desk::new(1).await;
    desk.run("target pause lab").await.exits(0).says("lab proxmox paused").says("paused by oncall");
    let jobs = json!([act("unwanted", "web-1", "stop"), act("wanted", "web-1", "reset")]);
    desk.feed("submit - --wait --timeout 100ms", jobs).await.exits(1).notes("stopped waiting");
    desk.run("show wanted").await.exits(0).says("waiting: lab was paused by oncall");
    assert_eq!(desk.run("targets --json").await.exits(0).json()[0]["backlog"], 2);

    desk.run("cancel unwanted").await.exits(0).says("cancelled stop lab/web-1");
    desk.run("target resume lab").await.exits(0).says("lab proxmox up");
    desk.run("show wanted --wait").await.exits(0);
    assert_eq!(desk.effects("web-1"), ["reset"]);
    desk.run("target pause lba").await.exits(2).notes("lba: ");
}

#[tokio::test]
async fn a_job_in_doubt_names_its_call_and_holds_its_vm_until_it_is_resolved() {
    let desk = Desk::new(1).await;
    desk.leave_in_doubt("it's", "web-1").await;
    desk.feed("submit -", act("behind", "web-1", "stop")).await.exits(0);

    let shown = desk.run("show it's").await.exits(0).says("in question: whether `reset` took effect");
    shown.says("look at: web-1 on lab, and task UPID:").says(r"vmjobs resolve 'it'\''s' --as");
    desk.run("show behind").await.exits(0).says("waiting: it's is in doubt");
    desk.run("resolve behind --as failed").await.exits(1).notes("only a job in doubt");

    desk.run("resolve it's --as failed").await.exits(0).says("failed reset lab/web-1");
    desk.run("show behind --wait").await.exits(0);
}

#[tokio::test]
async fn many_jobs_are_retried_in_the_order_of_their_first_submission() {
    let desk = Desk::new(1).await;
    let snapshot = with(act("b", "web-1", "snapshot"), json!({"params": {"snapshot": "cold"}}));
    let jobs = json!([act("c", "web-1", "stop"), snapshot, act("a", "web-1", "start")]);
    desk.run("target pause lab").await.exits(0);
    desk.feed("submit -", jobs).await.exits(0);
    // The second round would run them backwards if it went by their last submission.
    desk.run("cancel a b c").await.exits(0);
    for key in ["a", "b", "c"] {
        desk.run(&format!("retry {key}")).await.exits(0);
    }
    desk.run("cancel a b c").await.exits(0);
    desk.run("retry --vm web-1").await.exits(0).notes("no job that is failed");
    let retried = desk.run("retry --vm web-1 --status cancelled --json").await.exits(0).json();
    assert_eq!(retried.iter().map(|job| &job["key"]).collect::<Vec<_>>(), ["c", "b", "a"]);
    desk.run("cancel a b c").await.exits(0);

    desk.run("target resume lab").await.exits(0);
    desk.run("retry a nobody b c a --wait").await.exits(2).notes("nobody: no job has this key");
    assert_eq!(desk.effects("web-1"), ["shutdown", "snapshot", "start"]);
    desk.run("retry").await.exits(2).notes("required");
    desk.run("retry a --vm web-1").await.exits(2).notes("cannot be used with");
}

#[tokio::test]
async fn stuck_jobs_are_abandoned_and_resolved_by_a_filter() {
    let desk = Desk::new(2).await;
    let mut tasks = Vec::new();
    for (key, vm) in [("one", "web-1"), ("two", "web-2")] {
        let task = desk.sim.controls.tasks.hold_next();
        desk.feed("submit -", act(key, vm, "reset")).await.exits(0);
        within("the task to start", task.started()).await;
        tasks.push(task);
    }
    desk.run("abandon one two").await.exits(0).says("in question: whether `reset` took effect");
    let job = desk.job("two").await;
    assert_eq!((&job["status"], &job["error"]["code"]), (&json!("in_doubt"), &json!("abandoned")));
    assert_eq!(desk.run("targets --json").await.exits(0).json()[0]["running"], 0);

    drop(tasks);
    until_true("the tasks to end", async || desk.effects("web-1").len() + desk.effects("web-2").len() == 2)
        .await;
    assert_eq!(desk.run("resolve --target lab --as succeeded --json").await.exits(0).json().len(), 2);
    for (key, vm) in [("one", "web-1"), ("two", "web-2")] {
        desk.run(&format!("show {key} --wait")).await.exits(0);
        assert_eq!(desk.effects(vm), ["reset"]);
    }
}

#[tokio::test]
async fn a_vm_that_an_abandoned_job_was_stopping_runs_again_after_a_retry() {
    let desk = Desk::new(1).await;
    let task = desk.sim.controls.tasks.hold_next_of("qmshutdown");
    let resize = json!({"spec": {"cpu": {"cores": 3}}, "disruption": "restart"});
    desk.feed("submit -", with(act("k", "web-1", "update"), resize)).await.exits(0);
    within("the task to start", task.started()).await;
    desk.run("abandon k").await.exits(0).says("has not started it again");
    task.finish();
    until_true("the VM to stop", async || desk.run("vms lab").await.exits(0).out.contains("stopped")).await;
    desk.run("retry k --wait").await.exits(0);
    desk.run("vms lab").await.exits(0).says("running");
}

#[tokio::test]
async fn a_throttle_is_shown_and_lifted() {
    let desk = Desk::new(1).await;
    desk.sim.controls.faults.add(Rule::new(Fault::throttled(Duration::from_secs(3600))).writes().times(1));
    desk.feed("submit -", act("k", "web-1", "reset")).await.exits(0);
    until_true("the throttle", async || desk.job("k").await["waiting"]["reason"] == "throttled").await;
    desk.run("targets").await.exits(0).says("lab proxmox throttled").says("no requests until");
    desk.run("target resume lab").await.exits(0).says("lab proxmox up");
    desk.run("show k --wait").await.exits(0);
}

#[tokio::test]
async fn a_listing_follows_its_pages_and_keeps_control_characters_from_the_terminal() {
    let desk = Desk::new(1).await;
    let noisy = with(act("noisy", "web-1", "update"), json!({"spec": {"description": "a\u{1b}[2Jb"}}));
    desk.feed("submit - --wait", noisy).await.exits(0);
    for arguments in ["jobs", "show noisy"] {
        assert!(!desk.run(arguments).await.exits(0).says(r"a\u{1b}[2Jb").out.contains('\u{1b}'));
    }

    desk.run("target pause lab").await.exits(0);
    let jobs =
        Value::from_iter((0..205).map(|number| act(&number.to_string(), &format!("vm-{number}"), "read")));
    desk.feed("submit -", jobs).await.exits(0);
    assert_eq!(desk.run("jobs --all --json").await.exits(0).json().len(), 206);
    assert_eq!(desk.run("jobs --limit 203").await.exits(0).notes("older jobs").first_column().len(), 203);
}

#[tokio::test]
async fn dead_messages_are_listed_replayed_and_deleted() {
    let desk = Desk::new(1).await;
    desk.run("dead list").await.exits(0).notes("no dead messages");
    desk.site.plain().await.publish("not a job", Default::default()).await;
    let listed = async || desk.run("dead list --json").await.exits(0).json().pop();
    let message = until("the message to be set aside", listed).await;
    assert_eq!(message["size"], 9);

    desk.run("dead replay no-such-id").await.exits(2).notes("1 id matched no dead message");
    until_true("the listing to put it back", async || listed().await.is_some()).await;
    desk.run(&format!("dead replay {}", message["id"].as_str().unwrap()))
        .await
        .exits(0)
        .says("replayed 1 message");
    desk.run("dead replay").await.exits(2).notes("required");

    until_true("it to come back", async || listed().await.is_some()).await;
    desk.run("dead delete --all").await.exits(0).says("deleted 1 message");
    desk.run("dead list").await.exits(0).notes("no dead messages");
}

#[tokio::test]
async fn bash_completes_subcommands() {
    let script = "source <(\"$0\" completions bash); COMP_WORDS=(vmjobs batch re); COMP_CWORD=2; \
                  _vmjobs vmjobs re batch; echo \"${COMPREPLY[@]}\"";
    let vmjobs = vmjobs_tests::site::program("vmjobs");
    let mut bash = tokio::process::Command::new("bash");
    let output = bash.args(["-c", script]).arg(vmjobs.as_std().get_program()).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "resume\n");
}
