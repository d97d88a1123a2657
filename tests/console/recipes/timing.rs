//! `not_before`, `after` and maintenance windows.

use jiff::{SignedDuration, Timestamp, civil::Weekday, tz::TimeZone};
use vmjobs_sim::proxmox::Power;
use vmjobs_tests::wait::within;

use super::file;
use crate::console::desk::{Desk, act};

const UPGRADE: &str = "submit --each lab upgrade.yaml";

fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

/// The recipe's windows, moved to the given hours from now.
fn windows(opens: i64, closes: i64) -> toml::Value {
    let clock = |hours| {
        berlin()
            .to_datetime(Timestamp::now() + SignedDuration::from_hours(hours))
            .strftime("%H:%M")
            .to_string()
    };
    let changes = [
        ("days = [\"sat\"], ", ""),
        ("from = \"22:00", &format!("from = \"{}", clock(opens))),
        ("to = \"04:00", &format!("to = \"{}", clock(closes))),
    ];
    file("target.toml", &changes).parse::<toml::Table>().unwrap()["targets"]["lab"]["windows"].clone()
}

#[tokio::test]
async fn a_job_for_later_says_when_and_holds_up_nothing() {
    let desk = Desk::new(1).await;
    desk.follow_with(UPGRADE, &[("2030", "2130")]).await.exits(0);
    desk.follow("show upgrade:lab:web-1:before")
        .await
        .exits(0)
        .says("it is scheduled for 2130-01-12T01:00:00Z");
    desk.run("show upgrade:lab:web-1:resize")
        .await
        .exits(0)
        .says("upgrade:lab:web-1:before has to succeed first");

    desk.feed("submit - --wait", act("today", "web-1", "reset")).await.exits(0);
    assert_eq!(desk.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn an_upgrade_starts_on_time_and_only_where_its_snapshot_succeeded() {
    let desk = Desk::new(2).await;
    desk.spoil(102);
    let time = Timestamp::now() + SignedDuration::from_secs(2);
    desk.follow_with(UPGRADE, &[("2030-01-12T02:00:00+01:00", &time.to_string())]).await.exits(0);
    desk.run("batch status upgrade --wait").await.exits(1).says("2 of 4 succeeded, 1 failed, 1 skipped");

    let first = desk.sim.controls.effects.all().remove(0);
    assert!(first.kind == "snapshot" && first.started_us as i64 >= time.as_millisecond() * 1000);
    assert_eq!([101, 102].map(|id| desk.sim.vm(id).unwrap().config["memory"].clone()), ["4096", "2048"]);
    let skipped = desk.run("show upgrade:lab:web-2:resize").await.exits(0).says("cancelled update");
    skipped.says("dependency_failed: after: job `upgrade:lab:web-2:before` ended failed");
}

#[tokio::test]
async fn the_recipes_window_opens_on_saturday_at_ten_in_berlin() {
    // On the days around a Saturday night, the window moves to a day when it is surely closed.
    let is_near =
        matches!(berlin().to_datetime(Timestamp::now()).weekday(), Weekday::Saturday | Weekday::Sunday);
    let (name, day) = if is_near { ("\"wed\"", Weekday::Wednesday) } else { ("\"sat\"", Weekday::Saturday) };
    let desk = Desk::with(1, &file("target.toml", &[("\"sat\"", name)])).await;
    desk.follow("submit --each lab maintenance.yaml").await.exits(0);

    let waiting = desk.job("two-sockets:lab:web-1").await["waiting"].take();
    let opens = berlin().to_datetime(waiting["until"].as_str().unwrap().parse().unwrap());
    assert_eq!((opens.weekday(), opens.hour(), opens.minute()), (day, 22, 0));
}

#[tokio::test]
async fn a_window_holds_bulk_restarts_and_abandons_no_vm_when_it_closes() {
    let mut desk = Desk::new(2).await;
    desk.site.set("targets.lab.max_concurrent", 1).set("targets.lab.windows", windows(3, 6));
    let mut desk = desk.replace_worker().await;
    desk.run("submit --each lab maintenance.yaml --dry-run").await.exits(0).says("2 would restart");
    desk.follow("submit --each lab maintenance.yaml").await.exits(0);
    desk.follow("jobs --batch two-sockets").await.exits(0).says("lab is outside its maintenance windows");
    desk.feed("submit - --wait", act("customer", "web-2", "reset")).await.exits(0);

    // A worker that starts tells Redis its windows, which is how the test opens and closes them.
    let halfway = desk.sim.controls.tasks.hold_next();
    let _opener = desk.site.set("targets.lab.windows", windows(-2, 2)).worker().await;
    within("the first VM to go down", halfway.started()).await;
    let _closer = desk.site.set("targets.lab.windows", windows(3, 6)).worker().await;
    halfway.finish();

    desk.run("show two-sockets:lab:web-1 --wait").await.exits(0);
    let vm = desk.sim.vm(101).unwrap();
    assert_eq!((vm.get("sockets"), vm.power), (Some("2"), Power::Running));
    assert_eq!(desk.effects("web-2"), ["reset"]);
}
