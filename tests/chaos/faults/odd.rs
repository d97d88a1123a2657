//! Messages that no client library would write, between the stage's jobs.

use anyhow::ensure;
use serde_json::json;
use vmjobs_schemas::Status;
use vmjobs_tests::{
    odd::{Fate, OddMessage, RawClient, not_a_job, odd_job},
    servers::Broker,
    wait::poll,
};

use super::Saboteur;
use crate::{fleet, ledger::Entries, workload::TARGET};

const MESSAGES: usize = 24;

impl Saboteur<'_> {
    /// Waits until each has met its fate, and gives the count of those that were set aside.
    pub(super) async fn send_odd_messages(&mut self, broker: &Broker) -> anyhow::Result<usize> {
        let (namespace, round) = (&self.rig.namespace, self.turn());
        let (mut raw, heard) = (RawClient::connect(&broker.url()).await?, self.ledger.lock().events.len());
        let (mut junk, mut jobs) = (Vec::new(), Vec::new());
        for number in 0..MESSAGES {
            let (key, dice) = (format!("odd-{round}-{number}"), &mut self.dice);
            let OddMessage { routing_key, properties, fate } = OddMessage::generate(dice, namespace);
            let body = match number % 3 {
                0 => junk.push_mut(not_a_job(dice)).clone(),
                1 => {
                    let vm = fleet::name(fleet::ALL.end - 1);
                    jobs.push((key.clone(), Some(fate)));
                    json!({"key": key, "target": TARGET, "vm": vm, "action": "read"}).to_string().into()
                }
                _ => {
                    jobs.push((key.clone(), None));
                    odd_job(dice, &key, TARGET)
                }
            };
            ensure!(
                raw.publish(&namespace.jobs(), &routing_key, &properties, &body).await?,
                "{key} was nacked"
            );
        }

        for (key, fate) in jobs {
            // A job with odd values may wait for the year 9999.
            let answer = |so_far: &Entries| {
                let mut events = so_far.events[heard..].iter().filter(|event| event.key == key);
                events.find(|event| fate.is_none() || event.status.is_final()).cloned()
            };
            let answer = poll(async || answer(&self.ledger.lock())).await;
            let due =
                fate.map(|fate| if fate == Fate::Admitted { Status::Succeeded } else { Status::Rejected });
            ensure!(due.is_none_or(|due| due == answer.status) || answer.is_refusal(), "{answer:?}");
        }
        let set_aside = junk.len();
        while !junk.is_empty() {
            let (_, body) = poll(async || raw.get(&namespace.dead()).await.transpose()).await?;
            if let Some(place) = junk.iter().position(|sent| *sent == body) {
                junk.swap_remove(place);
            }
        }
        Ok(set_aside)
    }
}
