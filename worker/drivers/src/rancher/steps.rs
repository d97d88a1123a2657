//! Storing a change to a pool. Steps are a stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vmjobs_engine::{Call, Fault, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Period};

use super::api::{self, CLUSTER, POOLS};
use super::machines::Machines;
use super::observe::{is_superseded, subject, superseded};
use crate::kube::object::{get, named};
use crate::kube::{Client, Write};

/// How long Rancher gets to take up a new machine config, unless the job gives a timeout.
const TAKE_UP_TIME: Period = Period(Duration::from_secs(5 * 60));

/// One write to a Cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// Stores the cluster's pools, with one of them changed.
    Store {
        /// The patch.
        write: Write,
        /// The machine template that the change does away with. Until it is gone the pool looks ready,
        /// so a job that waits for the pool waits for that first.
        replaces_template: Option<String>,
    },
}

impl Step {
    pub(super) async fn send(&self, client: &Client, call: &Call<'_>) -> Result<Sent, Fault> {
        let Self::Store { write, .. } = self;
        write.send(client, call).await.map(|()| self.sent(call))
    }

    pub(super) async fn probe(&self, client: &Client, call: &Call<'_>) -> Result<Probe, Fault> {
        let Self::Store { write, .. } = self;
        write.probe(client, call, self.sent(call)).await
    }

    fn sent(&self, call: &Call<'_>) -> Sent {
        let (Self::Store { replaces_template, .. }, (cluster, pool)) = (self, subject(call.job));
        match (replaces_template, call.job.params.wait_for) {
            (Some(_), Some(_)) => {
                Sent::Task(format!("machinedeployments/{}", api::deployment_name(cluster, pool)))
            }
            _ => Sent::DONE,
        }
    }

    pub(super) async fn poll(&self, client: &Client, call: &Call<'_>) -> Result<Progress, Fault> {
        let (Self::Store { replaces_template, .. }, (cluster, pool)) = (self, subject(call.job));
        let machines = Machines::of(client, cluster, pool).await?;
        if Some(machines.template()) != replaces_template.as_deref() {
            return Ok(Progress::DONE);
        }
        let cluster = client.get(&CLUSTER, cluster).await?.unwrap_or_default();
        if named(get(&cluster, &POOLS), pool).is_none_or(|pool| is_superseded(pool, call.job)) {
            return Ok(Progress::Failed(superseded().into()));
        }
        let limit = call.job.params.timeout.unwrap_or(TAKE_UP_TIME);
        if call.elapsed < limit.0 {
            return Ok(Progress::Running);
        }
        let state = format!("the change is stored, but Rancher has not taken it up within {limit}");
        Ok(Progress::Failed(Failure::new(Code::Timeout, machines.with_complaints(&cluster, state)).into()))
    }
}
