//! `vmjobs::http`. How it resends is tested through the command, in `console/connection.rs`.

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use serde_json::json;
use vmjobs::{
    Job, Notice, Owner, Status,
    http::{Client, Error},
};
use vmjobs_tests::wait::within;

use super::rig::{TOKEN, VMS, assert_survives_killed_workers};
use crate::api::rig::{CLIENTS, Lab, reset, with};

fn job(key: &str, vm: &str) -> Job {
    Job::from_value(reset(key, vm)).unwrap()
}

#[tokio::test]
async fn it_survives_killed_workers() {
    assert_survives_killed_workers(async |urls| {
        let client = Client::builder([urls]).token(TOKEN).build().unwrap();
        for round in 1..=2 {
            let spawn = |vm: &'static str| {
                let client = client.clone();
                tokio::spawn(async move { client.submit_and_wait(&job(&format!("{vm}-{round}"), vm)).await })
            };
            let results = try_join_all(VMS.map(spawn)).await.unwrap();
            assert!(results.into_iter().all(|result| result.unwrap().status == Status::Succeeded));
        }
    })
    .await;
}

#[tokio::test]
async fn it_runs_lists_follows_and_keeps_owners_apart() {
    let mut lab = Lab::new(CLIENTS).await;
    lab.site.set("targets.lab.owner_label", "customer");
    let worker = lab.site.worker().await;
    let client = Client::builder([&worker.url]).token(TOKEN).build().unwrap();
    let mut events = client.subscribe(&[("status", "failed")]).await.unwrap();
    let give = json!({"action": "update", "spec": {"labels": {"customer": "c17"}}});
    client.submit_and_wait(&Job::from_value(with(reset("a/b?", "web-1"), give)).unwrap()).await.unwrap();

    let owners = client.for_owner("c17".parse::<Owner>().unwrap());
    for (key, vm, status) in [("own", "web-1", Status::Succeeded), ("other", "web-2", Status::Failed)] {
        assert_eq!(owners.submit_and_wait(&job(key, vm)).await.unwrap().status, status);
    }
    let Some(Ok(Notice::Event(failed))) = within("an event", events.next()).await else { panic!("no event") };
    assert_eq!(failed.result().unwrap().key.as_str(), "other");

    let keys = async |client: &Client| {
        client.jobs(&[("limit", "1")]).map_ok(|job| job.report.key.to_string()).try_collect::<Vec<_>>().await
    };
    assert_eq!(keys(&client).await.unwrap(), ["other", "own", "a/b?"]);
    assert_eq!(keys(&owners).await.unwrap(), ["other", "own"]);
    assert_eq!(owners.vms("lab", &[]).await.unwrap().vms.len(), 1);
    assert_eq!(owners.vm("lab", "web-1").await.unwrap().labels["customer"], "c17");
    assert_eq!(client.results(None).await.unwrap().results[0].result().unwrap().key.as_str(), "a/b?");
    assert!(matches!(owners.job("a/b?").await, Err(Error::Refused(problem)) if problem.code == "not_found"));
    assert!(matches!(client.job("..").await, Err(Error::Settings(_))));
}
