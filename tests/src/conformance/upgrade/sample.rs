//! The file of one driver's samples: an [`Origin`] on the first line, and a [`Sample`] on each of the others.
//!
//! These files are never edited, so a field may be added here but never changed or required.

use std::{fs, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::{Code, Failure, Power, Status};

use super::patch::Patch;
use crate::needs::repository;

/// The times in a journal from which waits are measured. `started` has to stay, since it names snapshots.
const CLOCKS: [&str; 3] = ["/intent/sent", "/intent/settled", "/wait_until"];

/// How things stood before any job. Samples hold only how they differ from this.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub platform: Value,
    /// The VM or pool, as a `read` showed it.
    pub state: Value,
}

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub name: String,
    pub left: Left,
    pub ending: Ending,
}

/// What a killed worker left.
#[derive(Serialize, Deserialize)]
pub struct Left {
    pub at: Timestamp,
    pub job: Value,
    /// Whether an operator had cancelled the job.
    pub cancelled: bool,
    pub journal: Value,
    pub platform: Patch,
    /// If tasks were under way, how the platform changed as they ended.
    pub tasks_ended: Option<Patch>,
}

/// What came of the job in the hands of the next worker.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub status: Status,
    pub code: Option<Code>,
    /// Only to explain a difference.
    #[serde(skip)]
    pub error: Option<Failure>,
    pub effects: Vec<String>,
    pub power: Option<Power>,
    pub state: Patch,
}

impl Left {
    /// The journal as if the worker had been killed just now.
    pub fn fresh_journal(&self) -> Value {
        let (mut journal, age) = (self.journal.clone(), Timestamp::now().duration_since(self.at));
        for path in CLOCKS {
            if let Some(time) = journal.pointer_mut(path).filter(|time| !time.is_null()) {
                *time = json!(Timestamp::deserialize(&*time).expect("a journal's clocks are times") + age);
            }
        }
        journal
    }
}

pub fn path(version: u32, driver: &str) -> PathBuf {
    repository().join(format!("tests/upgrade/v{version}/interrupted/{driver}.jsonl"))
}

pub fn read(version: u32, driver: &str) -> (Origin, Vec<Sample>) {
    let path = path(version, driver);
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let (origin, samples) = text.trim_end().split_once('\n').expect("samples follow the origin");
    let samples = samples.lines().map(|line| serde_json::from_str(line).expect("a sample is read"));
    (serde_json::from_str(origin).expect("the origin is read"), samples.collect())
}

pub fn write(version: u32, driver: &str, origin: &Origin, samples: &[Sample]) {
    let samples = samples.iter().map(serde_json::to_string);
    let lines = [serde_json::to_string(origin)].into_iter().chain(samples);
    let text: String = lines.map(|line| line.expect("a sample serializes") + "\n").collect();
    let path = path(version, driver);
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
    written.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
}
