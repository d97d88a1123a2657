//! Which workers may serve a target, and when it is down.

use serde_json::Value;
use vmjobs_drivers::DriverName;
use vmjobs_engine::Installation;
use vmjobs_schemas::{Code, Failure};
use vmjobs_tests::wait::until_true;
use vmjobs_worker::store::{Hold, Presence, Release, TargetReport, TargetVerdict, millis};

use super::desk::{Desk, LONG};

/// Of a worker that has yet to try `lab`.
pub fn undecided() -> TargetReport<'static> {
    TargetReport {
        name: "lab",
        driver: DriverName::Proxmox,
        installation: None,
        failure: None,
        replaces: None,
        record: None,
    }
}

pub fn presence<'a>(worker: &'a str, report: TargetReport<'a>) -> Presence<'a> {
    Presence { worker, lease: millis(LONG), profile: "{}", targets: vec![report], ..Presence::default() }
}

pub fn at(ids: &[&str], address: &str) -> Installation {
    Installation::new(ids.iter().map(ToString::to_string), [address.to_owned()])
}

async fn tell(desk: &Desk, worker: &str, report: TargetReport<'_>) -> TargetVerdict {
    desk.announce(&presence(worker, report)).await.unwrap().targets.remove(0)
}

async fn reaches(desk: &Desk, worker: &str, installation: Installation) -> TargetVerdict {
    tell(desk, worker, TargetReport { installation: Some(&installation), ..undecided() }).await
}

async fn fails(desk: &Desk, worker: &str) -> TargetVerdict {
    tell(desk, worker, TargetReport { failure: Some("it broke"), ..undecided() }).await
}

async fn gets_a_job(desk: &Desk, worker: &str) -> bool {
    !desk.claim("lab", worker, 1, LONG).await.unwrap().0.claims.is_empty()
}

async fn health_events(desk: &Desk) -> Vec<String> {
    let keys = desk.send_events().await.into_iter().map(|event| event.routing_key());
    keys.filter(|key| key.starts_with("target.")).collect()
}

#[tokio::test]
async fn a_target_is_down_only_while_no_worker_can_use_it() {
    let desk = Desk::new("").await;
    desk.add("job", "a", Value::Null).await;
    tell(&desk, "slow", undecided()).await;
    assert!(fails(&desk, "bad").await.up);
    assert!(reaches(&desk, "slow", at(&["x"], "one")).await.up);
    assert!(!gets_a_job(&desk, "bad").await);
    let [claim] = desk.expect(["job"]).await;
    let failure = Failure::new(Code::Unreachable, "it broke");
    desk.release(&claim.lease_id, &Release::TargetDown(failure)).await.unwrap();
    assert_eq!(desk.targets().await.unwrap()[0].workers_out[0].worker, "bad");
    assert_eq!(health_events(&desk).await, [""; 0]);

    assert!(!fails(&desk, "slow").await.up && !fails(&desk, "slow").await.up);
    let view = desk.view("job").await;
    assert_eq!((view.waiting.unwrap().message.as_str(), view.report.attempts), ("lab is down: it broke", 0));
    assert!(!tell(&desk, "new", undecided()).await.up);

    assert!(reaches(&desk, "new", at(&["x"], "one")).await.up);
    assert!(gets_a_job(&desk, "new").await);
    desk.leave("new").await.unwrap();
    assert_eq!(health_events(&desk).await, ["target.down.lab", "target.up.lab", "target.down.lab"]);
}

#[tokio::test]
async fn only_a_worker_that_has_settled_takes_another_for_dead() {
    let (desk, ours) = (Desk::new("").await, at(&["x"], "one"));
    let good = presence("good", TargetReport { installation: Some(&ours), ..undecided() });
    let hold = |text: &str, length| Hold { text: text.into(), length };
    let holds = vec![hold("brief", 1), hold("lasting", millis(LONG))];
    desk.announce(&Presence { lease: 1, profile: "theirs", holds, ..good }).await.unwrap();

    let bad = presence("bad", TargetReport { failure: Some("it broke"), ..undecided() });
    until_true("its lease to end", async || !desk.announce(&bad).await.unwrap().peers[0].is_live).await;
    assert!(desk.targets().await.unwrap()[0].up);
    let roster = desk.announce(&Presence { is_settled: true, ..bad }).await.unwrap();
    assert!(roster.peers.is_empty() && !roster.targets[0].up);
    assert_eq!(roster.holds, ["lasting"]);
}

#[tokio::test]
async fn installations_are_compared_by_their_ids_and_failing_those_by_their_addresses() {
    let desk = Desk::new("").await;
    for (ids, address, is_same) in [
        (&["x"][..], "one", true),
        (&["x", "y"], "two", true),
        (&["y"], "three", true),
        (&["z"], "one", false),
        (&["z"], "four", false),
        (&[], "two", true),
        (&[], "four", false),
    ] {
        assert_eq!(
            reaches(&desk, "worker", at(ids, address)).await.out.is_none(),
            is_same,
            "{ids:?} at {address}"
        );
    }
    let other_driver = TargetReport { driver: DriverName::Gce, ..undecided() };
    assert!(
        tell(&desk, "worker", TargetReport { installation: Some(&at(&["x"], "one")), ..other_driver })
            .await
            .out
            .is_some()
    );
}

#[tokio::test]
async fn a_target_moves_only_when_told_to_and_its_old_workers_are_barred_at_once() {
    let (desk, old, new) = (Desk::new("").await, at(&["x"], "one"), at(&["y"], "two"));
    desk.add("job", "a", Value::Null).await;
    reaches(&desk, "old", old.clone()).await;
    desk.leave("old").await.unwrap();
    let refused = reaches(&desk, "new", new.clone()).await;
    assert!(!refused.up && !gets_a_job(&desk, "new").await);

    // Redis forgets, and the stranger is the first to come back.
    let (wiped, report) = (Desk::new("").await, TargetReport { installation: Some(&new), ..undecided() });
    let again =
        tell(&wiped, "new", TargetReport { record: refused.record.as_deref(), ..report.clone() }).await;
    assert_eq!(again.out, refused.out);

    assert!(reaches(&desk, "old", old.clone()).await.up);
    let moving = TargetReport { replaces: refused.out.as_ref().unwrap().split('"').nth(1), ..report };
    assert_eq!(tell(&desk, "new", moving.clone()).await.out, None);
    assert!(!gets_a_job(&desk, "old").await && gets_a_job(&desk, "new").await);

    // It is moved back, and the `replaces` that was left behind does not undo that.
    let refused = reaches(&desk, "old", old.clone()).await.out.unwrap();
    let back = TargetReport { installation: Some(&old), replaces: refused.split('"').nth(1), ..undecided() };
    assert_eq!(tell(&desk, "old", back).await.out, None);
    assert!(tell(&desk, "new", moving).await.out.is_some());
}
