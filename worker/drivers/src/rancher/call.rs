//! Storing a change to a pool. Steps are a stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmjobs_engine::{Call, Fault, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Period};

use super::api::{self, CLUSTER, POOLS};
use super::fields;
use super::machines::{Machines, is_stuck};
use super::read::TAKE_UP_TIME;
use super::seen::{Seen, superseded};
use crate::kube::object::{condition, get, is_deleting, named};
use crate::kube::{Client, Write};

/// Rancher reacts within seconds. Until this has passed, a cluster's conditions may be from before a change.
const REACTION_TIME: Duration = Duration::from_secs(60);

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
        /// Likewise the cluster's `Updated` condition, if the change restarts nodes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        outdates: Option<Value>,
        /// How long Rancher gets to take the change up, if the job waits for that.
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
        let (Self::Store { replaces_template, within, .. }, (cluster, pool)) = (self, api::split(call.vm));
        if replaces_template.is_none() && within.is_none() {
            return Sent::DONE;
        }
        Sent::Task(format!("machinedeployments/{}", api::deployment_name(cluster, pool)))
    }

    /// Follows the change until Rancher has taken it up. Before that, all that a read shows is about the old pool.
    pub(super) async fn poll(&self, client: &Client, call: &Call<'_>) -> Result<Progress, Fault> {
        let Self::Store { write, replaces_template, outdates, within } = self;
        let (cluster, name) = api::split(call.vm);
        let machines = Machines::of(client, cluster, name).await?;
        let cluster = client.get(&CLUSTER, cluster).await?.unwrap_or_default();
        let written = write.applied_to(Some(&Value::Null)).unwrap_or_default();
        let is_shown = match (named(get(&written, &POOLS), name), named(get(&cluster, &POOLS), name)) {
            (None, None) => machines.deployment.as_ref().is_none_or(is_deleting),
            (Some(_), Some(pool)) if fields::write(pool, call.spec.pool()) == *pool => machines.show(pool),
            _ => return Ok(Progress::Failed(superseded().into())),
        };
        let has_old_template = Some(machines.template()) == replaces_template.as_deref();
        let has_old_status = outdates.is_some() && condition(&cluster, "Updated", true) == outdates.as_ref();
        let is_stuck = is_stuck(&cluster);
        if is_shown && !is_stuck && !has_old_template && !has_old_status {
            return Ok(Progress::DONE);
        }
        let fail = |code, state: String| {
            let state = format!("the change is stored, but Rancher {state}");
            Progress::Failed(Failure::new(code, machines.with_complaints(&cluster, state)).into())
        };
        let limit = within.unwrap_or(Period(TAKE_UP_TIME));
        Ok(match call.elapsed {
            elapsed if elapsed >= limit.0 => {
                fail(Code::Timeout, format!("has not taken it up within {limit}"))
            }
            elapsed if elapsed < REACTION_TIME => Progress::Running,
            _ if is_stuck => fail(Code::TaskFailed, "cannot apply the cluster's pools".to_owned()),
            _ if has_old_template => Progress::Running,
            // The rest shows in a read, and `wait_for` needs no slot.
            _ => Progress::DONE,
        })
    }
}
