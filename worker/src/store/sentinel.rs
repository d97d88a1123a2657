//! Asks the Sentinels where the primary is.
//!
//! One that was cut off, or that was left out of a change, goes on naming a server that is no primary any more. So all
//! of them are asked, and only an address that the most of them give is used.
//!
//! The crate's own lookup would not do: it believes the first that answers, and it needs `ROLE` and
//! `SENTINEL MASTERS`, which the manual's ACLs do not grant.

use std::time::Duration;

use anyhow::anyhow;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use parking_lot::Mutex;
use redis::AsyncConnectionConfig;
use tokio::time::timeout;
use vmjobs_plumbing::{secret::Secret, tls::ClientTls};

use super::{dial::Login, error::Error};
use crate::config::Config;

/// Once most have agreed, the rest cannot change the outcome. They get this long, so that their faults are logged.
const GRACE: Duration = Duration::from_millis(500);

/// A host and a port.
pub type Address = (String, u16);

pub struct Sentinels {
    urls: Vec<Secret>,
    primary_name: String,
    tls: ClientTls,
    /// What was last logged about each, so that a lasting fault is logged once.
    complaints: Mutex<Vec<Option<String>>>,
}

/// What one Sentinel said.
pub struct SentinelAnswer {
    pub sentinel: String,
    pub primary: Result<Address, Error>,
}

impl Sentinels {
    /// `None` if the configuration names none.
    pub fn new(config: &Config, tls: &ClientTls) -> anyhow::Result<Option<Self>> {
        let Some(urls) = config.redis_sentinel_url.clone().map(|urls| urls.0) else { return Ok(None) };
        for url in &urls {
            Login::read(url, tls).map_err(|cause| anyhow!("redis_sentinel_url: {cause}"))?;
        }
        let (primary_name, complaints) =
            (config.redis_sentinel_primary.clone(), vec![None; urls.len()].into());
        Ok(Some(Self { urls, primary_name, tls: tls.clone(), complaints }))
    }

    /// Waits for every one's answer.
    pub async fn ask_all(&self) -> Vec<SentinelAnswer> {
        join_all((0..self.urls.len()).map(|place| self.ask(place))).await
    }

    /// The address that the most Sentinels give or, in a tie, each in the order of the list. Never empty.
    pub async fn primaries(&self) -> Result<Vec<Address>, Error> {
        let ask = |place| async move { (place, self.ask(place).await) };
        let mut asked: FuturesUnordered<_> = (0..self.urls.len()).map(ask).collect();
        let mut answers: Vec<Option<SentinelAnswer>> = self.urls.iter().map(|_| None).collect();
        let mut named = Vec::new();
        loop {
            let is_decided = named.iter().any(|address| votes(&named, address) * 2 > self.urls.len());
            let next = if is_decided {
                timeout(GRACE, asked.next()).await.ok().flatten()
            } else {
                asked.next().await
            };
            let Some((place, answer)) = next else { break };
            answers[place] = Some(answer);
            named = answers.iter().flatten().filter_map(|answer| answer.primary.clone().ok()).collect();
        }
        let (primaries, mut failures) = (most_named(&named), Vec::new());
        for (place, answer) in answers.into_iter().enumerate() {
            let answer = answer.unwrap_or_else(|| self.unanswered(place, "it is slow or silent".into()));
            self.log_change(place, &answer, &primaries);
            failures.extend(answer.primary.err());
        }
        if primaries.is_empty() {
            Err(Error::all_of("no Sentinel names a primary", failures))
        } else {
            Ok(primaries)
        }
    }

    fn unanswered(&self, place: usize, reason: String) -> SentinelAnswer {
        let address = Login::read(&self.urls[place], &self.tls).map(|login| login.server.addr().to_string());
        let sentinel = address.unwrap_or_else(|_| format!("number {}", place + 1));
        SentinelAnswer { sentinel, primary: Err(Error::Unusable(reason)) }
    }

    async fn ask(&self, place: usize) -> SentinelAnswer {
        let login = match Login::read(&self.urls[place], &self.tls) {
            Ok(login) => login,
            Err(cause) => return self.unanswered(place, cause),
        };
        let (address, name) = (login.server.addr(), &self.primary_name);
        let asking = async {
            let mut connection = login.dial(login.server.clone(), AsyncConnectionConfig::new()).await?;
            let mut question = redis::cmd("SENTINEL");
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(name);
            question.query_async::<Option<Address>>(&mut connection).await
        };
        let primary = match asking.await {
            Ok(Some(primary)) => Ok(primary),
            Ok(None) => Err(Error::Unusable(format!("{address} knows no primary named {name}"))),
            Err(error) => Err(login.failure(address, &error)),
        };
        SentinelAnswer { sentinel: address.to_string(), primary }
    }

    fn log_change(&self, place: usize, answer: &SentinelAnswer, primaries: &[Address]) {
        let complaint = match &answer.primary {
            Ok(address) if primaries.contains(address) => None,
            Ok((host, port)) => Some(format!("it names {host}:{port} as the primary, and most do not")),
            Err(error) => Some(error.reason()),
        };
        let (last, sentinel) = (&mut self.complaints.lock()[place], answer.sentinel.as_str());
        match &complaint {
            _ if *last == complaint => {}
            Some(reason) => tracing::warn!(sentinel, reason, "passing over a Sentinel"),
            None => tracing::info!(sentinel, "the Sentinel agrees with the others again"),
        }
        *last = complaint;
    }
}

fn votes(named: &[Address], address: &Address) -> usize {
    named.iter().filter(|other| *other == address).count()
}

fn most_named(named: &[Address]) -> Vec<Address> {
    let most = named.iter().map(|address| votes(named, address)).max();
    let mut winners = Vec::new();
    for address in named {
        if Some(votes(named, address)) == most && !winners.contains(address) {
            winners.push(address.clone());
        }
    }
    winners
}
