use std::{fs, path::PathBuf};

use redis::{FromRedisValue, RedisResult};

use super::{
    recipe::recipe,
    sandbox::{Sandbox, script},
};
use crate::wait::{PATIENCE, until, until_true};

/// Whether [`RedisOptions::valkey`] can be used. `deploy/servers install valkey` makes it so.
pub fn valkey_is_installed() -> bool {
    script().args(["find", "valkey"]).output().is_ok_and(|output| output.status.success())
}

/// How a private [`Redis`] differs from one with `appendfsync always` and `noeviction`.
#[derive(Clone, Debug, Default)]
pub struct RedisOptions {
    /// More settings, each as a line of `redis.conf`, such as `appendonly no`. They win over the defaults.
    pub config: Vec<String>,
    /// Also serve TLS, with a certificate from a CA of its own.
    pub tls: bool,
    /// Run Valkey in place of Redis.
    pub valkey: bool,
}

/// A Redis for one test to abuse. It keeps its port and its data through restarts.
#[derive(Debug)]
pub struct Redis {
    sandbox: Sandbox,
    program: &'static str,
    port: u16,
}

impl Redis {
    /// Returns once the server accepts connections.
    pub async fn start() -> Self {
        Self::start_with(RedisOptions::default()).await
    }

    /// Like [`Self::start`], with options.
    pub async fn start_with(options: RedisOptions) -> Self {
        Self::launch(if options.valkey { "valkey" } else { "redis" }, &options.config, options.tls).await
    }

    /// One Sentinel, which watches `primary` under the name [`Sentinels::SERVICE`].
    pub async fn sentinel_of(primary: &Self) -> Self {
        let address = format!("127.0.0.1 {}", primary.port);
        let watch: Vec<_> =
            recipe("sentinel.conf").iter().map(|line| line.replace("redis-1 6379", &address)).collect();
        Self::launch("sentinel", &watch, false).await
    }

    async fn launch(program: &'static str, config: &[String], tls: bool) -> Self {
        let sandbox = Sandbox::configured(config, tls);
        Self { port: sandbox.start(program, &[]).await, sandbox, program }
    }

    /// The plain listener, which asks for no password.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The TLS listener, whose certificate [`Self::ca_file`] vouches for.
    pub fn tls_url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.port + 1)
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

    /// The server's process id.
    pub fn pid(&self) -> u32 {
        self.sandbox.pid()
    }

    /// SIGKILL.
    pub async fn kill(&self) {
        self.sandbox.signal("KILL").await;
    }

    /// Kills the server if it is running, and starts it again.
    pub async fn restart(&self) {
        self.kill().await;
        self.sandbox.start(self.program, &[]).await;
    }

    /// Copies the server's files, as a backup of its disk would.
    pub fn back_up(&self) {
        self.copy_folder("appendonlydir", "backup");
    }

    /// Kills the server, and starts it again from the last [`Self::back_up`].
    pub async fn restore(&self) {
        self.kill().await;
        self.copy_folder("backup", "appendonlydir");
        self.restart().await;
    }

    fn copy_folder(&self, from: &str, to: &str) {
        let (from, to) = (self.sandbox.dir().join(from), self.sandbox.dir().join(to));
        let _unless_it_is_the_first = fs::remove_dir_all(&to);
        fs::create_dir(&to).expect("the server's folder is writable");
        for file in fs::read_dir(from).expect("the server has its files").flatten() {
            fs::copy(file.path(), to.join(file.file_name())).expect("the file can be copied");
        }
    }

    /// Forgets every key and every script, as a server that lost its disk would.
    pub async fn flush(&self) {
        self.query::<()>(&["FLUSHALL"]).await.expect("FLUSHALL");
        self.query::<()>(&["SCRIPT", "FLUSH"]).await.expect("SCRIPT FLUSH");
    }

    /// Sends one command on a new connection.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let patient = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        redis::Cmd::new().arg(words).query_async(&mut connection).await
    }

    async fn reports(&self, section: &str, text: &str) -> bool {
        self.query::<String>(&["INFO", section]).await.is_ok_and(|info| info.contains(text))
    }
}

/// A primary with two replicas, watched by three Sentinels, all with the settings in `deploy/cluster`.
#[derive(Debug)]
pub struct Sentinels {
    /// The servers that hold data. The first starts as the primary.
    pub servers: [Redis; 3],
    /// The Sentinels themselves.
    pub sentinels: [Redis; 3],
}

impl Sentinels {
    /// The name under which the Sentinels know the primary.
    pub const SERVICE: &str = "vmjobs";

    /// Returns once a failover could succeed.
    pub async fn start() -> Self {
        let settings = recipe("redis.conf");
        let primary = Redis::launch("redis", &settings, false).await;
        let replica = [settings, vec![format!("replicaof 127.0.0.1 {}", primary.port)]].concat();
        let replica = || Redis::launch("redis", &replica, false);
        let (second, third) = tokio::join!(replica(), replica());
        // A Sentinel that finds no replica at first looks again only after ten seconds.
        for replica in [&second, &third] {
            until_true("a replica in sync", async || {
                replica.reports("replication", "master_link_status:up").await
            })
            .await;
        }

        let sentinel = || Redis::sentinel_of(&primary);
        let sentinels: [Redis; 3] = tokio::join!(sentinel(), sentinel(), sentinel()).into();
        for sentinel in &sentinels {
            until_true("the Sentinels to meet", async || {
                sentinel.reports("sentinel", "slaves=2,sentinels=3").await
            })
            .await;
        }
        Self { servers: [primary, second, third], sentinels }
    }

    /// Every Sentinel's URL.
    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::url).collect()
    }

    /// Waits until most Sentinels name a server that is up and acts as the primary.
    pub async fn primary(&self) -> &Redis {
        until("the Sentinels to elect a primary", async || self.elected().await).await
    }

    async fn elected(&self) -> Option<&Redis> {
        for server in &self.servers {
            let named = format!("address=127.0.0.1:{},", server.port);
            let mut votes = 0;
            for sentinel in &self.sentinels {
                votes += u8::from(sentinel.reports("sentinel", &named).await);
            }
            if votes >= 2 && server.reports("replication", "role:master").await {
                return Some(server);
            }
        }
        None
    }
}
