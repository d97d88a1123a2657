//! A [`Driver`] with its types erased, so that one loop and one test harness serve them all.

use std::any::Any;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use vmjobs_schemas::{Code, Failure};

use crate::{
    Call, Driver, Fault, Finding, Listed, Look, Plan, Prepared, Probe, Progress, Request, Sent, Support,
    View, changes::json,
};

/// What a driver saw.
pub struct Observation {
    /// The VM, if there is one.
    pub view: Option<View>,
    observed: Box<dyn Any + Send + Sync>,
}

/// [`Driver`], with steps as JSON. Every driver is one, and its methods are documented there.
#[async_trait]
#[allow(missing_docs)]
pub trait Platform: Send + Sync {
    fn support(&self) -> &'static Support;
    async fn observe(&self, look: &Look<'_>) -> Result<Observation, Fault>;
    fn plan(&self, request: &Request<'_, Value>, observation: &Observation) -> Result<Plan<Value>, Failure>;
    async fn prepare(&self, step: &mut Value, call: &Call<'_>) -> Result<Prepared, Fault>;
    async fn send(&self, step: &Value, call: &Call<'_>) -> Result<Sent, Fault>;
    async fn poll(&self, step: &Value, task: &str, call: &Call<'_>) -> Result<Progress, Fault>;
    async fn probe(&self, step: &Value, call: &Call<'_>) -> Result<Probe, Fault>;
    async fn ping(&self) -> Result<(), Fault>;
    async fn check(&self) -> Vec<Finding>;
    async fn list(&self) -> Result<Vec<Listed>, Fault>;
}

#[async_trait]
impl<D: Driver> Platform for D {
    fn support(&self) -> &'static Support {
        D::SUPPORT
    }

    async fn observe(&self, look: &Look<'_>) -> Result<Observation, Fault> {
        let observed = Driver::observe(self, look).await?;
        Ok(Observation { view: self.view(&observed), observed: Box::new(observed) })
    }

    fn plan(&self, request: &Request<'_, Value>, observation: &Observation) -> Result<Plan<Value>, Failure> {
        let observed = observation.observed.downcast_ref().expect("a driver plans from its own observation");
        let done = request.done.iter().map(typed::<D>).collect::<Result<Vec<_>, _>>()?;
        Ok(Driver::plan(self, &request.with_done(&done), observed)?.map(json))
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

    async fn ping(&self) -> Result<(), Fault> {
        Driver::ping(self).await
    }

    async fn check(&self) -> Vec<Finding> {
        Driver::check(self).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        Driver::list(self).await
    }
}

fn typed<D: Driver>(step: &Value) -> Result<D::Step, Failure> {
    // The error could quote the step, which may hold a secret.
    D::Step::deserialize(step).map_err(|_| {
        let driver = D::SUPPORT.driver;
        Failure::new(Code::Unsupported, format_args!("the job was begun by another driver than {driver}"))
    })
}
