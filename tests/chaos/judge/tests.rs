//! The judge is shown a good history, and then histories that are wrong in one way each.

mod story;

use vmjobs_schemas::{Code, Power, Thing, ThingKind};

use self::story::{Story, time};
use super::{Breach::*, *};
use crate::history::{Batch, Machine, Notice, Work};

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
fn a_job_with_no_result_is_lost_even_if_it_ran() {
    let mut story = Story::new();
    story.submit("never ran", 1, Work::Reset);
    story.submit("ran", 2, Work::Reset);
    story.event("ran", Status::Running, 0);
    story.effect(2, "reset", 1, 2);
    assert_eq!(story.breaches(), [Lost, Lost]);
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
    assert_eq!(story.breaches(), [Untrue, Overlapping]);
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
    assert_eq!(story.breaches(), [SuccessWithoutEffect, SuccessWithoutEffect, Untrue]);
}

#[test]
fn a_second_result_with_another_id_or_status_is_found() {
    for (status, at) in [(Status::Succeeded, 20), (Status::Failed, 11), (Status::InDoubt, 20)] {
        let mut story = Story::new();
        story.reset("a", 1, 0);
        story.event("a", status, at);
        assert_eq!(story.breaches(), [TwoResults]);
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
fn a_job_in_doubt_is_counted_and_may_have_had_its_effect_but_only_once() {
    for (times, breaches) in [(0, vec![InDoubt]), (1, vec![InDoubt]), (2, vec![Repeated, InDoubt])] {
        let mut story = Story::new();
        story.submit("cut short", 1, Work::Reset);
        for at in 0..times {
            story.effect(1, "reset", 12 + at, 13 + at);
        }
        story.doubt("cut short", 20);
        story.reset("later", 1, 30);
        assert_eq!(judge(&story.0).results[&Status::InDoubt], 1);
        assert_eq!(story.breaches(), breaches);
    }
}

#[test]
fn only_a_full_redis_explains_a_refusal_and_the_job_still_needs_its_result() {
    let expected = [(true, true, vec![]), (true, false, vec![Lost]), (false, false, vec![WrongResult])];
    for (filled, runs, breaches) in expected {
        let mut story = Story::new();
        story.0.filled = filled;
        story.event("a", Status::Rejected, 5).code = Some(Code::BacklogFull);
        if runs {
            story.reset("a", 1, 10)
        } else {
            story.submit("a", 1, Work::Reset)
        };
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

#[test]
fn a_batch_has_all_its_canaries_again_after_a_recovery_and_no_more() {
    for (recovers, last_begins, breaches) in
        [(true, 30, vec![]), (true, 25, vec![BatchLimit]), (false, 30, vec![BatchLimit])]
    {
        let mut story = Story::new();
        for (key, vm, at) in [("a", 1, 0), ("b", 2, 20), ("c", 3, 20), ("d", 4, last_begins)] {
            story.reset(key, vm, at).batch = batch(3, 2);
        }
        let (id, kind) = ("recovery".into(), "vmjobs.redis.recovered".into());
        story.0.notices.extend(recovers.then(|| Notice { id, kind, time: time(15), batch: None }));
        assert_eq!(story.breaches(), breaches);
    }
}

#[test]
fn a_job_that_interrupts_nothing_is_no_canary_for_those_that_do() {
    for (last_begins, breaches) in [(20, vec![]), (15, vec![BatchLimit])] {
        let mut story = Story::new();
        story.submit("harmless", 1, Work::Describe).batch = batch(2, 1);
        story.describe(1, "harmless", 0);
        story.event("harmless", Status::Succeeded, 2);
        story.reset("canary", 2, 10).batch = batch(2, 1);
        story.reset("last", 3, last_begins).batch = batch(2, 1);
        let mut found = story.breaches();
        found.retain(|breach| *breach == BatchLimit);
        assert_eq!(found, breaches);
    }
}

#[test]
fn a_history_of_vms_that_come_and_go_passes() {
    let mut story = Story::new();
    story.submit("stale", 1, Work::Delete).not_before = Some(time(50));
    story.delete("delete", 1, 0);
    story.submit("absent", 1, Work::Reset);
    story.event("absent", Status::Failed, 12).code = Some(Code::NotFound);
    story.submit("again", 1, Work::Delete);
    story.event("again", Status::Succeeded, 14).changed = false;
    story.create("create", 1, 20);
    story.reset("of the new one", 1, 30);
    story.event("stale", Status::Failed, 60).code = Some(Code::PreconditionFailed);
    story.0.vms.insert(1, Some(Machine { description: Some("create".into()), ..Machine::NEW }));
    story.share(2, true);
    story.submit("lender", 2, Work::Delete);
    story.event("lender", Status::Failed, 5).code = Some(Code::UnsafeChange);
    story.resize("resize", 3, 4096);
    assert_eq!(judge(&story.0).spared.into_values().collect::<Vec<_>>(), [1, 1]);
    assert_eq!(story.breaches(), []);
}

#[test]
fn a_success_is_untrue_if_the_platform_has_another_value_or_does_not_have_it_yet() {
    let mut story = Story::new();
    story.resize("other value", 1, 3072);
    story.resize("too soon", 2, 4096);
    story.0.effects[5].ended_us = Some(15_000);
    story.submit("still there", 3, Work::Delete);
    story.event("still there", Status::Succeeded, 10).changed = false;
    assert_eq!(story.breaches(), [Untrue; 3]);
}

#[test]
fn a_success_is_untrue_if_it_misreports_the_power_a_change_or_a_loss() {
    let lies: [fn(&mut Heard); 3] = [
        |result| result.power = Some(Power::Stopped),
        |result| result.changed = false,
        |result| result.destroys.push(Thing { kind: ThingKind::Vm, name: "1".into() }),
    ];
    for lie in lies {
        let mut story = Story::new();
        story.reset("a", 1, 0);
        lie(&mut story.0.events[1]);
        assert_eq!(story.breaches(), [Untrue]);
    }
}

#[test]
fn the_platforms_record_must_be_what_its_log_adds_up_to() {
    for record in [None, Some(Machine::NEW)] {
        let mut story = Story::new();
        story.resize("a", 1, 4096);
        story.0.vms.insert(1, record);
        assert_eq!(story.breaches(), [Untrue]);
    }
}

#[test]
fn a_job_may_not_say_that_a_vm_is_gone_or_replaced_when_it_is_not() {
    for code in [Code::NotFound, Code::PreconditionFailed] {
        let mut story = Story::new();
        story.delete("delete", 1, 0);
        story.create("create", 1, 10);
        story.submit("a", 1, Work::Reset);
        story.event("a", Status::Failed, 30).code = Some(code);
        assert_eq!(story.breaches(), [WrongResult]);
    }
}

#[test]
fn the_vm_and_each_volume_that_go_must_be_named() {
    for left_out in 0..2 {
        let mut story = Story::new();
        story.delete("a", 1, 0);
        story.0.events[0].destroys.remove(left_out);
        assert_eq!(story.breaches(), [Unnamed]);
    }
}

#[test]
fn a_volume_that_is_not_the_vms_alone_may_not_go_though_it_was_named_or_left_no_trace_in_the_log() {
    let mut story = Story::new();
    story.share(1, true);
    story.delete("a", 1, 0);
    assert_eq!(story.breaches(), [WrongResult, NotItsAlone]);

    let mut story = Story::new();
    story.delete("a", 1, 0);
    story.0.effects[1].detail["volumes"][0] = "ceph:vm-11-disk-0".into();
    story.0.events[0].destroys[1].name = "ceph:vm-11-disk-0".into();
    assert_eq!(story.breaches(), [NotItsAlone]);

    let mut story = Story::new();
    story.share(1, false);
    assert_eq!(story.breaches(), [NotItsAlone]);
}

#[test]
fn a_job_that_waited_may_not_harm_a_vm_that_a_later_job_made() {
    for (deletes, breaches) in [(true, vec![LaterVm]), (false, vec![WrongResult, LaterVm])] {
        let mut story = Story::new();
        let stale = if deletes { story.delete("stale", 1, 30) } else { story.reset("stale", 1, 30) };
        stale.not_before = Some(time(30));
        story.delete("delete", 1, 0);
        story.create("create", 1, 10);
        assert_eq!(story.breaches(), breaches);
    }
}

#[test]
fn a_delete_that_comes_again_after_a_restore_is_repeated() {
    let mut story = Story::new();
    story.delete("delete", 1, 0);
    story.create("create", 1, 10);
    story.effect(1, "stop", 30, 31);
    story.effect(1, "destroy", 32, 33);
    assert_eq!(story.breaches(), [Repeated, Repeated]);
}

#[test]
fn an_id_belongs_to_one_event() {
    for (key, status, at) in
        [("b", Status::Running, 0), ("a", Status::Retrying, 0), ("a", Status::Running, 3)]
    {
        let mut story = Story::new();
        story.reset("a", 1, 0);
        story.event(key, status, at).id = "a at 0".into();
        assert_eq!(story.breaches(), [IdUsedTwice]);
    }
    let mut story = Story::new();
    story.reset("a", 1, 0);
    let kind = "vmjobs.redis.recovered".into();
    story.0.notices.push(Notice { id: "a at 10".into(), kind, time: time(10), batch: None });
    assert_eq!(story.breaches(), [IdUsedTwice]);
}
