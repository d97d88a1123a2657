//! Storing a change to a pool. Steps are a stored format.

use serde::{Deserialize, Serialize};
use vmjobs_engine::{Call, Fault, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Period};

use super::api::{self, CLUSTER, POOLS};
use super::fields;
use super::machines::Machines;
use super::read::TAKE_UP_TIME;
use super::seen::{Seen, superseded};
use crate::kube::object::{get, named};
use crate::kube::{Client, Write};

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
        /// How long it waits for that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        within: Option<Period>,
    },
}

impl Step {
    /// What Rancher makes of the change takes minutes, and only `wait_for` looks at that.
    pub(super) fn predict(&self, seen: &mut Seen) {
        let Self::Store { write, .. } = self;
        let cluster = write.applied_to(seen.cluster.as_ref());
        *seen = Seen { cluster, name: std::mem::take(&mut seen.name), ..Seen::default() };
    }

    pub(super) async fn send(&self, client: &Client, call: &Call<'_>) -> Result<Sent, Fault> {
        let Self::Store { write, .. } = self;
        write.send(client, call).await.map(|()| self.sent(call))
    }

    pub(super) async fn probe(&self, client: &Client, call: &Call<'_>) -> Result<Probe, Fault> {
        let Self::Store { write, .. } = self;
        write.probe(client, call, self.sent(call)).await
    }

    fn sent(&self, call: &Call<'_>) -> Sent {
        let (Self::Store { replaces_template, .. }, (cluster, pool)) = (self, api::split(call.vm));
        match replaces_template {
            Some(_) => Sent::Task(format!("machinedeployments/{}", api::deployment_name(cluster, pool))),
            None => Sent::DONE,
        }
    }

    pub(super) async fn poll(&self, client: &Client, call: &Call<'_>) -> Result<Progress, Fault> {
        let (Self::Store { replaces_template, within, .. }, (cluster, pool)) = (self, api::split(call.vm));
        let machines = Machines::of(client, cluster, pool).await?;
        if Some(machines.template()) != replaces_template.as_deref() {
            return Ok(Progress::DONE);
        }
        let cluster = client.get(&CLUSTER, cluster).await?.unwrap_or_default();
        if named(get(&cluster, &POOLS), pool)
            .is_none_or(|pool| fields::write(pool, call.spec.pool()) != *pool)
        {
            return Ok(Progress::Failed(superseded().into()));
        }
        let limit = within.unwrap_or(Period(TAKE_UP_TIME));
        if call.elapsed < limit.0 {
            return Ok(Progress::Running);
        }
        let state = format!("the change is stored, but Rancher has not taken it up within {limit}");
        Ok(Progress::Failed(Failure::new(Code::Timeout, machines.with_complaints(&cluster, state)).into()))
    }
}
