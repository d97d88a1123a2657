//! `vmjobs-worker check`: tries each service and credential, and changes nothing.

mod broker;
mod policies;

use futures::future::join_all;
use vmjobs_drivers::CallMetrics;
use vmjobs_engine::Finding;

use self::broker::BrokerCheck;
use super::Exit;
use crate::{
    config::Config,
    store::{Error, Risks, SentinelAnswer, Store},
};

pub async fn check(config: Config) -> anyhow::Result<Exit> {
    if config.targets.is_empty() && config.amqp_url.is_none() && config.redis_url.is_none() {
        anyhow::bail!(
            "there is nothing to check: the configuration has no target, `amqp_url` or `redis_url`"
        );
    }
    let platforms = config.platforms(&CallMetrics::default())?;
    let broker = config.amqp_url.as_ref().map(|_| BrokerCheck::new(&config)).transpose()?;
    let store = config.redis_url.as_ref().map(|_| Store::new(&config)).transpose()?;
    let targets = join_all(
        platforms.iter().map(async |(name, platform)| (format!("target {name}"), platform.check().await)),
    );
    let (broker, redis, targets) = tokio::join!(check_broker(broker), check_redis(store), targets);

    let mut exit = Exit::Success;
    for (subject, findings) in
        [("RabbitMQ".into(), broker), ("Redis".into(), redis)].into_iter().chain(targets)
    {
        for finding in findings {
            let (mark, text, status) = match finding {
                Finding::Good(text) => ("ok", text, Exit::Success),
                Finding::Warning(text) => ("warning", text, Exit::Success),
                Finding::Problem(text) => ("FAILED", text, Exit::Failure),
                Finding::Unreachable(text) => ("FAILED", text, Exit::Unreachable),
            };
            println!("{mark:<8}{subject}: {text}");
            exit = exit.max(status);
        }
    }
    Ok(exit)
}

fn not_set(setting: &str) -> Finding {
    Finding::Warning(format!("`{setting}` is not set, so `apply` will work and `run` will not"))
}

async fn check_broker(broker: Option<BrokerCheck<'_>>) -> Vec<Finding> {
    let Some(broker) = broker else { return vec![not_set("amqp_url")] };
    broker.run().await
}

async fn check_redis(store: Option<Store>) -> Vec<Finding> {
    let Some(store) = store else { return vec![not_set("redis_url")] };
    let (mut findings, primary, usage) =
        tokio::join!(check_sentinels(&store), check_primary(&store), store.usage());
    findings.extend(primary);
    findings.extend(usage.ok().and_then(|usage| usage.problem()).map(Finding::Problem));
    findings
}

async fn check_sentinels(store: &Store) -> Vec<Finding> {
    let answers = store.ask_sentinels().await;
    let named: Vec<_> = answers.iter().filter_map(|answer| answer.primary.clone().ok()).collect();
    let judge = |SentinelAnswer { sentinel, primary }| match primary {
        Ok(address) => {
            let said = format!("the Sentinel at {sentinel} names {}:{}", address.0, address.1);
            if named.iter().filter(|other| **other == address).count() * 2 > named.len() {
                Finding::Good(said)
            } else {
                Finding::Problem(format!("{said}, and others name another primary"))
            }
        }
        Err(error) => redis_failed(&error),
    };
    answers.into_iter().map(judge).collect()
}

async fn check_primary(store: &Store) -> Vec<Finding> {
    match store.risks().await {
        Ok(Risks { eviction: None, no_copy: None, lesser }) if lesser.is_empty() => {
            vec![Finding::Good("it runs scripts, and nothing shows that it may forget".into())]
        }
        Ok(Risks { eviction, no_copy, lesser }) => {
            let problems = eviction.into_iter().chain(no_copy).map(Finding::Problem);
            problems.chain(lesser.into_iter().map(Finding::Warning)).collect()
        }
        Err(error) => vec![redis_failed(&error)],
    }
}

fn redis_failed(error: &Error) -> Finding {
    match error {
        Error::Unreachable(_) => Finding::Unreachable(error.reason()),
        Error::Redis(cause) if cause.is_io_error() => Finding::Unreachable(error.reason()),
        _ => Finding::Problem(error.reason()),
    }
}
