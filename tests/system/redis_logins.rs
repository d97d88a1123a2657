//! Redis's users and certificates, rotated under a running worker.

use vmjobs_tests::servers::{Redis, RedisOptions};

use super::lab::{Lab, act, assert_succeeded, worker_command};

#[tokio::test]
async fn a_rotated_login_is_taken_up_once_it_works_and_also_after_the_old_one_lost_its_rights() {
    let (mut lab, redis) = tokio::join!(Lab::new(), Redis::start());
    let acl = async |rules: &str| {
        let words: Vec<_> = ["ACL", "SETUSER"].into_iter().chain(rules.split(' ')).collect();
        redis.query::<()>(&words).await.unwrap();
    };
    let url_of = |user: &str| redis.url().replace("//", &format!("//{user}:secret@"));
    acl("first on >secret ~* &* +@all").await;
    let file = lab.site.file("redis-url", url_of("first"));
    lab.site.config.remove("redis_url");
    lab.site.set("redis_url_file", file.to_str().unwrap());
    let (worker, plain) = lab.start().await;
    let rotate_to = |user| std::fs::rename(lab.site.file("next", url_of(user)), &file).unwrap();

    rotate_to("second");
    worker.logged("do not work yet").await;
    assert_succeeded(&plain.run(act("as-first", "web-1", "reset")).await);

    // Redis keeps the connection of a user who may do nothing.
    acl("first -@all").await;
    worker.logged("cannot use Redis").await;
    acl("second on >secret ~* &* +@all").await;
    assert_succeeded(&plain.run(act("as-second", "web-1", "reset")).await);
    assert!(!worker.log().contains("secret"));
}

#[tokio::test]
async fn a_worker_shows_redis_a_certificate_and_takes_up_a_new_authority() {
    let options =
        RedisOptions { config: vec!["tls-auth-clients yes".into()], tls: true, ..Default::default() };
    let (mut lab, redis) = tokio::join!(Lab::new(), Redis::start_with(options));
    let check_says = async |lab: &Lab, advice: &str| {
        let (status, report) = worker_command(lab, &["check"]).await;
        assert!(status != 0 && report.contains(advice), "{report}");
    };
    lab.site.set("redis_url", redis.tls_url().replace("rediss:", "redis:"));
    check_says(&lab, "write rediss://").await;
    lab.site.set("redis_url", redis.tls_url()).set("redis_ca_file", redis.ca_file().to_str().unwrap());
    check_says(&lab, "set `redis_cert_file`").await;
    let [certificate, key] = redis.client_certificate();
    lab.site.set("redis_cert_file", certificate);
    check_says(&lab, "give both").await;

    lab.site.set("redis_key_file", key);
    let (_worker, plain) = lab.start().await;
    redis.rotate_certificates();
    redis.restart().await;
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
}
