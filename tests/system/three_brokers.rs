//! Three real RabbitMQ nodes, with the settings in `deploy/cluster`. They take minutes, so these run only when asked:
//!
//! ```sh
//! tests/run --test service -- --ignored three_brokers::
//! ```

use futures::{StreamExt, future::try_join_all};
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use vmjobs::{Client, Job, Notice, Status};
use vmjobs_plumbing::amqp::{Brokers, topology};
use vmjobs_tests::{
    servers::{Broker, BrokerOptions, Cluster},
    wait::{PATIENCE, until_true, within},
};

use super::lab::{Lab, act, assert_succeeded, snapshot, with, worker_command};
use crate::client::rig::{StandIn, namespace, numbered_jobs};

/// Its queues are declared while the first node is still alone.
const EARLY_NAMESPACE: &str = "early";

/// Tests take turns at the one cluster, and find it whole.
async fn cluster() -> MutexGuard<'static, Cluster> {
    static CLUSTER: OnceCell<Mutex<Cluster>> = OnceCell::const_new();
    let start = async || {
        let seed = Broker::start_with(BrokerOptions::from_recipe()).await;
        let connection = seed.url().parse::<Brokers>().unwrap().connect("test", PATIENCE).await.unwrap();
        topology::declare_for_worker(&connection, &EARLY_NAMESPACE.parse().unwrap(), 100).await.unwrap();
        // The manual's user for `check`.
        seed.ctl(&["add_user", "vmjobs-check", "secret"]).await;
        seed.ctl(&["set_user_tags", "vmjobs-check", "monitoring"]).await;
        seed.ctl(&["set_permissions", "--vhost", "/", "vmjobs-check", "^$", "^$", "^$"]).await;
        Mutex::new(Cluster::around(seed, BrokerOptions::from_recipe()).await)
    };
    CLUSTER.get_or_init(start).await.lock().await
}

async fn lab_on(cluster: &Cluster) -> Lab {
    let mut lab = Lab::new().await;
    let management = cluster.nodes[1].management_url().replace("guest:guest", "vmjobs-check:secret");
    lab.site.set("amqp_url", cluster.urls()).set("amqp_management_url", management);
    lab
}

async fn until_check_says(lab: &Lab, status: i32, text: &str) {
    until_true(&format!("check to say `{text}`"), async || {
        let (found, report) = worker_command(lab, &["check"]).await;
        println!("{report}");
        found == status && report.contains(text)
    })
    .await;
}

const WHOLE: &str = "each queue is on at least 3 of 3 nodes";

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn queues_from_before_the_cluster_grow_and_check_fails_on_one_that_is_short_of_copies() {
    let cluster = cluster().await;
    let mut lab = lab_on(&cluster).await;
    lab.site.set("namespace", EARLY_NAMESPACE);
    until_check_says(&lab, 0, WHOLE).await;

    let shrink = format!(
        "rabbit_quorum_queue:delete_member(<<\"/\">>, <<\"{EARLY_NAMESPACE}.hold\">>, '{}').",
        cluster.nodes[2].node_name()
    );
    // The broker may grow it again before `check` has looked.
    until_true("check to fail", async || {
        cluster.nodes[0].ctl(&["eval", &shrink]).await;
        let (status, report) = worker_command(&lab, &["check"]).await;
        status == 1 && report.contains("early.hold is on 2 of 3 nodes")
    })
    .await;
    until_check_says(&lab, 0, WHOLE).await;
}

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn workers_and_clients_leave_the_first_node_when_it_is_cut_off() {
    let cluster = cluster().await;
    let (lab, first) = (lab_on(&cluster).await, &cluster.nodes[0]);
    let workers = [lab.site.worker().await, lab.site.worker().await];
    let builder =
        Client::builder(cluster.urls()).namespace(lab.site.namespace.parse().unwrap()).patience(PATIENCE);
    let (waiting, idle) =
        (builder.clone().build().unwrap(), builder.clone().connect(PATIENCE).await.unwrap());
    let mut notices = idle.subscribe(["job.rejected.*"]).await.unwrap();
    let job = |job| Job::from_value(with(job, serde_json::json!({"target": "lab"}))).unwrap();
    let task = lab.sim.controls.tasks.hold_next();
    let before = waiting.submit_all_and_wait(&[job(act("before", "web-1", "reset"))]).unwrap().remove(0);
    task.started().await;

    cluster.cut_off(first).await;
    task.finish();
    let (after, late) = (job(snapshot("after", "web-1", "later")), job(act("late", "web-2", "reset")));
    let newcomer = builder.build().unwrap();
    let all = async {
        tokio::join!(before, idle.submit_and_wait(&after), newcomer.submit_and_wait(&late), notices.next())
    };
    let (before, after, late, notice) = within("the results", all).await;
    assert_eq!([before, after, late].map(|result| result.unwrap().status), [Status::Succeeded; 3]);
    assert_eq!(notice.unwrap().unwrap(), Notice::Reconnected);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
    assert_eq!(lab.effects("web-2"), ["reset"]);
    for worker in workers.iter().chain([&lab.site.worker().await]) {
        worker.logged("not admitting").await;
        worker.ready().await;
    }
    until_check_says(&lab, 3, "cannot use a quorum queue").await;

    cluster.rejoin(first).await;
    until_check_says(&lab, 0, WHOLE).await;
}

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn a_worker_is_not_ready_while_the_intake_queues_only_copy_is_down() {
    let cluster = cluster().await;
    let mut lab = lab_on(&cluster).await;
    let (worker, last) = (lab.site.worker().await, &cluster.nodes[2]);
    lab.site.set("amqp_url", cluster.nodes[0].url());
    let shrink = format!(
        "[rabbit_quorum_queue:delete_member(<<\"/\">>, <<\"{}.intake\">>, N) || N <- nodes()].",
        lab.site.namespace
    );
    until_true("one copy to be left", async || {
        last.ctl(&["eval", &shrink]).await;
        worker_command(&lab, &["check"]).await.1.contains("intake is on 1 of 3 nodes")
    })
    .await;
    last.kill_at_once().await;

    let failures = || worker.log().matches("not admitting").count();
    until_true("it to notice", async || !worker.is_ready().await).await;
    let noticed = failures();
    until_true("more tries", async || {
        assert!(!worker.is_ready().await, "it is ready, and takes no jobs");
        failures() > noticed + 1
    })
    .await;

    last.restart().await;
    assert_succeeded(&lab.site.plain().await.run(act("k", "web-1", "reset")).await);
    worker.ready().await;
}

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn the_turn_to_check_redis_passes_on_when_its_holders_node_dies() {
    let cluster = cluster().await;
    let (lab, last) = (lab_on(&cluster).await, &cluster.nodes[2]);
    lab.site.worker().await.terminate().await;
    let holder = last.url().parse::<Brokers>().unwrap().connect("holder", PATIENCE).await.unwrap();
    let (channel, queue) =
        (holder.create_channel().await.unwrap(), format!("{}.checking", lab.site.namespace));
    let turn = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
    let (mut turn, worker) = (turn.await.unwrap(), lab.site.launch().await);
    within("the worker to ask for the turn", turn.next()).await.unwrap().unwrap();
    assert!(!worker.is_ready().await);

    last.kill_at_once().await;
    worker.ready().await;
    last.restart().await;
}

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn a_worker_takes_up_a_rotated_user_when_the_old_one_is_deleted() {
    let cluster = cluster().await;
    let (mut lab, node) = (lab_on(&cluster).await, &cluster.nodes[0]);
    let urls_of = |user: &str| cluster.urls().join(",").replace("guest:guest", &format!("{user}:secret"));
    for user in ["old", "new"] {
        node.ctl(&["add_user", user, "secret"]).await;
        node.ctl(&["set_permissions", user, ".*", ".*", ".*"]).await;
    }
    let (plain, file) = (lab.site.plain().await, lab.site.file("amqp-url", urls_of("old")));
    lab.site.config.remove("amqp_url");
    let worker = lab.site.set("amqp_url_file", file.to_str().unwrap()).worker().await;

    lab.site.file("amqp-url", urls_of("new"));
    node.ctl(&["delete_user", "old"]).await;
    worker.logged("not admitting").await;
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
}

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn jobs_go_on_when_the_leader_of_the_intake_queue_dies() {
    let cluster = cluster().await;
    let lab = lab_on(&cluster).await;
    let ((_first, plain), _second) = tokio::join!(lab.start(), lab.site.worker());
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit(act("before", "web-1", "reset")).await;
    task.started().await;

    let leader = cluster.leader_of(&format!("{}.intake", lab.site.namespace)).await;
    leader.kill().await;
    plain.submit(snapshot("after", "web-1", "later")).await;
    task.finish();

    assert_succeeded(&plain.result("before").await);
    assert_succeeded(&plain.result("after").await);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
    leader.restart().await;
}

#[tokio::test]
#[ignore = "needs three RabbitMQ nodes"]
async fn a_client_moves_to_another_node_when_the_leader_dies() {
    let (cluster, namespace) = (cluster().await, namespace());
    let client =
        Client::builder(cluster.urls()).namespace(namespace.clone()).patience(PATIENCE).build().unwrap();
    let jobs = numbered_jobs(1500);
    try_join_all(client.submit_all(&jobs[..100]).unwrap()).await.unwrap();
    let leader = cluster.leader_of(&namespace.intake()).await;
    assert_eq!(leader.url(), cluster.nodes[0].url(), "the node that the client is connected to");

    let (confirms, ()) =
        tokio::join!(try_join_all(client.submit_all(&jobs[100..1400]).unwrap()), leader.kill_at_once());
    confirms.unwrap();
    try_join_all(client.submit_all(&jobs[1400..]).unwrap()).await.unwrap();
    StandIn::start(&cluster.nodes[2].url(), &namespace).await.expect_numbered(1500).await;
    leader.restart().await;
}
