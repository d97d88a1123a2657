//! The `vmjobs` command, as people and programs run it.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};
use vmjobs::Namespace;
use vmjobs_tests::{
    servers::{Proxy, shared},
    wait::{PATIENCE, within},
};

use super::rig::{StandIn, client, event, job, namespace};

const RESIZE: &str = "key: resize\ntarget: lab\nvm: web-1\naction: update\nspec:\n  memory: 8GiB\n";

struct Ended {
    status: i32,
    out: String,
    err: String,
}

/// The shared broker's settings come from the environment, and `input` from standard input.
async fn start(namespace: &Namespace, arguments: &[&str], input: &str) -> Child {
    let test = std::env::current_exe().unwrap();
    let mut child = Command::new(test.ancestors().nth(2).unwrap().join("vmjobs"))
        .args(arguments)
        .env_clear()
        .env("VMJOBS_URL", &shared().amqp_url)
        .env("VMJOBS_NAMESPACE", namespace.as_str())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("the command is built: run tests/run");
    // A command that refuses its arguments reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    child
}

async fn end(child: Child) -> Ended {
    let output = within("the command to end", child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

async fn run(namespace: &Namespace, arguments: &[&str], input: &str) -> Ended {
    end(start(namespace, arguments, input).await).await
}

async fn stand_in() -> (StandIn, Namespace) {
    let (url, namespace) = (&shared().amqp_url, namespace());
    client(url, &namespace).connect(PATIENCE).await.unwrap();
    (StandIn::start(url, &namespace).await, namespace)
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_person_who_waits_sees_the_before_and_after() {
    let (mut worker, namespace) = stand_in().await;
    let child = start(&namespace, &["submit", "--wait", "-"], RESIZE).await;
    let outcome = json!({
        "changed": true, "reboot_required": true, "attempts": 2,
        "changes": [{"path": "memory", "from": "4GiB", "to": "8GiB"},
                    {"path": "labels.team", "from": null, "to": "web\u{1b}[2J"}],
        "resource": {"id": "104", "node": "pve1", "power": "running", "addresses": ["192.0.2.7"]},
    });
    let received = worker.receive().await;
    worker.answer(&received, "succeeded", outcome).await;

    let ended = end(child).await;
    let expected = r"succeeded  update lab/web-1  key resize  (2 attempts)
  memory       4GiB → 8GiB
  labels.team  (unset) → web\u{1b}[2J
  id 104, on pve1, running, 192.0.2.7
  needs a reboot to take effect
";
    assert_eq!((ended.status, ended.out.as_str()), (0, expected), "{}", ended.err);
}

#[tokio::test]
async fn a_program_gets_one_result_a_line_and_status_1_if_any_job_did_not_succeed() {
    let (mut worker, namespace) = stand_in().await;
    let input = format!("{}\n{}\n", job("good").to_json(), job("bad").to_json());
    let child = start(&namespace, &["submit", "-", "--wait", "--json"], &input).await;
    for status in ["succeeded", "in_doubt"] {
        let received = worker.receive().await;
        worker.answer(&received, status, json!({})).await;
    }
    let ended = end(child).await;
    let mut kinds: Vec<_> = json_lines(&ended.out).iter().map(|event| event["type"].to_string()).collect();
    kinds.sort();
    assert_eq!(kinds, [r#""vmjobs.job.in_doubt""#, r#""vmjobs.job.succeeded""#]);
    assert_eq!(ended.status, 1);
}

#[tokio::test]
async fn a_key_that_was_made_up_is_always_printed() {
    let (mut worker, namespace) = stand_in().await;
    let keyless = "\u{feff}# saved on Windows\r\ntarget: lab\r\nvm: 104\r\naction: start\r\n";

    let ended = run(&namespace, &["submit", "-"], keyless).await;
    assert_eq!(ended.out, format!("submitted  start lab/104  key {}\n", worker.receive_key().await));

    let ended = run(&namespace, &["submit", "--json", "-"], keyless).await;
    let (receipt, sent) = (json_lines(&ended.out).remove(0), worker.receive().await.job);
    assert_eq!((ended.status, &receipt["type"]), (0, &json!("vmjobs.job.submitted")));
    assert_eq!(
        [&receipt["data"]["key"], &receipt["data"]["digest"]],
        [&json!(sent.key), &json!(sent.digest())]
    );

    // Before the result, in case the wait is interrupted.
    let mut waiting = start(&namespace, &["submit", "--wait", "-"], keyless).await;
    let mut notes = BufReader::new(waiting.stderr.take().unwrap()).lines();
    let note = within("the key", notes.next_line()).await.unwrap().unwrap();
    assert!(note.ends_with(&worker.receive_key().await), "{note}");
}

#[tokio::test]
async fn a_bad_file_is_named_with_place_and_cause_and_nothing_is_submitted() {
    let (mut worker, namespace) = stand_in().await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.yaml");
    std::fs::write(&path, format!("{RESIZE}---\n{}", RESIZE.replace("memory", "memroy"))).unwrap();
    let path = path.to_str().unwrap();

    for command in ["submit", "validate"] {
        let ended = run(&namespace, &[command, "-", path], RESIZE).await;
        let cause = format!("error: {path}:13: spec.memroy: unknown field; did you mean `memory`?\n");
        assert!(ended.err.starts_with(&cause), "{}", ended.err);
        assert_eq!((ended.status, ended.out.as_str()), (2, ""));
    }
    assert_eq!(run(&namespace, &["submit", "-"], &job("later").to_json()).await.status, 0);
    assert_eq!(worker.receive_key().await, "later");
}

#[tokio::test]
async fn bad_usage_is_status_2_and_an_unreachable_broker_3() {
    let namespace = namespace();
    let proxy = Proxy::start(&shared().amqp_url).await;
    proxy.refuse();
    let down = proxy.url().replace("guest:guest", "guest:hunter2");
    for (arguments, status, cause) in [
        (&["submit", "no-such-file.yaml"][..], 2, "no-such-file.yaml"),
        (&["submit", "-", "--timeout", "1s"], 2, "--wait"),
        (&["submit", "-", "--namespace", "a.b"], 2, "letters, digits"),
        (&["submit", "-", "--url", "guest:hunter2@rabbit"], 2, "amqp://"),
        (
            &["submit", "-", "--url", &down, "--connect-timeout", "0s"],
            3,
            "cannot connect to amqp://127.0.0.1",
        ),
        (&["--url", &down, "--connect-timeout", "0s", "events"], 3, "cannot connect"),
    ] {
        let ended = run(&namespace, arguments, RESIZE).await;
        assert!(ended.err.contains(cause) && !ended.err.contains("hunter2"), "{arguments:?}: {}", ended.err);
        assert_eq!(ended.status, status, "{arguments:?}");
    }
    assert!(!run(&namespace, &["--help"], "").await.out.contains(&shared().amqp_url));
}

#[tokio::test]
async fn a_wait_that_times_out_names_the_open_job() {
    let (_worker, namespace) = stand_in().await;
    let ended = run(&namespace, &["submit", "-", "--wait", "--timeout", "200ms"], RESIZE).await;
    assert!(ended.err.starts_with("no result  update lab/web-1  key resize\n"), "{}", ended.err);
    assert_eq!(ended.status, 1);
}

#[tokio::test]
async fn a_reader_that_goes_away_does_not_stop_the_submitting() {
    let (mut worker, namespace) = stand_in().await;
    let input: String = super::rig::numbered_jobs(1200).iter().map(|job| job.to_json() + "\n").collect();
    let mut child = start(&namespace, &["submit", "-"], &input).await;
    drop(child.stdout.take());
    let ended = end(child).await;
    assert_eq!((ended.status, ended.err.as_str()), (0, "1200 jobs: 1200 submitted\n"));
    worker.expect_numbered(1200).await;
}

#[tokio::test]
async fn events_prints_what_was_asked_for() {
    let (worker, namespace) = stand_in().await;
    let mut programs = start(&namespace, &["events", "--json", "--results", "--count", "1"], "").await;
    let mut people = start(&namespace, &["events", "--target", "lab", "--count", "2"], "").await;
    for child in [&mut programs, &mut people] {
        let mut notes = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        assert_eq!(within("a note", notes.next_line()).await.unwrap().unwrap(), "listening for events");
    }
    let error = json!({"error": {"code": "task_failed", "message": "no space", "step": "grow scsi0"}});
    worker.announce("job.running.other", &event(&job("elsewhere"), "running", json!({}))).await;
    worker.announce("job.running.lab", &event(&job("k"), "running", json!({}))).await;
    worker.announce("job.failed.lab", &event(&job("k"), "failed", error)).await;

    assert_eq!(json_lines(&end(programs).await.out)[0]["data"]["error"]["code"], "task_failed");
    let expected = "2030-01-02T03:04:05Z  running    update lab/web-1  key k
2030-01-02T03:04:05Z  failed     update lab/web-1  key k
  task_failed: no space (step: grow scsi0)
";
    assert_eq!(end(people).await.out, expected);
}

#[tokio::test]
async fn validate_and_schema_need_no_broker() {
    let ended = run(&namespace(), &["--url", "none", "validate", "-"], RESIZE).await;
    assert_eq!((ended.status, ended.out.as_str()), (0, "valid: 1 job\n"));
    let ended = run(&namespace(), &["--url", "none", "schema"], "").await;
    assert_eq!(serde_json::from_str::<Value>(&ended.out).unwrap(), vmjobs_schemas::job_schema());
}

#[tokio::test]
async fn submit_goes_on_to_the_next_address_when_the_first_only_takes_the_login() {
    let (mut worker, namespace) = stand_in().await;
    let proxy = Proxy::start(&shared().amqp_url).await;
    proxy.cut_off();
    let urls = format!("{}?heartbeat=2,{}", proxy.url(), shared().amqp_url);
    let ended = run(&namespace, &["submit", "--url", &urls, "--connect-timeout", "1m", "-"], RESIZE).await;
    assert_eq!(ended.status, 0, "{}", ended.err);
    assert!(proxy.accepted() > 0);
    assert_eq!(worker.receive_key().await, "resize");
}
