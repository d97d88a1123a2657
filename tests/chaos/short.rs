//! A short chaos run, in which each of a stage's kinds of fault strikes at least once.

use std::process::{Command, Stdio};

fn assert_promises_are_kept(stage: &str, jobs: &str, faults: &str) {
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_vmjobs-chaos"));
    chaos.args(["--jobs", jobs, "--faults", faults, "--seed", "1", "--stages", stage]);
    let output = chaos.stderr(Stdio::inherit()).output().expect("it starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn the_promises_hold_while_workers_servers_and_the_platform_fail() {
    assert_promises_are_kept("single", "270", "27");
}

#[test]
fn the_promises_hold_through_a_restore_a_full_redis_a_deletion_odd_messages_and_a_bad_worker() {
    assert_promises_are_kept("mixed", "120", "7");
}

#[test]
#[ignore = "starts some thirty servers, which takes too long for every change"]
fn the_promises_hold_in_each_other_stage() {
    for stages in ["replicated,flush,restore", "lagging,full,deleted", "partition,odd,bad-worker"] {
        assert_promises_are_kept(stages, "900", "30");
    }
}
