//! Keeps journals as samples of the stored format, where `VMJOBS_KEEP_JOURNALS` names a folder for them.

use std::{collections::BTreeSet, fs, io::Write, path::PathBuf};

use parking_lot::Mutex;
use vmjobs_engine::Record;

/// Adds a journal to `<driver>.jsonl`, unless one with a like step in flight is there.
pub fn keep(driver: &str, record: &Record) {
    static KEPT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let Some(folder) = std::env::var_os("VMJOBS_KEEP_JOURNALS").map(PathBuf::from) else { return };
    let words = record.step_in_flight().unwrap_or_default().split(' ').take(2);
    let mut kept = KEPT.lock();
    if kept.insert(words.chain([driver]).collect()) {
        let line = serde_json::to_string(record).expect("a record serializes") + "\n";
        let file = fs::File::options().create(true).append(true).open(folder.join(format!("{driver}.jsonl")));
        file.and_then(|mut file| file.write_all(line.as_bytes())).expect("the folder is writable");
    }
}
