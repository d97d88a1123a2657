//! What each VM was like at any moment, by the simulator's log.

use std::collections::HashMap;

use serde_json::Value;
use vmjobs_sim::Effect;

use super::{Breach, Case, Micros, Verdict};
use crate::history::{History, Machine};

/// Each VM's states in order, with when each came about.
pub(super) struct Platform<'a>(HashMap<&'a str, Vec<(Micros, State)>>);

#[derive(Clone)]
pub(super) struct State {
    pub machine: Option<Machine>,
    /// The place of the job that made it.
    maker: Option<usize>,
    staged_memory: Option<u32>,
}

static AT_FIRST: State = State { machine: Some(Machine::NEW), maker: None, staged_memory: None };

impl<'a> Platform<'a> {
    pub fn replay(effects: &'a [Effect], cases: &[Case<'a>]) -> Self {
        let creations = cases.iter().filter_map(|case| {
            let creation = case.effects.iter().find(|effect| effect.kind == "create")?;
            Some(((creation.vm_id.as_str(), creation.started_us), case.place))
        });
        let (makers, mut vms) =
            (creations.collect::<HashMap<_, _>>(), HashMap::<_, Vec<(Micros, State)>>::new());
        for effect in effects {
            let Some(ended) = effect.ended_us else { continue };
            let states = vms.entry(effect.vm_id.as_str()).or_default();
            let mut state = states.last().map_or(&AT_FIRST, |(_, state)| state).clone();
            state.apply(effect, makers.get(&(effect.vm_id.as_str(), effect.started_us)).copied());
            states.push((ended as Micros, state));
        }
        Self(vms)
    }

    pub fn at(&self, vm: u32, time: Micros) -> &State {
        let states = self.0.get(vm.to_string().as_str()).map_or(&[][..], Vec::as_slice);
        let past = &states[..states.partition_point(|(since, _)| *since <= time)];
        past.last().map_or(&AT_FIRST, |(_, state)| state)
    }

    /// In the millisecond of the job's result.
    pub fn at_the_end_of(&self, case: &Case<'_>) -> &State {
        self.at(case.job.vm, case.ended().saturating_add(999))
    }

    /// Nothing that the other checks rely on has changed without a trace in the log.
    pub fn check_against_record(&self, history: &History, verdict: &mut Verdict) {
        for (vm, record) in &history.vms {
            let logged = &self.at(*vm, Micros::MAX).machine;
            if logged != record {
                verdict.find(Breach::Untrue, format!("{vm} is {record:?}, and by the log {logged:?}"));
            }
        }
    }
}

impl State {
    /// Whether the VM was made by a job that was submitted after this one.
    pub fn is_later_than(&self, case: &Case<'_>) -> bool {
        self.maker.is_some_and(|maker| maker > case.place)
    }

    fn apply(&mut self, effect: &Effect, maker: Option<usize>) {
        let description = |values: &Value| values["description"].as_str().map(String::from);
        let memory = |values: &Value| values["memory"].as_str().and_then(|mib| mib.parse::<u32>().ok());
        let detail = &effect.detail;
        match (effect.kind.as_str(), &mut self.machine) {
            ("create", _) => {
                let memory = memory(detail).unwrap_or_default();
                let machine = Some(Machine { is_running: false, description: description(detail), memory });
                *self = Self { machine, maker, staged_memory: None };
            }
            ("destroy", _) => *self = Self { machine: None, maker: None, staged_memory: None },
            ("config", Some(machine)) => {
                machine.description = description(&detail["set"]).or(machine.description.take());
                self.staged_memory = memory(&detail["set"]).or(self.staged_memory);
            }
            ("stop" | "shutdown", Some(machine)) => machine.is_running = false,
            ("start" | "reboot", Some(machine)) => {
                machine.is_running = true;
                machine.memory = self.staged_memory.take().unwrap_or(machine.memory);
            }
            _ => {}
        }
    }
}
