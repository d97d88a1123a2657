//! Sends events to the endpoints in the configuration, each at its own pace.

mod endpoint;
mod signature;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::sleep;
use vmjobs_plumbing::backoff::Backoff;
use vmjobs_schemas::{Event, Problem};

use self::endpoint::Answer;
pub use self::endpoint::Endpoint;
use crate::{
    broker::{Letter, Mailbox},
    config::Webhook,
    worker::Worker,
};

/// While an endpoint takes nothing, it is offered one handful of events in this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub fn check(settings: &Webhook) -> Result<(), Problem> {
    signature::sign(&settings.secret.0, "", 0, b"").map(drop).map_err(|error| Problem::at("secret", error))
}

/// Runs until the worker is stopping, or the endpoint says that it is gone.
pub async fn deliver(worker: Arc<Worker>, endpoint: Endpoint) {
    for outcome in ["delivered", "failed", "expired"] {
        worker.metrics.webhook(&endpoint.name, outcome).reset();
    }
    let mut failures: u32 = 0;
    while !worker.stopping.is_cancelled() {
        // Until then the queues may not exist, and the worker reports the cause itself.
        if worker.broker.is_up() {
            let Err(error) = session(&worker, &endpoint, &mut failures).await else { return };
            failures += 1;
            if failures.is_power_of_two() {
                tracing::warn!(webhook = %endpoint.name, error = format!("{error:#}"), "not sending events");
            }
        }
        sleep(Backoff::WORKER_RECONNECT.delay(failures.max(3))).await;
    }
}

async fn session(worker: &Worker, endpoint: &Endpoint, failures: &mut u32) -> anyhow::Result<()> {
    let mut mailbox = Mailbox::open(worker, &endpoint.name).await?;
    *failures = 0;
    let served = worker.stopping.run_until_cancelled(serve(worker, endpoint, &mut mailbox)).await;
    mailbox.close().await;
    served.unwrap_or(Ok(()))
}

async fn serve(worker: &Worker, endpoint: &Endpoint, mailbox: &mut Mailbox) -> anyhow::Result<()> {
    let mut fruitless_rounds = 0;
    loop {
        let letters = mailbox.take().await?;
        let answers = join_all(letters.iter().map(|letter| offer(worker, endpoint, letter))).await;
        let delay = |letter: &Letter, answer: &Answer| match answer {
            Answer::Done => None,
            Answer::NotNow(asked) => {
                Some(worker.config.backoff(letter.failures().saturating_add(1)).max(*asked))
            }
            Answer::Gone => Some(Duration::ZERO),
        };
        let delays: Vec<_> =
            letters.iter().zip(&answers).map(|(letter, answer)| delay(letter, answer)).collect();
        mailbox.settle(&letters.into_iter().zip(delays).collect::<Vec<_>>()).await?;

        if answers.contains(&Answer::Gone) {
            tracing::error!(webhook = %endpoint.name, "the endpoint answered 410: its events wait until a restart");
            return Ok(());
        }
        fruitless_rounds = if answers.contains(&Answer::Done) { 0 } else { fruitless_rounds + 1 };
        if fruitless_rounds > 0 {
            let longest = LONGEST_PAUSE.min(worker.config.max_retry_delay.0);
            sleep(Backoff { first: worker.config.retry_delay.0, longest }.delay(fruitless_rounds)).await;
        }
    }
}

async fn offer(worker: &Worker, endpoint: &Endpoint, letter: &Letter) -> Answer {
    let (name, settings) = (&endpoint.name, &worker.config.webhooks[&endpoint.name]);
    let event = match serde_json::from_slice::<Event>(letter.body()) {
        Ok(event) if settings.wants(&event) => event,
        _ => return Answer::Done,
    };
    if Timestamp::now()
        .duration_since(event.time)
        .try_into()
        .is_ok_and(|age: Duration| age > settings.max_age.0)
    {
        tracing::error!(webhook = %name, event = event.id, "gave up on an event that is older than max_age");
        worker.metrics.webhook(name, "expired").inc();
        return Answer::Done;
    }
    let answer = endpoint.send(&event.id, letter.body()).await;
    worker.metrics.webhook(name, if answer == Answer::Done { "delivered" } else { "failed" }).inc();
    answer
}
