//! One pipelined connection to the primary, which also carries wake-ups.
//!
//! `ConnectionManager` would not do: it keeps a connection that has timed out or whose server has
//! been demoted, and it knows nothing of Sentinel. Nor would the crate's own Sentinel lookup: it needs `ROLE` and
//! `SENTINEL MASTERS`, which the manual's ACLs do not grant, and it opens a connection to the primary each time.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, anyhow};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion,
    PushInfo, TlsCertificates, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use secrecy::ExposeSecret;
use tokio::sync::{Mutex, Notify};
use vmjobs_plumbing::{
    secret::Secret,
    tls::{CaFile, install_crypto},
};
use vmjobs_schemas::Namespace;

use super::{error::Error, format::FORMAT, script::Script};
use crate::config::Config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
const REPLICA_TIMEOUT_MS: u32 = 2000;
/// For this long, callers share a failure to connect rather than each wait for their own.
const FAILURE_MEMORY: Duration = Duration::from_millis(100);

pub struct Connection {
    namespace: Namespace,
    url: Secret,
    sentinels: Vec<Secret>,
    primary_name: String,
    trusted_pem: Option<Vec<u8>>,
    pub(super) wait_replicas: u32,
    wakers: Arc<HashMap<String, Notify>>,
    state: Mutex<State>,
}

enum State {
    Closed,
    Failed(Instant, String),
    Open(Arc<Open>),
}

struct Open {
    connection: MultiplexedConnection,
    address: ConnectionAddr,
}

impl Connection {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let url = config.redis_url.clone().context("redis_url: this setting is required")?;
        parse(&url).map_err(|cause| anyhow!("redis_url: {cause}"))?;
        let sentinels = config.redis_sentinel_url.clone().map_or(Vec::new(), |urls| urls.0);
        for sentinel in &sentinels {
            parse(sentinel).map_err(|cause| anyhow!("redis_sentinel_url: {cause}"))?;
        }
        let ca_file =
            config.redis_ca_file.as_deref().map(CaFile::read).transpose().context("redis_ca_file")?;
        Ok(Self {
            namespace: config.namespace.clone(),
            url,
            sentinels,
            primary_name: config.redis_sentinel_primary.clone(),
            trusted_pem: ca_file.map(|file| file.pem.into_bytes()),
            wait_replicas: config.wait_replicas,
            wakers: Arc::new(config.targets.keys().map(|name| (name.to_string(), Notify::new())).collect()),
            state: Mutex::new(State::Closed),
        })
    }

    pub fn uses_sentinel(&self) -> bool {
        !self.sentinels.is_empty()
    }

    pub async fn work_announced(&self, target: &str) {
        match self.wakers.get(target) {
            Some(waker) => waker.notified().await,
            None => std::future::pending().await,
        }
    }

    /// Runs a script, and waits until enough replicas have whatever it saw or wrote.
    pub async fn evaluate(
        &self,
        script: Script,
        request: &str,
        texts: &[String],
    ) -> Result<(Vec<u8>, Vec<String>), Error> {
        let (namespace, mut pipeline) = (self.namespace.as_str(), redis::pipe());
        pipeline.cmd("EVALSHA").arg(script.hash()).arg(0).arg(namespace).arg(FORMAT).arg(request).arg(texts);
        if self.wait_replicas == 0 {
            return self.query(&pipeline).await.map(|(reply,)| reply);
        }
        // WAIT covers only this connection's writes, and a repeated script may have made none.
        pipeline.cmd("INCR").arg(format!("{namespace}:fence")).ignore();
        pipeline.cmd("WAIT").arg(self.wait_replicas).arg(REPLICA_TIMEOUT_MS);
        match self.query::<(_, u32)>(&pipeline).await? {
            (reply, replicas) if replicas >= self.wait_replicas => Ok(reply),
            (_, replicas) => Err(Error::Unusable(format!(
                "{replicas} of {} replicas confirmed a write",
                self.wait_replicas
            ))),
        }
    }

    pub async fn query<T: redis::FromRedisValue>(&self, pipeline: &redis::Pipeline) -> Result<T, Error> {
        let open = self.open().await?;
        let error = match pipeline.query_async(&mut open.connection.clone()).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        let refusals = error.clone().into_server_errors();
        let code = refusals.as_ref().and_then(|refusals| refusals.first()).map(|(_, refusal)| refusal.code());
        match code {
            Some("NO_EPOCH") => return Err(Error::NoEpoch),
            Some("EARLIER_FORMAT") => return Err(Error::EarlierFormat),
            Some("LATER_FORMAT") => return Err(Error::LaterFormat),
            None | Some("NOSCRIPT" | "READONLY" | "MASTERDOWN" | "UNBLOCKED") => self.close(&open).await,
            Some(_) => {}
        }
        Err(error.into())
    }

    /// After a planned failover the old primary goes on taking writes, which are then thrown away.
    pub async fn follow_primary(&self) {
        if self.uses_sentinel()
            && let (Ok(open), Ok(primary)) = (self.open().await, self.primary().await)
            && *primary.addr() != open.address
        {
            tracing::warn!(primary = %primary.addr(), "Sentinel has named another primary");
            self.close(&open).await;
        }
    }

    async fn close(&self, broken: &Arc<Open>) {
        let mut state = self.state.lock().await;
        if matches!(&*state, State::Open(open) if Arc::ptr_eq(open, broken)) {
            *state = State::Closed;
        }
    }

    async fn open(&self) -> Result<Arc<Open>, Error> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(open) => return Ok(open.clone()),
            State::Failed(when, cause) if when.elapsed() < FAILURE_MEMORY => {
                return Err(Error::Unusable(cause.clone()));
            }
            State::Failed(..) | State::Closed => {}
        }
        let opened = self.connect().await.map(Arc::new);
        *state = match &opened {
            Ok(open) => State::Open(open.clone()),
            Err(error) => {
                State::Failed(Instant::now(), error.to_string().trim_start_matches("Redis: ").into())
            }
        };
        opened
    }

    async fn connect(&self) -> Result<Open, Error> {
        let primary = self.primary().await?;
        let address = primary.addr().clone();
        let resp3 = primary.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let wakers = self.wakers.clone();
        let wake = move |push: PushInfo| {
            let target =
                redis::Msg::from_push_info(push).and_then(|message| message.get_payload::<String>().ok());
            target.and_then(|target| wakers.get(&target)).inspect(|waker| waker.notify_one());
            Ok::<(), ()>(())
        };
        let mut connection =
            self.connect_to(primary.set_redis_settings(resp3), options().set_push_sender(wake)).await?;
        for script in Script::ALL {
            redis::cmd("SCRIPT").arg("LOAD").arg(script.source()).exec_async(&mut connection).await?;
        }
        // A later release also tells from this channel that workers of our format are still about.
        connection.subscribe(format!("{}:wake:{FORMAT}", self.namespace)).await?;
        // Wake-ups were missed while there was no connection.
        self.wakers.values().for_each(Notify::notify_one);
        Ok(Open { connection, address })
    }

    async fn connect_to(
        &self,
        server: ConnectionInfo,
        options: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, Error> {
        install_crypto();
        let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match (&self.trusted_pem, server.addr()) {
            (Some(pem), ConnectionAddr::TcpTls { .. }) => Client::build_with_tls(
                server,
                TlsCertificates { client_tls: None, root_cert: Some(pem.clone()) },
            )?,
            _ => Client::open(server)?,
        };
        Ok(client.get_multiplexed_async_connection_with_config(&options).await?)
    }

    /// `redis_url`, with the address that the first Sentinel to answer gives in place of its own.
    async fn primary(&self) -> Result<ConnectionInfo, Error> {
        let configured = parse(&self.url).map_err(Error::Unusable)?;
        let mut failure = None;
        for sentinel in &self.sentinels {
            match self.ask(sentinel).await {
                Ok((host, port)) => {
                    let address = match configured.addr().clone() {
                        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
                        }
                        _ => ConnectionAddr::Tcp(host, port),
                    };
                    return Ok(configured.set_addr(address));
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(configured), Err)
    }

    async fn ask(&self, sentinel: &Secret) -> Result<(String, u16), Error> {
        let mut connection = self.connect_to(parse(sentinel).map_err(Error::Unusable)?, options()).await?;
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.primary_name);
        let address: Option<_> = question.query_async(&mut connection).await?;
        address
            .ok_or_else(|| Error::Unusable(format!("Sentinel knows no primary named {}", self.primary_name)))
    }
}

fn options() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT))
}

fn parse(url: &Secret) -> Result<ConnectionInfo, String> {
    let url = url.read().map_err(|error| error.to_string())?;
    let parsed = url.expose_secret().into_connection_info();
    parsed.map_err(|_| "expected a URL such as redis://127.0.0.1:6379 or rediss://…".into())
}
