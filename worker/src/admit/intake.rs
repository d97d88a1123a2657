//! Admits jobs in the order in which they reached the broker.
//!
//! The intake queue has a single active consumer, so the broker lets one worker admit at a time. A message is
//! acknowledged only after Redis has ruled on it and the broker has confirmed whatever replaces it.

use std::sync::Arc;

use futures::future::join_all;
use lapin::{Connection, Consumer, message::Delivery};
use vmjobs_plumbing::amqp::probe::is_probe;
use vmjobs_schemas::{Code, Failure, Job, Remains, Status, api::Standing};

use super::{
    admission::{Receipt, answer, end_unrecorded, receipt},
    origin::{caller, origin, published},
    properties::refusal,
};
use crate::{
    access::Access,
    broker::{Broker, Sender, acknowledge, headers::header, next_batch},
    config::Config,
    publish::{Outgoing, Outlet},
    store::{Admission, Head, Incoming, Reply, Store, scoped},
    telemetry::Metrics,
};

pub struct Admitter {
    pub config: Arc<Config>,
    pub broker: Broker,
    pub access: Arc<Access>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
}

/// Who is told of a job's admission, before it has a result.
enum Listener {
    Nobody,
    /// The worker that relayed it.
    Relay(Reply),
    /// Its sender, who has asked for its standing.
    Sender(Reply),
}

impl Admitter {
    /// Stops at the first error: if it went on, the next job would overtake the one that failed.
    pub async fn admit(
        &self,
        consumer: &mut Consumer,
        connection: &Connection,
        epoch: &str,
    ) -> anyhow::Result<()> {
        let mut outlet = Outlet::open(connection, &self.broker, &self.store).await?;
        loop {
            let batch = next_batch(consumer).await?;
            self.metrics.admitting.set(1);
            let mut outgoing = Outgoing::new(&self.config, &self.metrics);
            let (jobs, listeners): (Vec<_>, Vec<_>) =
                batch.iter().filter_map(|delivery| self.read(delivery, &mut outgoing)).unzip();
            let (admissions, copies) = self.store.admit(epoch, &jobs.iter().collect::<Vec<_>>()).await?;
            outgoing.hold_all(&copies, self.store.marks().seen());
            let mut asked = Vec::new();
            for ((incoming, listener), admission) in jobs.into_iter().zip(listeners).zip(admissions) {
                match (listener, &admission) {
                    (Listener::Relay(relay), _) => {
                        outgoing.receipt(&receipt(&incoming.job, &admission), &relay)
                    }
                    (Listener::Sender(reply), Admission::Admitted | Admission::Duplicate) => {
                        asked.push((scoped(incoming.job.owner.as_ref(), &incoming.job.key), reply));
                    }
                    _ => {}
                }
                answer(&self.metrics, incoming, admission, &mut outgoing);
            }
            self.tell_standings(&asked, &mut outgoing).await;
            outgoing.publish(&mut outlet).await?;
            acknowledge(&batch).await?;
        }
    }

    /// These only help a person who waits, so a job that cannot be looked up goes without.
    async fn tell_standings(&self, asked: &[(String, Reply)], outgoing: &mut Outgoing<'_>) {
        let found = join_all(asked.iter().take(Standing::MOST_ASKED).map(|(id, _)| self.store.job(id))).await;
        for (found, (_, reply)) in found.into_iter().zip(asked) {
            if let Ok(Some((job, None))) = found {
                outgoing.receipt(&Standing { key: job.report.key, waiting: job.waiting }, reply);
            }
        }
    }

    /// The job in a message. Any message that is no job, or whose sender may not submit it, is dealt with here.
    fn read(&self, delivery: &Delivery, outgoing: &mut Outgoing<'_>) -> Option<(Incoming, Listener)> {
        if is_probe(delivery) {
            return None;
        }
        let seal_key = self.store.seal_key();
        let sender = Sender::of(delivery, &seal_key);
        let caller = caller(&self.access, sender.as_ref());
        let name = match self.access.local() {
            Some(_) => sender.as_ref().map(|sender| sender.name().to_owned()),
            None => caller.as_ref().ok().map(|caller| caller.name.clone()),
        };
        let mut origin = origin(delivery, &self.config, name);
        let relay = origin.reply.take_if(|_| matches!(sender, Some(Sender::Http(_))));

        let (head, failure, lacks_rights) = match Job::from_json(&delivery.data) {
            Ok(mut job) => match caller
                .inspect_err(|_| job.owner = None)
                .and_then(|caller| caller.sign(&mut job).map(|()| caller))
            {
                Ok(caller) => {
                    let asking = header(delivery, Standing::HEADER).and_then(|_| origin.reply.clone());
                    let listener = relay.map(Listener::Relay).or(asking.map(Listener::Sender));
                    let incoming = Incoming {
                        published: published(delivery),
                        redelivered: delivery.redelivered,
                        visible: caller.rights.targets.names(),
                        permitted: caller.rights.actions.names(),
                        refusal: refusal(delivery),
                        ..Incoming::new(job, origin)
                    };
                    return Some((incoming, listener.unwrap_or(Listener::Nobody)));
                }
                Err(forbidden) => (Head::of(&job, &origin), forbidden, true),
            },
            Err(problem) => {
                let (mut remains, failure) =
                    (Remains::of(&delivery.data), Failure::new(Code::InvalidJob, &problem));
                let owner = caller.as_ref().ok().and_then(|caller| caller.owner(remains.owner.take()).ok());
                remains.owner = owner.clone().flatten();
                if remains.key.is_none() {
                    tracing::warn!(%problem, "a message is no job, and goes to the dead queue");
                    self.metrics.dead_letters.inc();
                    outgoing.dead_from(delivery, sender.as_ref(), &seal_key, &problem.to_string());
                    if let Some(reply) = &origin.reply {
                        let head = Head::of_invalid(remains, &origin);
                        let mut result =
                            head.unrecorded_result(Status::Rejected, failure.into(), 0, published(delivery));
                        // With no key, nothing else tells the answers to two such messages apart.
                        result.id = uuid::Uuid::new_v4().to_string();
                        outgoing.unrecorded_reply(&result, reply);
                    }
                    return None;
                }
                let has_rights = owner.is_some()
                    && caller.is_ok_and(|caller| {
                        remains.target.as_ref().is_none_or(|target| caller.sees(target))
                            && remains
                                .action
                                .is_none_or(|action| caller.rights.actions.includes(&action.to_string()))
                    });
                (Head::of_invalid(remains, &origin), failure, !has_rights)
            }
        };
        if let Some(relay) = relay {
            outgoing.receipt(&Receipt::Refused { failure: failure.clone(), differences: Vec::new() }, &relay);
        }
        end_unrecorded(
            &self.metrics,
            head,
            (&origin, published(delivery)),
            (Status::Rejected, failure),
            lacks_rights,
            outgoing,
        );
        None
    }
}
