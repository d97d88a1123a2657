//! One pipelined connection to the primary, which also carries wake-ups.
//!
//! `ConnectionManager` would not do: it keeps a connection that has timed out or whose server has
//! been demoted, it knows nothing of Sentinel, and it logs in for ever as it did at first.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, anyhow};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, InfoDict, ProtocolVersion, PushInfo,
    aio::MultiplexedConnection,
};
use tokio::sync::{Mutex, OnceCell};
use vmjobs_plumbing::{secret::Secret, tls::ClientTls};
use vmjobs_schemas::Namespace;

use super::{
    dial::Login,
    error::Error,
    format::FORMAT,
    mark::Marks,
    script::{Script, encode},
    sentinel::Sentinels,
    signals::Signals,
};
use crate::config::Config;

const REPLICA_TIMEOUT_MS: u32 = 2000;
/// For this long, callers share a failure to connect rather than each wait for their own.
const FAILURE_MEMORY: Duration = Duration::from_millis(100);

pub struct Connection {
    namespace: Namespace,
    url: Secret,
    tls: ClientTls,
    pub(super) sentinels: Option<Sentinels>,
    pub(super) wait_replicas: u32,
    pub(super) wakers: Arc<Signals>,
    pub(super) marks: Arc<Marks>,
    state: Mutex<State>,
}

enum State {
    Closed,
    Failed(Instant, Error),
    Open(Arc<Open>),
}

struct Open {
    connection: MultiplexedConnection,
    address: ConnectionAddr,
    login: Arc<Login>,
    subscribed: OnceCell<()>,
}

impl Connection {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let url = config.redis_url.clone().context("redis_url: this setting is required")?;
        let tls = config.redis_tls()?;
        Login::read(&url, &tls).map_err(|cause| anyhow!("redis_url: {cause}"))?;
        Ok(Self {
            namespace: config.namespace.clone(),
            sentinels: Sentinels::new(config, &tls)?,
            url,
            tls,
            wait_replicas: config.wait_replicas,
            wakers: Arc::default(),
            marks: Arc::default(),
            state: Mutex::new(State::Closed),
        })
    }

    pub fn uses_sentinel(&self) -> bool {
        self.sentinels.is_some()
    }

    /// Runs a script, and waits until enough replicas have whatever it saw or wrote.
    pub async fn evaluate(
        &self,
        script: Script,
        request: &str,
        texts: &[String],
    ) -> Result<(Vec<u8>, Vec<String>), Error> {
        let (namespace, mut pipeline) = (self.namespace.as_str(), redis::pipe());
        pipeline.cmd("EVALSHA").arg(script.hash()).arg(0).arg(namespace).arg(FORMAT).arg(request);
        pipeline.arg(self.marks.seen().as_ref().map(encode).unwrap_or_default()).arg(texts);
        if self.wait_replicas == 0 {
            return self.query(&pipeline).await.map(|(reply,)| reply);
        }
        // WAIT covers only this connection's writes, and a repeated script may have made none. A message is
        // replicated like a write, and a full Redis still takes it.
        pipeline.cmd("PUBLISH").arg(format!("{namespace}:fence")).arg("").ignore();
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
            Some("UNCHECKED") => return Err(Error::Unchecked),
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
            && let Ok(open) = self.open().await
            && let Ok(primaries) = self.primaries(&open.login).await
            && primaries.iter().all(|primary| *primary.addr() != open.address)
        {
            tracing::warn!(primary = %primaries[0].addr(), "Sentinel has named another primary");
            self.close(&open).await;
        }
    }

    /// Connects anew if the URL or a certificate has changed, since Redis keeps the connections of a user whose rights
    /// it has taken away. The old connection serves until the new one works.
    pub async fn take_up_rotation(&self) -> Result<(), Error> {
        // With no connection there is nothing to replace, and the next one reads the files anyway.
        let Ok(old) = self.open().await else { return Ok(()) };
        if self.login()?.is_same_as(&old.login) {
            return Ok(());
        }
        let new = Arc::new(self.connect().await?);
        let mut state = self.state.lock().await;
        if matches!(&*state, State::Open(open) if Arc::ptr_eq(open, &old)) {
            tracing::info!("took up the changed login or certificates for Redis");
            *state = State::Open(new);
        }
        Ok(())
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
            State::Failed(when, error) if when.elapsed() < FAILURE_MEMORY => return Err(error.clone()),
            State::Failed(..) | State::Closed => {}
        }
        let opened = self.connect().await.map(Arc::new);
        *state = match &opened {
            Ok(open) => State::Open(open.clone()),
            Err(error) => State::Failed(Instant::now(), error.clone()),
        };
        opened
    }

    fn login(&self) -> Result<Login, Error> {
        Login::read(&self.url, &self.tls).map_err(Error::Unusable)
    }

    /// `redis_url`, or the same with each address that the Sentinels give. Never empty.
    async fn primaries(&self, login: &Login) -> Result<Vec<ConnectionInfo>, Error> {
        let Some(sentinels) = &self.sentinels else { return Ok(vec![login.server.clone()]) };
        Ok(sentinels.primaries().await?.into_iter().map(|(host, port)| login.server_at(host, port)).collect())
    }

    async fn connect(&self) -> Result<Open, Error> {
        let (login, mut failures) = (Arc::new(self.login()?), Vec::<Error>::new());
        for primary in self.primaries(&login).await? {
            match self.connect_to(primary, &login).await {
                Ok(open) => {
                    failures
                        .iter()
                        .for_each(|error| tracing::warn!(%error, "a Sentinel names a stale primary"));
                    return Ok(open);
                }
                Err(error) if self.uses_sentinel() => failures.push(error),
                Err(error) => return Err(error),
            }
        }
        Err(Error::all_of("the primary that the Sentinels name does not serve", failures))
    }

    async fn connect_to(&self, server: ConnectionInfo, login: &Arc<Login>) -> Result<Open, Error> {
        let address = server.addr().clone();
        let failed = |error| login.failure(&address, &error);
        let resp3 = server.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let (wakers, marks) = (self.wakers.clone(), self.marks.clone());
        // A wake-up names a target, or says how much the broker has confirmed.
        let wake = move |push: PushInfo| {
            let message = redis::Msg::from_push_info(push);
            let text: String = message.and_then(|message| message.get_payload().ok()).unwrap_or_default();
            if !wakers.give(&text)
                && let Ok(mark) = serde_json::from_str(&text)
            {
                marks.confirm_broadcast(&mark);
            }
            Ok::<(), ()>(())
        };
        let options = AsyncConnectionConfig::new().set_push_sender(wake);
        let mut connection = login.dial(server.set_redis_settings(resp3), options).await.map_err(failed)?;

        let mut question = redis::cmd("INFO");
        question.arg("replication");
        let info: InfoDict = question.query_async(&mut connection).await.map_err(failed)?;
        if info.get::<String>("role").is_some_and(|role| role != "master") {
            return Err(Error::Unusable(format!("{address} is a replica")));
        }
        for script in Script::ALL {
            let mut load = redis::cmd("SCRIPT");
            load.arg("LOAD").arg(script.source()).exec_async(&mut connection).await.map_err(failed)?;
        }
        let open =
            Open { connection, address: address.clone(), login: login.clone(), subscribed: OnceCell::new() };
        self.subscribe(&open).await.map_err(failed)?;
        tracing::info!(%address, "connected to Redis");
        Ok(open)
    }

    /// Redis 8 refuses to subscribe while it is full. Until this succeeds, workers only look once a second.
    pub async fn subscribe_if_refused(&self) -> Result<(), Error> {
        Ok(self.subscribe(&*self.open().await?).await?)
    }

    async fn subscribe(&self, open: &Open) -> redis::RedisResult<()> {
        let subscribing = open.subscribed.get_or_try_init(async || {
            // A later release also tells from this channel that workers of our format are still about.
            open.connection.clone().subscribe(format!("{}:wake:{FORMAT}", self.namespace)).await?;
            // Wake-ups were missed until now.
            self.wakers.give_all();
            Ok::<_, redis::RedisError>(())
        });
        match subscribing.await {
            Err(error) if error.code() != Some("OOM") => Err(error),
            _ => Ok(()),
        }
    }
}
