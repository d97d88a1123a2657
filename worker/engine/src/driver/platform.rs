//! A [`Driver`] with its types erased, so that one loop and one test harness serve them all.

use std::{any::Any, collections::BTreeSet};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use vmjobs_schemas::{Code, Failure, Spec, VmSpec, spec::WantedPower};

use super::{
    Call, Driver, Fault, Finding, Installation, Listed, Locator, Needs, Node, Plan, Prepared, Probe,
    Progress, Provenance, Request, Sent, Support, View, Whereabouts,
};
use crate::changes::json;

/// What a driver saw, or expects to see.
pub struct Observation {
    /// The VM, if there is one.
    pub view: Option<View>,
    seen: Box<dyn Any + Send + Sync>,
}

/// [`Driver`], with steps as JSON. Every driver is one, and its methods are documented there.
#[async_trait]
#[allow(missing_docs)]
pub trait Platform: Send + Sync {
    fn support(&self) -> &'static Support;
    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Observation, Fault>;
    fn view_deleted(&self, seen: &Observation) -> Option<View>;
    fn boot_slot(&self, seen: &Observation, spec: &VmSpec) -> Option<String>;
    fn translate(&self, request: &Request<'_, Value>, seen: &Observation) -> Result<Plan<Value>, Failure>;
    fn predict(&self, step: &Value, call: &Call<'_>, seen: &Observation) -> Result<Observation, Failure>;
    fn took_effect(&self, request: &Request<'_, Value>, seen: &Observation) -> Result<Option<bool>, Failure>;
    fn start_again(&self, seen: &Observation) -> Option<Value>;
    fn wanted_power(&self, spec: &Spec, seen: &Observation) -> Result<Option<WantedPower>, Failure>;
    async fn prepare(&self, step: &mut Value, call: &Call<'_>) -> Result<Prepared, Fault>;
    async fn send(&self, step: &Value, call: &Call<'_>) -> Result<Sent, Fault>;
    async fn poll(&self, step: &Value, task: &str, call: &Call<'_>) -> Result<Progress, Fault>;
    async fn probe(&self, step: &Value, call: &Call<'_>) -> Result<Probe, Fault>;
    async fn provenance(&self, image: &str) -> Result<Provenance, Fault>;
    async fn ping(&self) -> Result<(), Fault>;
    async fn installation(&self) -> Result<Installation, Fault>;
    async fn check(&self) -> Vec<Finding>;
    async fn list(&self) -> Result<Vec<Listed>, Fault>;
    async fn nodes(&self, storages: Option<&BTreeSet<String>>) -> Result<Vec<Node>, Fault>;
    async fn whereabouts(&self) -> Result<Whereabouts, Fault>;
}

#[async_trait]
impl<D: Driver> Platform for D {
    fn support(&self) -> &'static Support {
        D::SUPPORT
    }

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Observation, Fault> {
        Ok(observation(self, Driver::read(self, vm, needs).await?))
    }

    fn view_deleted(&self, seen: &Observation) -> Option<View> {
        Driver::view_deleted(self, own::<D>(seen))
    }

    fn boot_slot(&self, seen: &Observation, spec: &VmSpec) -> Option<String> {
        Driver::boot_slot(self, own::<D>(seen), spec)
    }

    fn translate(&self, request: &Request<'_, Value>, seen: &Observation) -> Result<Plan<Value>, Failure> {
        let plan =
            with_typed_steps::<D, _>(request, |request| Driver::translate(self, request, own::<D>(seen)))?;
        Ok(plan?.map(json))
    }

    fn predict(&self, step: &Value, call: &Call<'_>, seen: &Observation) -> Result<Observation, Failure> {
        let mut seen = own::<D>(seen).clone();
        Driver::predict(self, &typed::<D>(step)?, call, &mut seen);
        Ok(observation(self, seen))
    }

    fn took_effect(&self, request: &Request<'_, Value>, seen: &Observation) -> Result<Option<bool>, Failure> {
        with_typed_steps::<D, _>(request, |request| Driver::took_effect(self, request, own::<D>(seen)))
    }

    fn start_again(&self, seen: &Observation) -> Option<Value> {
        Driver::start_again(self, own::<D>(seen)).map(json)
    }

    fn wanted_power(&self, spec: &Spec, seen: &Observation) -> Result<Option<WantedPower>, Failure> {
        Driver::wanted_power(self, spec, own::<D>(seen))
    }

    async fn prepare(&self, step: &mut Value, call: &Call<'_>) -> Result<Prepared, Fault> {
        let mut noted = typed::<D>(step)?;
        let prepared = Driver::prepare(self, &mut noted, call).await?;
        *step = json(noted);
        Ok(prepared)
    }

    async fn send(&self, step: &Value, call: &Call<'_>) -> Result<Sent, Fault> {
        Driver::send(self, &typed::<D>(step)?, call).await
    }

    async fn poll(&self, step: &Value, task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        Driver::poll(self, &typed::<D>(step)?, task, call).await
    }

    async fn probe(&self, step: &Value, call: &Call<'_>) -> Result<Probe, Fault> {
        Driver::probe(self, &typed::<D>(step)?, call).await
    }

    async fn provenance(&self, image: &str) -> Result<Provenance, Fault> {
        Driver::provenance(self, image).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        Driver::ping(self).await
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        Driver::installation(self).await
    }

    async fn check(&self) -> Vec<Finding> {
        Driver::check(self).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        Driver::list(self).await
    }

    async fn nodes(&self, storages: Option<&BTreeSet<String>>) -> Result<Vec<Node>, Fault> {
        Driver::nodes(self, storages).await
    }

    async fn whereabouts(&self) -> Result<Whereabouts, Fault> {
        Driver::whereabouts(self).await
    }
}

fn typed<D: Driver>(step: &Value) -> Result<D::Step, Failure> {
    // The error could quote the step, which may hold a secret.
    D::Step::deserialize(step).map_err(|_| {
        let driver = D::SUPPORT.driver;
        Failure::new(Code::Unsupported, format_args!("the job was begun by another driver than {driver}"))
    })
}

fn with_typed_steps<D: Driver, T>(
    request: &Request<'_, Value>,
    ask: impl FnOnce(&Request<'_, D::Step>) -> T,
) -> Result<T, Failure> {
    let Request { op, vm, done, stopped_for_now, reverting, wants_running, options, marker, started } =
        *request;
    let done = done.iter().map(typed::<D>).collect::<Result<Vec<_>, _>>()?;
    Ok(ask(&Request {
        op,
        vm,
        done: &done,
        stopped_for_now,
        reverting,
        wants_running,
        options,
        marker,
        started,
    }))
}

fn observation<D: Driver>(driver: &D, seen: D::Seen) -> Observation {
    Observation { view: driver.view(&seen), seen: Box::new(seen) }
}

fn own<D: Driver>(observation: &Observation) -> &D::Seen {
    observation.seen.downcast_ref().expect("a driver is given only its own observations")
}
