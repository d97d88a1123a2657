//! `verify`: a guest that was healthy before the job must be so after it.

use std::{net::IpAddr, time::Duration};

use futures::future::join_all;
use vmjobs_schemas::{Action, Checks, Code, Failure, Job, Period, Power, Status};

use super::{Halt, Next, Run, poll_interval};
use crate::{
    driver::{Locator, Needs, Pin, View},
    record::{Check, Watch},
};

/// A guest decides how many it reports.
const MOST_ADDRESSES: usize = 8;
/// One lost packet must neither excuse a guest beforehand, nor have it restarted afterwards.
const LOOKS_BEFORE: u32 = 2;
const MISSES_IN_A_SOAK: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What the rehearsal says that the job will do to its VM.
#[derive(Clone, Copy)]
pub(super) struct Forecast {
    pub interrupts: bool,
    pub ends_running: bool,
}

impl Run<'_> {
    pub(super) fn admit_checks(&self) -> Result<(), Failure> {
        let (Some(checks), support) = (self.job.checks(), self.platform.support()) else { return Ok(()) };
        if checks.agent && !support.asks_agent {
            Err(Failure::unsupported(
                "verify.agent",
                format_args!("the {} driver cannot ask one", support.driver),
            ))
        } else if checks.connects() && self.rules.prober.is_none() {
            Err(Failure::unsupported("verify", format_args!("{} has no `verify_networks`", self.job.target)))
        } else if checks.timeout().max(checks.soak()) > self.policy.task_timeout {
            Err(Failure::invalid(
                "verify",
                "`timeout` and `soak` may each be the workers' `task_timeout` at most",
            ))
        } else {
            Ok(())
        }
    }

    /// Just before the first write: whether the guest will have to pass afterwards.
    pub(super) async fn check_before(&mut self, forecast: Forecast) -> Result<(), Halt> {
        let (job, is_asked_for) = (self.job, self.job.checks().is_some());
        // A new image need not have the old one's agent.
        let is_implied = job.verify.is_none()
            && job.batch.is_some()
            && job.action != Action::Rebuild
            && forecast.interrupts
            && self.platform.support().asks_agent;
        if self.record.check.is_some() || !(is_asked_for || is_implied) {
            return Ok(());
        }
        let excuse = match self.view.clone().flatten() {
            _ if !forecast.ends_running => Some("the VM does not run".to_owned()),
            Some(view) if !self.record.made_vm => {
                self.ailment_before(&view).await?.map(|it| format!("before the job, {it}"))
            }
            _ => None,
        };
        self.record.check = match excuse {
            None => Some(Check::Due(Watch::default())),
            Some(excuse) => is_asked_for.then_some(Check::Waived(excuse)),
        };
        Ok(())
    }

    async fn ailment_before(&self, view: &View) -> Result<Option<String>, Halt> {
        let pin = Pin { id: view.resource.id.clone(), uid: view.resource.uid.clone() };
        let locator = Locator { name: self.job.subject(), pin: Some(&pin) };
        let needs = Needs { marker: self.record.marker, guest: true, ..Needs::default() };
        let mut ailment = None;
        for _ in 0..LOOKS_BEFORE {
            let view = self.platform.read(&locator, &needs).await?.view;
            ailment = self.ailment(view.as_ref()).await;
            let is_certain =
                |view: View| !view.is_in_use() || view.agent.is_none() && checks_of(self.job).agent;
            if ailment.is_none() || view.is_none_or(is_certain) {
                break;
            }
        }
        Ok(ailment)
    }

    /// Looks at the guest as it was last read. Returns whether the job may succeed now.
    pub(super) async fn check_after(&mut self) -> Result<bool, Halt> {
        let Some(Check::Due(mut watch)) = self.record.check else { return Ok(true) };
        let (checks, view) = (checks_of(self.job), self.view.as_ref().and_then(Option::as_deref));
        if self.job.checks().is_none() && view.is_some_and(|view| view.is_in_use() && view.agent.is_none()) {
            self.record.check = Some(Check::Waived("the VM no longer has a guest agent".into()));
            return Ok(true);
        }
        let (ailment, now) = (self.ailment(view).await, self.journal.now());
        let waited = self.since(*watch.since.get_or_insert(now));
        watch.misses = if ailment.is_some() && watch.healthy_since.is_some() { watch.misses + 1 } else { 0 };
        watch.healthy_since = watch.healthy_since.or(ailment.is_none().then_some(now));
        let soaked = watch.healthy_since.map(|since| self.since(since));
        let (reason, pause) = match (ailment, soaked) {
            (None, Some(soaked)) if soaked >= checks.soak() => {
                self.record.check = Some(Check::Passed);
                return Ok(true);
            }
            (Some(ailment), None) if waited >= checks.timeout() => {
                return Ok(self.find_unhealthy(format!("after {}, {ailment}", Period(checks.timeout()))));
            }
            (Some(ailment), Some(_)) if watch.misses >= MISSES_IN_A_SOAK => {
                return Ok(self.find_unhealthy(format!("the guest was healthy at first, and then {ailment}")));
            }
            (_, Some(_)) => {
                (format!("the guest has to stay healthy for {}", Period(checks.soak())), checks.soak() / 20)
            }
            (ailment, None) => (ailment.unwrap_or_default(), poll_interval(waited)),
        };
        self.record.check = Some(Check::Due(watch));
        if self.obey() {
            return Ok(false);
        }
        self.save().await?;
        Err(Next::Wait {
            reason: format!("verify: {reason}"),
            delay: pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        }
        .into())
    }

    fn find_unhealthy(&mut self, story: String) -> bool {
        self.record.check = Some(Check::Failed);
        self.end(Status::Failed, Failure::new(Code::Unhealthy, format_args!("verify: {story}")));
        false
    }

    /// Why the guest does not pass, in our own words alone.
    async fn ailment(&self, view: Option<&View>) -> Option<String> {
        let checks = checks_of(self.job);
        let Some(view) = view.filter(|view| view.resource.power == Some(Power::Running)) else {
            return Some("the VM does not run".into());
        };
        match view.agent {
            None if checks.agent => return Some("the VM has no guest agent that can be asked".into()),
            Some(false) if checks.agent => return Some("the guest agent does not answer".into()),
            _ if !checks.connects() => return None,
            _ => {}
        }
        let Some(prober) = self.rules.prober else {
            return Some("this worker has no `verify_networks`".into());
        };
        let addresses: Vec<_> =
            addresses(view).filter(|it| prober.may_reach(*it)).take(MOST_ADDRESSES).collect();
        if addresses.is_empty() {
            return Some("the guest has no known address within `verify_networks`".into());
        }
        let http =
            checks.http.as_ref().map(|it| (it.port.map_or(80, u16::from), it.path.as_deref().or(Some("/"))));
        for (port, path) in checks.tcp.map(|port| (port.get(), None)).into_iter().chain(http) {
            let answers =
                join_all(addresses.iter().map(|address| prober.answers((*address, port).into(), path)));
            if !answers.await.contains(&true) {
                return Some(format!(
                    "port {port} {}",
                    if path.is_some() { "gives no 2xx" } else { "takes no connection" }
                ));
            }
        }
        None
    }
}

fn checks_of(job: &Job) -> &Checks {
    job.checks().unwrap_or(&Checks::AGENT)
}

/// Those that the platform knows. For want of any, as on Proxmox with no agent, those that cloud-init was given.
fn addresses(view: &View) -> impl Iterator<Item = IpAddr> {
    let reported = &view.resource.addresses;
    let settings = view.state.vm().cloud_init.value().filter(|_| reported.is_empty());
    let nics =
        settings.into_iter().flat_map(|settings| settings.addresses.values()).filter_map(|nic| nic.value());
    let given = nics.flat_map(|nic| [nic.ip.value(), nic.ip6.value()]).flatten();
    let parsed = reported.iter().chain(given).filter_map(|address| address.split('/').next()?.parse().ok());
    parsed.map(|address: IpAddr| address.to_canonical())
}
