//! The judge is shown a good history, and then histories that are wrong in one way each.

use jiff::Timestamp;
use serde_json::json;

use super::{Breach::*, *};

/// Times are in milliseconds.
struct Story(History);

impl Story {
    fn new() -> Self {
        Self(History { max_concurrent: 3, flushed: false, jobs: vec![], effects: vec![], events: vec![] })
    }

    fn flushed() -> Self {
        Self(History { flushed: true, ..Self::new().0 })
    }

    fn submit(&mut self, key: &str, vm: u32, work: Work) -> &mut Submitted {
        let key = key.into();
        let job = Submitted {
            key,
            vm,
            by_id: false,
            work,
            bulk: false,
            not_before: None,
            after: None,
            batch: None,
        };
        self.0.jobs.push_mut(job)
    }

    fn effect(&mut self, vm: u32, kind: &str, from: i64, to: i64) -> &mut Effect {
        self.0.effects.push_mut(Effect {
            sequence: 0,
            vm_id: vm.to_string(),
            vm_name: String::new(),
            kind: kind.into(),
            detail: json!({}),
            started_us: from as u64 * 1000,
            ended_us: Some(to as u64 * 1000),
            error: None,
        })
    }

    fn describe(&mut self, vm: u32, key: &str, at: i64) {
        self.effect(vm, "config", at, at + 1).detail = json!({"set": {"description": key}});
    }

    fn event(&mut self, key: &str, status: Status, at: i64) -> &mut Heard {
        let (id, key) = (format!("{key} at {at}"), key.into());
        self.0.events.push_mut(Heard {
            id,
            key,
            time: time(at),
            status,
            code: None,
            message: None,
            resolved: false,
        })
    }

    /// A reset that goes as it should, and takes 10 from `at`.
    fn reset(&mut self, key: &str, vm: u32, at: i64) -> &mut Submitted {
        self.event(key, Status::Running, at);
        self.effect(vm, "reset", at + 1, at + 9);
        self.event(key, Status::Succeeded, at + 10);
        self.submit(key, vm, Work::Reset)
    }

    fn doomed(&mut self, key: &str, vm: u32, at: i64) {
        self.submit(key, vm, Work::Doomed);
        self.event(key, Status::Failed, at).code = Some(Code::PreconditionFailed);
    }

    fn forget(&mut self, key: &str, at: i64) {
        self.event(key, Status::InDoubt, at).code = Some(Code::StateLost);
        self.event(key, Status::Failed, at + 1).resolved = true;
    }

    fn breaches(mut self) -> Vec<Breach> {
        self.0.effects.sort_by_key(|effect| effect.started_us);
        judge(&self.0).violations.iter().map(|violation| violation.breach).collect()
    }
}

fn time(at: i64) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap()
}

fn batch(max_parallel: usize, canary: usize) -> Option<Batch> {
    Some(Batch { id: "rollout".into(), max_parallel, max_failures: 1, canary })
}

#[test]
fn a_history_that_goes_right_up_to_every_limit_passes() {
    let mut story = Story::new();
    story.reset("held, and overtaken", 1, 20).not_before = Some(time(21));
    story.reset("first", 1, 0);
    story.reset("second", 1, 10).after = Some("first".into());
    story.reset("third", 1, 40);
    story.reset("spelled otherwise", 1, 60).by_id = true;
    for (key, vm, at) in [("canary", 2, 0), ("pair", 3, 10), ("pair too", 4, 10)] {
        story.reset(key, vm, at).batch = batch(2, 1);
    }
    story.doomed("doomed", 5, 5);
    story.submit("dependant", 5, Work::Reset).after = Some("doomed".into());
    story.event("dependant", Status::Cancelled, 5).code = Some(Code::DependencyFailed);
    story.submit("cycle", 6, Work::PowerCycle);
    story.effect(6, "shutdown", 50, 52);
    story.effect(6, "start", 54, 56);
    story.event("cycle", Status::Succeeded, 58);
    // Delivered twice, under one id.
    story.event("first", Status::Succeeded, 10);
    assert_eq!(judge(&story.0).peak, 3);
    assert_eq!(story.breaches(), []);
}

#[test]
fn a_job_with_no_result_is_lost_even_if_it_ran_or_redis_was_flushed() {
    for mut story in [Story::new(), Story::flushed()] {
        story.submit("never ran", 1, Work::Reset);
        story.submit("ran", 2, Work::Reset);
        story.event("ran", Status::Running, 0);
        story.effect(2, "reset", 1, 2);
        assert_eq!(story.breaches(), [Lost, Lost]);
    }
}

#[test]
fn a_repeat_is_found_during_its_job_during_the_next_and_after_the_last() {
    for at in [9, 15, 40] {
        let mut story = Story::new();
        story.reset("a", 1, 0);
        story.reset("b", 1, 20);
        story.effect(1, "reset", at, at + 1);
        assert_eq!(story.breaches(), [Repeated], "at {at}");
    }
}

#[test]
fn a_description_that_is_written_twice_is_repeated() {
    let mut story = Story::new();
    story.submit("a", 1, Work::Describe);
    story.describe(1, "a", 1);
    story.describe(1, "a", 5);
    story.event("a", Status::Succeeded, 10);
    assert_eq!(story.breaches(), [Repeated]);
}

#[test]
fn a_job_that_failed_its_precondition_may_have_no_effect() {
    let mut story = Story::new();
    story.doomed("a", 1, 10);
    story.effect(1, "reset", 1, 2);
    assert_eq!(story.breaches(), [Repeated]);
}

#[test]
fn a_write_between_the_two_steps_of_another_job_overlaps_however_it_spells_the_vm() {
    let mut story = Story::new();
    story.submit("cycle", 1, Work::PowerCycle);
    story.submit("note", 1, Work::Describe).by_id = true;
    story.effect(1, "shutdown", 1, 2);
    story.describe(1, "note", 4);
    story.event("note", Status::Succeeded, 6);
    story.effect(1, "start", 7, 8);
    story.event("cycle", Status::Succeeded, 9);
    assert_eq!(story.breaches(), [Overlapping]);
}

#[test]
fn a_task_that_outlasts_its_jobs_result_overlaps_the_next_job() {
    let mut story = Story::new();
    story.reset("a", 1, 0);
    story.reset("b", 1, 10);
    story.0.effects[0].ended_us = Some(15_000);
    assert_eq!(story.breaches(), [Overlapping]);
}

#[test]
fn jobs_that_only_the_platform_kept_apart_overlap() {
    let mut story = Story::new();
    story.reset("a", 1, 0);
    story.reset("b", 1, 10);
    story.event("b", Status::Running, 5);
    assert_eq!(story.breaches(), [Overlapping]);
}

#[test]
fn a_job_that_spells_the_vm_otherwise_may_look_early_but_not_overtake() {
    for (at, expected) in [(20, vec![]), (0, vec![OutOfOrder])] {
        let mut story = Story::new();
        story.reset("a", 1, 10);
        story.event("b", Status::Running, 0);
        story.reset("b", 1, at).by_id = true;
        assert_eq!(story.breaches(), expected);
    }
}

#[test]
fn a_job_that_overtakes_is_out_of_order_even_if_it_was_held() {
    for not_before in [None, Some(time(0))] {
        let mut story = Story::new();
        story.reset("a", 1, 10);
        story.reset("b", 1, 0).not_before = not_before;
        assert_eq!(story.breaches(), [OutOfOrder]);
    }
}

#[test]
fn one_job_too_many_at_once_is_over_the_limit() {
    let mut story = Story::new();
    for vm in 1..=4 {
        story.reset(&vm.to_string(), vm, vm.into());
    }
    assert_eq!(story.breaches(), [OverTheLimit]);
}

#[test]
fn a_success_needs_all_of_its_effects() {
    let mut story = Story::new();
    story.submit("nothing", 1, Work::Reset);
    story.event("nothing", Status::Succeeded, 10);
    story.submit("left down", 2, Work::PowerCycle);
    story.effect(2, "shutdown", 1, 2);
    story.event("left down", Status::Succeeded, 10);
    assert_eq!(story.breaches(), [SuccessWithoutEffect, SuccessWithoutEffect]);
}

#[test]
fn a_second_result_with_another_id_or_status_is_found() {
    for (status, at) in [(Status::Succeeded, 20), (Status::Failed, 10)] {
        for mut story in [Story::new(), Story::flushed()] {
            story.reset("a", 1, 0);
            story.event("a", status, at);
            assert_eq!(story.breaches(), [TwoResults]);
        }
    }
}

#[test]
fn a_job_that_fails_for_no_fault_of_its_own_has_the_wrong_result() {
    let mut story = Story::new();
    story.submit("a", 1, Work::Reset);
    story.event("a", Status::Failed, 10).code = Some(Code::CrashLoop);
    assert_eq!(story.breaches(), [WrongResult]);
}

#[test]
fn only_a_flush_explains_a_doubt_and_only_as_state_lost() {
    for (mut story, code) in [(Story::new(), Code::StateLost), (Story::flushed(), Code::Unanswered)] {
        story.submit("a", 1, Work::Reset);
        story.event("a", Status::InDoubt, 10).code = Some(code);
        assert_eq!(story.breaches(), [UnexplainedDoubt]);
    }
}

#[test]
fn a_forgotten_job_may_have_had_its_effect_but_only_once() {
    for (times, breaches) in [(0, vec![]), (1, vec![]), (2, vec![Repeated])] {
        let mut story = Story::flushed();
        story.reset("ended", 1, 0);
        story.submit("cut short", 1, Work::Reset);
        for at in 0..times {
            story.effect(1, "reset", 12 + at, 13 + at);
        }
        story.forget("ended", 20);
        story.forget("cut short", 20);
        story.reset("later", 1, 30).not_before = Some(time(30));
        assert_eq!(judge(&story.0).doubted_after_result, 1);
        assert_eq!(story.breaches(), breaches);
    }
}

#[test]
fn a_flush_explains_a_stopped_vm_only_if_a_forgotten_job_left_it_so() {
    for (effects, breaches) in [(&["shutdown"][..], vec![]), (&["shutdown", "start"], vec![WrongResult])] {
        let mut story = Story::flushed();
        story.submit("cycle", 1, Work::PowerCycle);
        for (at, kind) in (1..).zip(effects) {
            story.effect(1, kind, at, at + 1);
        }
        story.forget("cycle", 10);
        story.submit("next", 1, Work::Reset);
        story.event("next", Status::Failed, 20).code = Some(Code::InvalidState);
        assert_eq!(story.breaches(), breaches);
    }
}

#[test]
fn a_job_must_wait_for_its_dependency_to_succeed() {
    let mut story = Story::new();
    story.reset("a", 1, 0);
    story.reset("b", 2, 5).after = Some("a".into());
    assert_eq!(story.breaches(), [Dependency]);

    let mut story = Story::new();
    story.doomed("a", 1, 0);
    story.reset("b", 2, 5).after = Some("a".into());
    assert_eq!(story.breaches(), [WrongResult, Dependency]);
}

#[test]
fn a_job_must_wait_for_its_time() {
    let mut story = Story::new();
    story.reset("a", 1, 0).not_before = Some(time(2));
    assert_eq!(story.breaches(), [TooEarly]);
}

#[test]
fn a_batch_must_keep_to_max_parallel_and_wait_for_its_canary() {
    for settings in [batch(1, 0), batch(2, 1)] {
        let mut story = Story::new();
        story.reset("a", 1, 0).batch = settings.clone();
        story.reset("b", 2, 5).batch = settings;
        assert_eq!(story.breaches(), [BatchLimit]);
    }
}
