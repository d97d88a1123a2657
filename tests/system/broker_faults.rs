//! A RabbitMQ that restarts, blocks, loses a node or times consumers out.

use lapin::{
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};
use vmjobs_tests::{
    servers::{Broker, BrokerOptions, Proxy, shared},
    wait::until_true,
};

use super::lab::{Lab, act, assert_succeeded, snapshot};

/// One test, since a broker takes many seconds to start.
#[tokio::test]
async fn a_worker_on_amqps_rides_out_an_absent_broker_an_alarm_a_consumer_timeout_and_a_restart_with_new_certificates()
 {
    let mut options = BrokerOptions::mutual_tls();
    options.config.push("consumer_timeout = 2000".into());
    let broker = Broker::start_with(options).await;
    // Otherwise the broker looks for timed-out consumers only once a minute.
    broker.ctl(&["eval", "application:set_env(rabbit, channel_tick_interval, 500)."]).await;
    let mut lab = Lab::new().await;
    lab.site.set("amqp_url", broker.url());
    let plain = lab.site.plain().await;
    let door = Proxy::start(&broker.tls_url()).await;
    lab.site.set("amqp_url", door.url()).set("amqp_ca_file", broker.ca_file().to_str().unwrap());
    let [certificate, key] = broker.client_certificate();
    lab.site.set("amqp_cert_file", certificate).set("amqp_key_file", key);

    door.refuse();
    let worker = lab.site.launch().await;
    worker.logged("not admitting").await;
    assert!(!worker.is_ready().await);
    door.resume();
    worker.ready().await;

    // No message is held unacknowledged while a job runs, so the broker's timeout does not matter.
    lab.sim.controls.tasks.set_duration(std::time::Duration::from_secs(4));
    assert_succeeded(&plain.run(act("slow", "web-1", "reset")).await);
    lab.sim.controls.tasks.set_duration(std::time::Duration::ZERO);

    let task = lab.sim.controls.tasks.hold_next();
    plain.submit(snapshot("under-alarm", "web-1", "first")).await;
    task.started().await;
    broker.raise_memory_alarm().await;
    // The worker has nothing to publish, and still names the alarm while it lasts.
    worker.logged("short of memory").await;
    let (status, reason) = worker.get("/readyz").await;
    assert!(status == 503 && reason.contains("short of memory"), "{status}: {reason}");
    task.finish();
    broker.clear_memory_alarm().await;
    assert_succeeded(&plain.result("under-alarm").await);

    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all([act("across-restart", "web-1", "reset"), snapshot("behind", "web-1", "second")]).await;
    task.started().await;
    broker.kill().await;
    task.finish();
    broker.rotate_certificates();
    broker.restart().await;
    assert_succeeded(&plain.result("across-restart").await);
    assert_succeeded(&plain.result("behind").await);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot", "reset", "snapshot"]);
}

#[tokio::test]
async fn a_job_outlasts_more_redeliveries_than_the_brokers_default_limit() {
    let lab = Lab::new().await;
    let (worker, plain) = lab.start().await;
    worker.terminate().await;
    plain.submit(act("k", "web-1", "reset")).await;
    for _ in 0..25 {
        let connection = lapin::Connection::connect(&shared().amqp_url, Default::default()).await.unwrap();
        let (channel, queue) =
            (connection.create_channel().await.unwrap(), format!("{}.intake", lab.site.namespace));
        let consumer =
            channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default());
        let mut consumer = consumer.await.unwrap();
        vmjobs_tests::wait::within("a delivery", futures::StreamExt::next(&mut consumer))
            .await
            .unwrap()
            .unwrap();
        connection.close(200, "".into()).await.unwrap();
    }
    let _worker = lab.site.worker().await;
    assert_succeeded(&plain.result("k").await);
}

#[tokio::test]
async fn the_broker_holds_a_copy_until_the_result_is_out_and_duplicates_add_none() {
    let mut lab = Lab::new().await;
    let (first, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all(std::iter::repeat_n(act("k", "web-1", "reset"), 20)).await;
    task.started().await;
    assert_succeeded(&plain.run(act("behind-them", "web-2", "read")).await);
    first.terminate().await;
    // Each job's admission left one, and so did the write.
    let hold = format!("{}.hold", lab.site.namespace);
    assert_eq!(plain.depth("hold").await, 3);
    for _ in 0..3 {
        plain.take(&hold).await;
    }
    while plain.depth("marks").await > 0 {
        plain.take(&format!("{}.marks", lab.site.namespace)).await;
    }

    // This broker is as good as new, so it is given a copy again.
    lab.site.set("audit_interval", "200ms");
    let second = lab.site.worker().await;
    for in_hold in [1, 0, 1, 0, 1] {
        until_true("the copy to go round", async || plain.depth("hold").await == in_hold).await;
        if in_hold == 1 {
            second.freeze();
        } else {
            second.thaw();
        }
    }
    second.thaw();

    task.finish();
    assert_succeeded(&plain.result("k").await);
    second.terminate().await;
    let _third = lab.site.worker().await;
    until_true("the copy to go", async || plain.depth("hold").await + plain.depth("audit").await == 0).await;
}

#[tokio::test]
async fn a_subscribers_full_queue_holds_up_no_result() {
    let lab = Lab::new().await;
    let (_worker, plain) = lab.start().await;
    let mut full = FieldTable::default();
    full.insert("x-max-length".into(), AMQPValue::LongInt(0));
    full.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    let (channel, options) =
        (plain.channel().await, QueueDeclareOptions { exclusive: true, ..Default::default() });
    let queue = channel.queue_declare("".into(), options, full).await.unwrap();
    let events = format!("{}.events", lab.site.namespace);
    channel
        .queue_bind(
            queue.name().clone(),
            events.into(),
            "#".into(),
            Default::default(),
            FieldTable::default(),
        )
        .await
        .unwrap();

    for key in ["first", "second"] {
        assert_succeeded(&plain.run(act(key, "web-1", "reset")).await);
    }
    assert_eq!(plain.results("first").len(), 1);
}
