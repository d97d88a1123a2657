//! `retry` keeps the past, and `resolve` goes on with what is left.

use serde_json::json;
use vmjobs_schemas::{Code, Power, Status};

use super::{
    rig::{POLICY, Rig, changes_of, refusal},
    toy::{Trouble, Write},
};
use crate::{
    Next, Order,
    ReopenedBy::{Resolve, Retry},
};

#[tokio::test]
async fn changes_add_up_over_runs_and_the_first_error_stays() {
    let mut rig = Rig::with(Power::Stopped);
    rig.trouble(|write| format!("{write:?}").contains("memory").then(refusal));
    let job = json!({"action": "update", "spec": {"description": "new", "memory": "4GiB"}});
    let first = rig.apply(job).await.failure(Code::PlatformError);
    assert_eq!((changes_of(&first), &first.first_error), (vec!["description: null → new".into()], &None));

    let second = rig.reopen(Retry).await.success();
    assert_eq!(changes_of(&second), ["description: null → new", "memory: 2GiB → 4GiB"]);
    assert_eq!(second.first_error, first.error);
}

#[tokio::test]
async fn a_job_that_is_claimed_again_after_its_last_save_is_not_taken_for_a_retry() {
    let mut rig = Rig::with(Power::Running);
    rig.trouble(|_| Some(refusal()));
    let first = rig.apply(json!({"action": "stop"})).await.failure(Code::PlatformError);
    rig.trouble(|_| None);
    assert_eq!(rig.finish().await.failure(Code::PlatformError), first);
}

#[tokio::test]
async fn a_retried_create_finishes_its_own_vm() {
    let troubles: [fn(&Write) -> Option<Trouble>; 2] = [
        |write| (*write == Write::Furnish).then(refusal),
        |write| (*write == Write::Define).then_some(Trouble::TaskFails),
    ];
    for trouble in troubles {
        let mut rig = Rig::empty();
        rig.trouble(trouble);
        assert_eq!(
            rig.apply(json!({"action": "create", "spec": {"power": "running"}})).await.status,
            Status::Failed
        );
        let outcome = rig.reopen(Retry).await.success();
        assert_eq!(rig.writes(), [Write::Define, Write::Furnish, Write::Power(Power::Running)]);
        assert!(changes_of(&outcome).contains(&"power: null → running".into()));
    }
}

#[tokio::test]
async fn it_starts_anew_if_that_is_gone_and_leaves_a_later_vm_alone() {
    for is_replaced in [false, true] {
        let mut rig = Rig::empty();
        rig.trouble(|write| (*write == Write::Furnish).then(refusal));
        rig.apply(json!({"action": "create"})).await.failure(Code::PlatformError);
        if is_replaced {
            rig.vm().uid = "another".into();
            rig.reopen(Retry).await.failure(Code::AlreadyExists);
            assert_eq!(rig.writes(), [Write::Define]);
        } else {
            *rig.toy.vm.lock() = None;
            rig.reopen(Retry).await.success();
            assert_eq!(rig.writes(), [Write::Define, Write::Define, Write::Furnish]);
        }
    }
}

#[tokio::test]
async fn a_resolved_job_goes_on_with_its_remaining_steps() {
    let mut rig = Rig::with(Power::Running);
    rig.trouble(|write| (*write == Write::NewDisk).then_some(Trouble::Unanswered));
    let job = json!({"action": "rebuild", "spec": {"image": "debian", "cpu": {"cores": 4}}});
    assert_eq!(rig.apply(job).await.status, Status::InDoubt);
    assert_eq!(rig.vm().power, Power::Running);

    let outcome = rig.reopen(Resolve).await.success();
    assert_eq!(changes_of(&outcome), ["cpu.cores: 2 → 4"]);
    assert_eq!((outcome.destroys.len(), outcome.first_error.unwrap().code), (1, Code::Unanswered));
    assert_eq!(rig.writes().iter().filter(|write| **write == Write::NewDisk).count(), 1);
    assert_eq!(rig.vm().power, Power::Running);
}

#[tokio::test]
async fn a_resolved_job_interrupts_only_in_its_window_and_waits_for_it_with_no_slot() {
    for is_cancelled in [false, true] {
        let mut rig = Rig::with(Power::Running);
        rig.trouble(|write| (*write == Write::NewDisk).then_some(Trouble::Unanswered));
        let job = json!({"action": "rebuild", "spec": {"image": "debian", "cpu": {"cores": 4}}});
        assert_eq!(rig.apply(job).await.status, Status::InDoubt);
        let writes = rig.writes().len();

        rig.trouble(|_| None);
        rig.is_outside_window = true;
        rig.journal.reopen(Resolve);
        for _ in 0..3 {
            assert!(matches!(rig.claim().await, Next::Wait { reason, .. } if reason.contains("window")));
            *rig.elapsed.lock() += POLICY.task_timeout;
        }
        assert!(!rig.writes()[writes..].iter().any(|write| matches!(write, Write::Power(_))));
        assert!(!rig.journal.record().unwrap().occupies_platform());

        if is_cancelled {
            rig.journal.give(Order::Cancel);
            assert_eq!(rig.finish().await.status, Status::Cancelled);
        } else {
            rig.is_outside_window = false;
            assert_eq!(changes_of(&rig.finish().await.success()), ["cpu.cores: 2 → 4"]);
        }
        assert_eq!(rig.vm().power, Power::Running);
    }
}

#[tokio::test]
async fn resolving_repeats_no_interruption() {
    for job in [json!({"action": "reboot"}), json!({"action": "reset"}), json!({"action": "stop"})] {
        let (mut rig, mut is_first) = (Rig::with(Power::Running), true);
        rig.trouble(move |_| std::mem::take(&mut is_first).then_some(Trouble::Unanswered));
        assert_eq!(rig.apply(job.clone()).await.status, Status::InDoubt);
        let writes = rig.writes();
        rig.is_outside_window = true;
        assert!(rig.reopen(Resolve).await.success().disruptive);
        assert_eq!(rig.writes(), writes, "{job}");
    }
}

#[tokio::test]
async fn resolving_does_not_revive_a_job_that_had_already_failed() {
    let mut rig = Rig::with(Power::Running);
    rig.trouble(|write| match write {
        Write::DeleteDisk(_) => Some(refusal()),
        write => (*write == Write::Power(Power::Running)).then_some(Trouble::Unanswered),
    });
    assert_eq!(
        rig.apply(json!({"action": "delete", "params": {"force": true}})).await.status,
        Status::InDoubt
    );
    rig.reopen(Resolve).await.failure(Code::PlatformError);
    assert_eq!((rig.vm().disks.len(), rig.writes().len()), (1, 2));
}

#[tokio::test]
async fn a_resolved_job_with_no_journal_just_succeeds() {
    let mut rig = Rig::with(Power::Running);
    rig.submit(json!({"action": "reset"}));
    rig.reopen(Resolve).await.success();
    assert_eq!(rig.writes(), []);
}

#[tokio::test]
async fn a_start_that_one_run_gave_up_on_is_owed_by_the_next() {
    for by in [Retry, Resolve] {
        let mut rig = Rig::with(Power::Running);
        rig.trouble(|write| match write {
            Write::Set(..) => Some(Trouble::Unanswered),
            write => (*write == Write::Power(Power::Running)).then(refusal),
        });
        let job = json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"});
        assert_eq!(rig.apply(job).await.status, Status::InDoubt);
        rig.is_outside_window = true;
        assert_eq!(changes_of(&rig.reopen(by).await.success()), ["cpu.cores: 2 → 4"]);
        assert_eq!(rig.vm().power, Power::Running);
    }
}

#[tokio::test]
async fn a_retried_rebuild_is_finished_and_not_repeated_and_never_on_a_later_vm() {
    for is_replaced in [false, true] {
        let mut rig = Rig::with(Power::Running);
        rig.trouble(|write| matches!(write, Write::Set(..)).then(refusal));
        let job = json!({"action": "rebuild", "spec": {"image": "debian", "description": "new"}});
        rig.apply(job).await.failure(Code::PlatformError);
        if is_replaced {
            rig.vm().uid = "another".into();
            rig.reopen(Retry).await.failure(Code::PreconditionFailed);
        } else {
            assert_eq!(rig.reopen(Retry).await.success().destroys[0].name, "disk-0");
        }
        assert_eq!(rig.writes().iter().filter(|write| **write == Write::NewDisk).count(), 1);
    }
}

#[tokio::test]
async fn a_retry_knows_what_was_staged_unseen() {
    let mut rig = Rig::with(Power::Running);
    rig.trouble(|write| (*write == Write::Power(Power::Stopped)).then(refusal));
    let job = json!({"action": "update", "spec": {"cloud_init": {"user": "ops"}}, "disruption": "restart"});
    assert!(rig.apply(job).await.failure(Code::PlatformError).reboot_required);
    rig.reopen(Retry).await.success();
    assert_eq!(rig.vm().boots, 1);
}
