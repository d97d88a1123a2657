//! `vmjobs-worker check`: tries each service and credential, and changes nothing.

use futures::future::join_all;
use vmjobs_drivers::CallMetrics;
use vmjobs_engine::Finding;

use super::Exit;
use crate::{
    broker::Broker,
    config::Config,
    store::{Error, Risks, Store},
};

pub async fn check(config: Config) -> anyhow::Result<Exit> {
    if config.targets.is_empty() && config.amqp_url.is_none() && config.redis_url.is_none() {
        anyhow::bail!(
            "there is nothing to check: the configuration has no target, `amqp_url` or `redis_url`"
        );
    }
    let platforms = config.platforms(&CallMetrics::default())?;
    let broker = config.amqp_url.as_ref().map(|_| Broker::new(&config, "vmjobs".into())).transpose()?;
    let store = config.redis_url.as_ref().map(|_| Store::new(&config)).transpose()?;
    let targets = join_all(
        platforms.iter().map(async |(name, platform)| (format!("target {name}"), platform.check().await)),
    );
    let (broker, redis, targets) = tokio::join!(check_broker(broker), check_redis(store), targets);

    let mut exit = Exit::Success;
    for (subject, findings) in
        [("RabbitMQ".into(), vec![broker]), ("Redis".into(), redis)].into_iter().chain(targets)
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

async fn check_broker(broker: Option<Broker>) -> Finding {
    let Some(broker) = broker else { return not_set("amqp_url") };
    match broker.connect("check").await {
        Ok(connection) => {
            let _closed_or_dead = connection.close(200, "".into()).await;
            Finding::Good(format!("logged in as {}", connection.status().username()))
        }
        Err(error) if error.downcast_ref().is_some_and(vmjobs_plumbing::amqp::Error::is_transient) => {
            Finding::Unreachable(error.to_string())
        }
        Err(error) => Finding::Problem(format!("{error:#}")),
    }
}

async fn check_redis(store: Option<Store>) -> Vec<Finding> {
    let Some(store) = store else { return vec![not_set("redis_url")] };
    match store.risks().await {
        Ok(Risks { eviction: None, no_copy: None, lesser }) if lesser.is_empty() => {
            vec![Finding::Good("it runs scripts, and nothing shows that it may forget".into())]
        }
        Ok(Risks { eviction, no_copy, lesser }) => {
            let problems = eviction.into_iter().chain(no_copy).map(Finding::Problem);
            problems.chain(lesser.into_iter().map(Finding::Warning)).collect()
        }
        Err(Error::Redis(error)) if error.is_io_error() => vec![Finding::Unreachable(error.to_string())],
        Err(Error::Redis(error)) => vec![Finding::Problem(error.to_string())],
        Err(error) => vec![Finding::Problem(error.to_string())],
    }
}
