//! Job files, as `vmjobs submit` and `vmjobs-worker apply` both read them.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};
use vmjobs_schemas::{Job, Key, limits, read_file_with};

/// The jobs of some files, in order.
#[derive(Debug, Default)]
pub struct Jobs {
    /// Every job.
    pub all: Vec<Job>,
    /// The keys that were made up for jobs that had none.
    pub made_up_keys: HashSet<String>,
}

/// Reads every file, where `-` is standard input. If any is bad, gives no job but each problem, as
/// `file:line: field: cause`: a later file may count on an earlier one.
pub fn read(paths: &[PathBuf]) -> Result<Jobs, Vec<String>> {
    let mut made_up_keys = HashSet::new();
    let all = read_with(paths, |job| {
        job.entry("key").or_insert_with(|| {
            let key = Key::random().to_string();
            made_up_keys.insert(key.clone());
            Value::from(key)
        });
    })?;
    Ok(Jobs { all, made_up_keys })
}

/// Like [`read`], but it is `complete` that fills in what a job leaves out.
pub fn read_with(
    paths: &[PathBuf],
    mut complete: impl FnMut(&mut Map<String, Value>),
) -> Result<Vec<Job>, Vec<String>> {
    let (mut jobs, mut problems) = (Vec::new(), Vec::new());
    for path in paths {
        let name = if is_stdin(path) { "standard input".into() } else { path.display().to_string() };
        let bytes = match contents(path) {
            Ok(bytes) => bytes,
            Err(error) => {
                problems.push(format!("{name}: {error}"));
                continue;
            }
        };
        match read_file_with(&bytes, &mut complete) {
            Ok(found) => jobs.extend(found),
            Err(errors) => problems.extend(errors.into_iter().map(|error| match error.line {
                Some(line) => format!("{name}:{line}: {}", error.problem),
                None => format!("{name}: {}", error.problem),
            })),
        }
    }
    if problems.is_empty() { Ok(jobs) } else { Err(problems) }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Stops one byte past the limit, which is enough to have the file refused.
fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
