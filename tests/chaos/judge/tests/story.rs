//! Writes a history by hand.

use jiff::Timestamp;
use serde_json::json;
use vmjobs_schemas::{Code, Power, Status, Thing, ThingKind};
use vmjobs_sim::Effect;

use crate::{
    history::{Heard, History, SharedVolume, Submitted, Work},
    judge::{Breach, judge},
};

/// Times are in milliseconds.
pub struct Story(pub History);

impl Story {
    pub fn new() -> Self {
        Self(History { max_concurrent: 3, ..History::default() })
    }

    pub fn submit(&mut self, key: &str, vm: u32, work: Work) -> &mut Submitted {
        let key = key.into();
        let job = Submitted {
            key,
            vm,
            by_id: false,
            work,
            bulk: false,
            not_before: None,
            after: None,
            batch: None,
        };
        self.0.jobs.push_mut(job)
    }

    pub fn effect(&mut self, vm: u32, kind: &str, from: i64, to: i64) -> &mut Effect {
        self.0.effects.push_mut(Effect {
            sequence: 0,
            vm_id: vm.to_string(),
            vm_name: String::new(),
            kind: kind.into(),
            detail: json!({}),
            started_us: from as u64 * 1000,
            ended_us: Some(to as u64 * 1000),
            error: None,
        })
    }

    pub fn describe(&mut self, vm: u32, key: &str, at: i64) {
        self.effect(vm, "config", at, at + 1).detail = json!({"set": {"description": key}});
    }

    pub fn event(&mut self, key: &str, status: Status, at: i64) -> &mut Heard {
        let (id, key) = (format!("{key} at {at}"), key.into());
        self.0.events.push_mut(Heard {
            id,
            key,
            time: time(at),
            status,
            code: None,
            message: None,
            resolved: false,
            changed: true,
            power: Some(Power::Running),
            destroys: vec![],
            spared: 0,
        })
    }

    /// A reset that goes as it should, and takes 10 from `at`.
    pub fn reset(&mut self, key: &str, vm: u32, at: i64) -> &mut Submitted {
        self.event(key, Status::Running, at);
        self.effect(vm, "reset", at + 1, at + 9);
        self.event(key, Status::Succeeded, at + 10);
        self.submit(key, vm, Work::Reset)
    }

    pub fn doomed(&mut self, key: &str, vm: u32, at: i64) {
        self.submit(key, vm, Work::Doomed);
        self.event(key, Status::Failed, at).code = Some(Code::PreconditionFailed);
    }

    /// A delete that goes as it should, and takes 10 from `at`.
    pub fn delete(&mut self, key: &str, vm: u32, at: i64) -> &mut Submitted {
        let disk = format!("ceph:vm-{vm}-disk-0");
        self.effect(vm, "stop", at + 1, at + 3);
        self.effect(vm, "destroy", at + 5, at + 9).detail = json!({"volumes": [disk]});
        self.event(key, Status::Succeeded, at + 10).destroys = vec![
            Thing { kind: ThingKind::Vm, name: vm.to_string() },
            Thing { kind: ThingKind::Disk, name: disk },
        ];
        self.submit(key, vm, Work::Delete)
    }

    /// Likewise.
    pub fn create(&mut self, key: &str, vm: u32, at: i64) {
        self.effect(vm, "create", at + 1, at + 3).detail = json!({"description": key, "memory": "2048"});
        self.effect(vm, "start", at + 5, at + 9);
        self.event(key, Status::Succeeded, at + 10);
        self.submit(key, vm, Work::Create);
    }

    /// Stages `mib` for a job that asks for 4096, and restarts the VM.
    pub fn resize(&mut self, key: &str, vm: u32, mib: u32) {
        self.effect(vm, "config", 1, 2).detail = json!({"set": {"memory": mib.to_string()}});
        self.effect(vm, "shutdown", 3, 4);
        self.effect(vm, "start", 5, 6);
        self.event(key, Status::Succeeded, 10);
        self.submit(key, vm, Work::Resize(4096));
    }

    pub fn share(&mut self, owner: u32, is_left: bool) {
        self.0.shared.push(SharedVolume { name: format!("ceph:vm-{owner}-disk-0"), owner, is_left });
    }

    pub fn doubt(&mut self, key: &str, at: i64) {
        self.event(key, Status::InDoubt, at).code = Some(Code::StateLost);
        self.event(key, Status::Failed, at + 1).resolved = true;
    }

    pub fn breaches(mut self) -> Vec<Breach> {
        self.0.effects.sort_by_key(|effect| effect.started_us);
        judge(&self.0).violations.iter().map(|violation| violation.breach).collect()
    }
}

pub fn time(at: i64) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap()
}
