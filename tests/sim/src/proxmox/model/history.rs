//! One node's tasks, running and past.

use std::collections::{BTreeSet, HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::proxmox::error::Result;

/// A task's log file outlives its line in the list, so its status can still be read by UPID.
const LOGS_KEPT: usize = 20_000;
const FIRST_PID: u32 = 0x1000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub upid: String,
    pub pid: u32,
    pub kind: String,
    pub vmid: u32,
    pub user: String,
    pub started: i64,
    /// When it ended, and its exit status.
    pub end: Option<(i64, String)>,
    pub log: Vec<String>,
    #[serde(skip)]
    pub abort: CancellationToken,
}

impl Record {
    /// The process's start time in ticks, which only has to be steady.
    pub fn pstart(&self) -> u64 {
        u64::from(self.pid) * 7
    }
}

#[derive(Default)]
pub struct History {
    started: u32,
    records: HashMap<u32, Record>,
    running: BTreeSet<u32>,
    /// Finished tasks, oldest first: those in the list, and those that have left it.
    archive: VecDeque<u32>,
    rotated: VecDeque<u32>,
    /// Running and archived tasks as (VM, pid).
    by_vm: BTreeSet<(u32, u32)>,
}

impl History {
    /// A history that lists these tasks, which come oldest first.
    pub fn of(tasks: impl IntoIterator<Item = Record>) -> Self {
        let mut history = Self::default();
        for task in tasks {
            history.started = task.pid.saturating_sub(FIRST_PID) + 1;
            match task.end {
                Some(_) => history.archive.push_back(task.pid),
                None => history.running.extend([task.pid]),
            }
            history.by_vm.insert((task.vmid, task.pid));
            history.records.insert(task.pid, task);
        }
        history
    }

    /// Returns the task's pid and UPID.
    pub fn start(
        &mut self,
        kind: &str,
        node: &str,
        vmid: u32,
        user: &str,
        now: i64,
        abort: CancellationToken,
    ) -> (u32, String) {
        let (pid, user) = (FIRST_PID + self.started, user.to_owned());
        self.started += 1;
        let mut record = Record {
            upid: String::new(),
            pid,
            kind: kind.to_owned(),
            vmid,
            user,
            started: now,
            end: None,
            log: vec![],
            abort,
        };
        let upid =
            format!("UPID:{node}:{pid:08X}:{:08X}:{now:08X}:{kind}:{vmid}:{}:", record.pstart(), record.user);
        record.upid.clone_from(&upid);
        self.records.insert(pid, record);
        self.running.insert(pid);
        self.by_vm.insert((vmid, pid));
        (pid, upid)
    }

    /// Files a task under `<vmid>@<storage>`, where no listing by VM finds it. Returns its new UPID.
    pub fn file_under_storage(&mut self, upid: &str, storage: &str) -> Option<String> {
        let pid = self.find(upid)?.pid;
        let record = self.records.get_mut(&pid)?;
        self.by_vm.remove(&(record.vmid, pid));
        record.upid = upid.replace(&format!(":{}:", record.vmid), &format!(":{}@{storage}:", record.vmid));
        Some(record.upid.clone())
    }

    pub fn log(&mut self, pid: u32, line: String) {
        self.records.entry(pid).and_modify(|record| record.log.push(line));
    }

    pub fn finish(&mut self, pid: u32, outcome: Result, now: i64, listed: usize) {
        let Some(record) = self.records.get_mut(&pid) else { return };
        let status = match (&outcome, record.log.iter().filter(|line| line.starts_with("WARN: ")).count()) {
            (Ok(()), 0) => "OK".to_owned(),
            (Ok(()), warnings) => format!("WARNINGS: {warnings}"),
            (Err(error), _) => error.exit_status(),
        };
        match outcome {
            Ok(()) => record.log.push(format!("TASK {status}")),
            Err(error) if error.is_kill() => {}
            Err(_) => record.log.push(format!("TASK ERROR: {status}")),
        }
        record.end = Some((now, status));
        self.running.remove(&pid);
        self.archive.push_back(pid);
        self.rotate(listed);
    }

    /// Leaves only the latest `keep` finished tasks in the list.
    pub fn rotate(&mut self, keep: usize) {
        for pid in self.archive.drain(..self.archive.len().saturating_sub(keep)) {
            self.by_vm.remove(&(self.records[&pid].vmid, pid));
            self.rotated.push_back(pid);
        }
        for pid in self.rotated.drain(..self.rotated.len().saturating_sub(LOGS_KEPT)) {
            self.records.remove(&pid);
        }
    }

    pub fn find(&self, upid: &str) -> Option<&Record> {
        let pid = u32::from_str_radix(upid.split(':').nth(2)?, 16).ok()?;
        self.records.get(&pid).filter(|record| record.upid == upid)
    }

    pub fn running(&self) -> impl Iterator<Item = &Record> {
        self.running.iter().rev().map(|pid| &self.records[pid])
    }

    /// Finished tasks that are still listed, newest first.
    pub fn archived(&self) -> impl Iterator<Item = &Record> {
        self.archive.iter().rev().map(|pid| &self.records[pid])
    }

    /// One VM's running and listed tasks, newest first.
    pub fn of_vm(&self, id: u32) -> impl Iterator<Item = &Record> {
        self.by_vm.range((id, 0)..=(id, u32::MAX)).rev().map(|(_, pid)| &self.records[pid])
    }
}
