//! Sentinels that are stale or silent. `redis_faults` has the failover.

use vmjobs_tests::servers::{Proxy, Redis, Sentinels};

use super::lab::{Lab, act, assert_succeeded, worker_command};

fn address(url: &str) -> &str {
    url.trim_start_matches("redis://")
}

async fn lab_behind(sentinels: Vec<String>) -> Lab {
    let mut lab = Lab::new().await;
    lab.site.set("redis_url", "redis://unused").set("redis_sentinel_url", sentinels);
    lab.site.set("redis_sentinel_primary", Sentinels::SERVICE);
    lab
}

#[tokio::test]
async fn a_sentinel_whose_primary_is_gone_or_demoted_is_passed_over_even_in_a_tie() {
    let (old, primary) = tokio::join!(Redis::start(), Redis::start());
    let (stale, right) = tokio::join!(Redis::sentinel_of(&old), Redis::sentinel_of(&primary));
    // The manual's rule for a worker's user on a Sentinel.
    let rule = ["ACL", "SETUSER", "vmjobs", "on", ">secret", "+sentinel|get-master-addr-by-name"];
    right.query::<()>(&rule).await.unwrap();
    let lab = lab_behind(vec![stale.url(), right.url().replace("//", "//vmjobs:secret@")]).await;
    let plain = lab.site.plain().await;

    // Nothing listens on this port, so the old primary stays as it is.
    let gone = Redis::start().await;
    gone.kill().await;
    old.query::<()>(&["REPLICAOF", "127.0.0.1", gone.url().rsplit(':').next().unwrap()]).await.unwrap();
    let worker = lab.site.worker().await;
    assert_succeeded(&plain.run(act("demoted", "web-1", "reset")).await);
    worker.logged(&format!("{} is a replica", address(&old.url()))).await;
    worker.terminate().await;

    old.kill().await;
    let worker = lab.site.worker().await;
    assert_succeeded(&plain.run(act("gone", "web-1", "reset")).await);

    primary.kill().await;
    for server in [old, primary] {
        worker.logged(&format!("cannot use {}", address(&server.url()))).await;
    }
}

#[tokio::test]
async fn most_sentinels_outvote_one_that_names_a_live_server_and_the_log_and_check_name_it() {
    let (old, primary) = tokio::join!(Redis::start(), Redis::start());
    let (stale, right) = tokio::join!(Redis::sentinel_of(&old), Redis::sentinel_of(&primary));
    let url = right.url();
    let (second, third, silent) = tokio::join!(Proxy::start(&url), Proxy::start(&url), Proxy::start(&url));
    let lab = lab_behind(vec![stale.url(), silent.url(), url, second.url(), third.url()]).await;
    silent.stall();

    let (worker, plain) = lab.start().await;
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
    assert_eq!(old.query::<u32>(&["DBSIZE"]).await.unwrap(), 0);
    for passed_over in [stale.url(), silent.url()] {
        worker.logged(&format!("\"sentinel\":\"{}\"", address(&passed_over))).await;
    }

    let (status, report) = worker_command(&lab, &["check"]).await;
    let lines = [
        format!("FAILED  Redis: the Sentinel at {} names {}", address(&stale.url()), address(&old.url())),
        format!("ok      Redis: the Sentinel at {} names {}", address(&right.url()), address(&primary.url())),
        format!("FAILED  Redis: cannot use {}", address(&silent.url())),
    ];
    assert!(status == 3 && lines.iter().all(|line| report.contains(line)), "{report}");
}
