use std::path::PathBuf;

use super::{recipe::recipe, sandbox::Sandbox};

/// How a private [`Broker`] differs from the usual.
#[derive(Clone, Debug, Default)]
pub struct BrokerOptions {
    /// More lines for `rabbitmq.conf`, such as `consumer_timeout = 2000`.
    pub config: Vec<String>,
    /// Also serve AMQPS, with a certificate from a CA of its own.
    pub tls: bool,
}

impl BrokerOptions {
    /// The settings in `deploy/cluster`, except the nodes' names, and the management API.
    pub fn from_recipe() -> Self {
        let mut config = recipe("rabbitmq.conf");
        config.retain(|line| !line.starts_with("cluster_formation.classic_config.nodes."));
        config.push("management.tcp.ip = 127.0.0.1".into());
        Self { config, tls: false }
    }

    /// TLS, on which the node lets in only clients that show a certificate from its CA.
    pub fn mutual_tls() -> Self {
        let config = ["ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert = true"];
        Self { config: config.map(String::from).into(), tls: true }
    }
}

/// A RabbitMQ node for one test to abuse. It keeps its port and its data through restarts.
#[derive(Debug)]
pub struct Broker {
    sandbox: Sandbox,
    port: u16,
}

impl Broker {
    /// Returns once the node accepts connections, which takes several seconds.
    pub async fn start() -> Self {
        Self::start_with(BrokerOptions::default()).await
    }

    /// Like [`Self::start`], with options.
    pub async fn start_with(options: BrokerOptions) -> Self {
        Self::launch(&options, &[]).await
    }

    async fn launch(options: &BrokerOptions, seed: &[&str]) -> Self {
        let sandbox = Sandbox::configured(&options.config, options.tls);
        Self { port: sandbox.start("rabbitmq", seed).await, sandbox }
    }

    /// Logs in as `guest`, who may do anything.
    pub fn url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2f", self.port)
    }

    /// The TLS listener, whose certificate [`Self::ca_file`] vouches for.
    pub fn tls_url(&self) -> String {
        format!("amqps://guest:guest@127.0.0.1:{}/%2f", self.port + 1)
    }

    /// The CA's certificate, in PEM.
    pub fn ca_file(&self) -> PathBuf {
        self.sandbox.ca_file()
    }

    /// The files of a client certificate from that CA, and of its key.
    pub fn client_certificate(&self) -> [String; 2] {
        self.sandbox.client_certificate()
    }

    /// Replaces the CA and both certificates in their files. The server reads them when it restarts.
    pub fn rotate_certificates(&self) {
        self.sandbox.issue_certificates();
    }

    /// The management API, if a line of the node's settings begins with `management.`.
    pub fn management_url(&self) -> String {
        format!("http://guest:guest@127.0.0.1:{}", self.port + 1)
    }

    /// The name by which `rabbitmqctl` knows this node.
    pub fn node_name(&self) -> String {
        format!("n{}@localhost", self.port)
    }

    /// The server's process id.
    pub fn pid(&self) -> u32 {
        self.sandbox.pid()
    }

    /// SIGKILL, once the node has saved the names of its quorum queues.
    ///
    /// RabbitMQ 4.2 saves them a moment after it confirms a declaration. Killed in between, a lone node
    /// comes back with that queue empty and unusable, which says nothing about us.
    pub async fn kill(&self) {
        if self.sandbox.is_started() {
            self.ctl(&["eval", "[dets:sync(Table) || Table <- dets:all()]."]).await;
        }
        self.kill_at_once().await;
    }

    /// SIGKILL without the second or two that [`Self::kill`] takes. For queues that are not brand new.
    pub async fn kill_at_once(&self) {
        self.sandbox.signal("KILL").await;
    }

    /// A clean shutdown.
    pub async fn stop(&self) {
        self.sandbox.signal("TERM").await;
    }

    /// Kills the node if it is running, and starts it again.
    pub async fn restart(&self) {
        self.kill().await;
        self.sandbox.start("rabbitmq", &[]).await;
    }

    /// Runs `rabbitmqctl` and returns what it printed.
    pub async fn ctl(&self, arguments: &[&str]) -> String {
        self.sandbox.run("ctl", arguments).await
    }

    /// From now on the node blocks every connection that publishes.
    pub async fn raise_memory_alarm(&self) {
        self.ctl(&["set_vm_memory_high_watermark", "0.000001"]).await;
    }

    /// Lets blocked connections go on.
    pub async fn clear_memory_alarm(&self) {
        self.ctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    }
}

/// Three RabbitMQ nodes. Quorum queues carry on while any two are up.
#[derive(Debug)]
pub struct Cluster {
    /// Each can be killed and restarted on its own.
    pub nodes: [Broker; 3],
}

impl Cluster {
    /// Returns once all three have joined.
    pub async fn start() -> Self {
        Self::start_with(BrokerOptions::default()).await
    }

    /// Like [`Self::start`], with the same options on each node.
    pub async fn start_with(options: BrokerOptions) -> Self {
        Self::around(Broker::launch(&options, &[]).await, options).await
    }

    /// Has two more nodes join one that has been running alone.
    pub async fn around(seed: Broker, options: BrokerOptions) -> Self {
        let seed_dir = seed.sandbox.dir().to_string_lossy().into_owned();
        let second = Broker::launch(&options, &[&seed_dir]).await;
        let third = Broker::launch(&options, &[&seed_dir]).await;
        Self { nodes: [seed, second, third] }
    }

    /// Parts `node` from the others until [`Self::rejoin`]. Its clients still reach it.
    pub async fn cut_off(&self, node: &Broker) {
        // With another cookie for them it neither connects to them nor lets them connect.
        node.ctl(&["eval", "[{erlang:set_cookie(N, apart), erlang:disconnect_node(N)} || N <- nodes()]."])
            .await;
    }

    /// Ends [`Self::cut_off`].
    pub async fn rejoin(&self, node: &Broker) {
        for other in self.nodes.iter().filter(|other| other.port != node.port) {
            let name = other.node_name();
            let meet = format!("erlang:set_cookie('{name}', erlang:get_cookie()), net_adm:ping('{name}').");
            node.ctl(&["eval", &meet]).await;
        }
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Broker::url).collect()
    }

    /// The node that leads a quorum queue. Call it while the first node is up.
    pub async fn leader_of(&self, queue: &str) -> &Broker {
        let listing = self.nodes[0].ctl(&["list_queues", "name", "leader"]).await;
        let leader = listing.lines().find_map(|line| line.strip_prefix(queue)?.strip_prefix('\t'));
        let node = self.nodes.iter().find(|node| leader == Some(&node.node_name()));
        node.unwrap_or_else(|| panic!("no leader for {queue} in:\n{listing}"))
    }
}
