//! Job files, as `vmjobs submit` and `vmjobs-worker apply` both read them.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};
use vmjobs_schemas::{FileError, Job, Key, limits, read_file_with};
use walkdir::{DirEntry, WalkDir};

/// The jobs of some files, in order.
#[derive(Debug, Default)]
pub struct Jobs {
    /// Every job.
    pub all: Vec<Job>,
    /// The keys that were made up for jobs that had none.
    pub made_up_keys: HashSet<String>,
}

/// Reads every file, where `-` is standard input and a folder is [the files in it](files_in). If any is bad, gives no job but each problem, as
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
        let files = match files_in(path) {
            Ok(files) if files.is_empty() => Err(format!("{}: the folder holds no job file", path.display())),
            found => found,
        };
        for file in files.map_err(|problem| problems.push(problem)).unwrap_or_default() {
            match contents(&file)
                .map_err(|problem| vec![problem])
                .and_then(|bytes| parse(&file, &bytes, &mut complete))
            {
                Ok(found) => jobs.extend(found),
                Err(found) => problems.extend(found),
            }
        }
    }
    if problems.is_empty() { Ok(jobs) } else { Err(problems) }
}

/// The jobs in `bytes`, which are those of the file at `path`.
pub fn parse(
    path: &Path,
    bytes: &[u8],
    complete: impl FnMut(&mut Map<String, Value>),
) -> Result<Vec<Job>, Vec<String>> {
    let name = name_of(path);
    let describe = |error: FileError| match error.line {
        Some(line) => format!("{name}:{line}: {}", error.problem),
        None => format!("{name}: {}", error.problem),
    };
    read_file_with(bytes, complete).map_err(|errors| errors.into_iter().map(describe).collect())
}

/// The YAML and JSON files in a folder and below it, by name, apart from hidden ones. Any other path stands for itself.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, String> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_shown =
        |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let holds_jobs = |path: &PathBuf| {
        let ending = path.extension().unwrap_or_default();
        ["yaml", "yml", "json", "jsonl"].iter().any(|known| ending.eq_ignore_ascii_case(known))
            && !path.is_dir()
    };
    let entries =
        WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
    let paths: Result<Vec<_>, _> = entries.map(|entry| entry.map(DirEntry::into_path)).collect();
    Ok(paths.map_err(|error| error.to_string())?.into_iter().filter(holds_jobs).collect())
}

/// What a message calls the file.
pub fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file, or standard input.
pub fn contents(path: &Path) -> Result<Vec<u8>, String> {
    let read = || {
        let source: Box<dyn Read> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        match source.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > limits::FILE_BYTES {
            true => Err(io::Error::other("the file is larger than 256 MiB")),
            false => Ok(bytes),
        }
    };
    read().map_err(|error| format!("{}: {error}", name_of(path)))
}
