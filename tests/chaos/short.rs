//! A short chaos run, in which each of a stage's kinds of fault strikes at least once.

use std::process::{Command, Stdio};

fn assert_promises_are_kept(stage: &str) {
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_vmjobs-chaos"));
    chaos.args(["--jobs", "300", "--faults", "30", "--seed", "1", "--stages", stage]);
    let output = chaos.stderr(Stdio::inherit()).output().expect("it starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn the_promises_hold_while_workers_servers_and_the_platform_fail() {
    assert_promises_are_kept("single");
}

#[test]
#[ignore = "starts nine servers, which takes too long for every change"]
fn the_promises_hold_while_replicated_servers_lose_their_leaders() {
    assert_promises_are_kept("replicated");
}

#[test]
fn no_job_vanishes_or_repeats_when_redis_is_flushed() {
    assert_promises_are_kept("flush");
}
