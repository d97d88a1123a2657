//! The private servers do what other tests count on.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use vmjobs_tests::{
    needs,
    servers::{Redis, RedisOptions, Sentinels, valkey_is_installed},
    wait::until_true,
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/servers");

#[tokio::test]
async fn a_killed_redis_comes_back_with_what_it_acknowledged() {
    let redis = Redis::start().await;
    redis.query::<()>(&["SET", "kept", "yes"]).await.unwrap();
    redis.kill().await;
    assert!(redis.query::<()>(&["PING"]).await.is_err());
    redis.restart().await;
    assert_eq!(redis.query::<String>(&["GET", "kept"]).await.unwrap(), "yes");
    redis.flush().await;
    assert_eq!(redis.query::<u64>(&["DBSIZE"]).await.unwrap(), 0);
}

#[tokio::test]
async fn sentinels_replace_a_killed_primary() {
    let group = Sentinels::start().await;
    let first = group.primary().await;
    first.kill().await;
    assert_ne!(group.primary().await.url(), first.url());
}

#[tokio::test]
async fn servers_go_away_with_an_owner_that_is_killed() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("servers");
    let mut owner =
        Command::new("sleep").arg("600").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let lifeline: Stdio = owner.stdout.take().unwrap().try_into().unwrap();
    let mut guard =
        Command::new(SCRIPT).arg("guard").arg(&dir).stdin(lifeline).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(guard.stdout.take().unwrap()).read_line(&mut String::new()).await.unwrap();
    assert!(Command::new(SCRIPT).arg("redis").arg(&dir).output().await.unwrap().status.success());
    let pid_file = std::fs::read_to_string(dir.join("server.pid")).unwrap();
    let pid = pid_file.split(' ').next().unwrap();
    let redis_runs = async || {
        let listed = Command::new("ps").args(["-o", "args=", "-p", pid]).output().await.unwrap();
        String::from_utf8_lossy(&listed.stdout).contains("127.0.0.1")
    };
    assert!(redis_runs().await);

    owner.kill().await.unwrap();
    until_true("the folder is gone", async || !dir.exists()).await;
    assert!(!redis_runs().await);
    assert!(guard.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_folder_with_other_files_is_neither_used_nor_removed() {
    let dir = tempfile::tempdir().unwrap();
    let precious = dir.path().join("precious");
    std::fs::write(&precious, "").unwrap();
    for action in ["redis", "guard", "remove"] {
        let output = Command::new(SCRIPT).arg(action).arg(dir.path()).output().await.unwrap();
        assert!(!output.status.success() && precious.exists(), "{action}: {output:?}");
    }
}

#[tokio::test]
async fn valkey_stands_in_for_redis() {
    let Some(()) = needs::optional("valkey", valkey_is_installed().then_some(())) else { return };
    let valkey = Redis::start_with(RedisOptions { valkey: true, ..Default::default() }).await;
    assert!(valkey.query::<String>(&["INFO", "server"]).await.unwrap().contains("valkey_version"));
}

#[tokio::test]
async fn redis_serves_tls_and_takes_other_settings() {
    let config = vec!["appendfsync everysec".into()];
    let redis = Redis::start_with(RedisOptions { config, tls: true, ..Default::default() }).await;
    vmjobs_plumbing::tls::install_crypto();
    let trusted = redis::TlsCertificates { client_tls: None, root_cert: std::fs::read(redis.ca_file()).ok() };
    let mut sealed = redis::Client::build_with_tls(redis.tls_url(), trusted).unwrap();
    let setting: [String; 2] = redis::cmd("CONFIG").arg(&["GET", "appendfsync"]).query(&mut sealed).unwrap();
    assert_eq!(setting[1], "everysec");
}
