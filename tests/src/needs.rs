//! Components that a machine may lack. A test skips without one, and says so, unless CI requires it.

use std::{io::Write, path::PathBuf};

/// The root of the repository.
pub fn repository() -> PathBuf {
    let tests = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    tests.parent().expect("the tests are inside the repository").to_owned()
}

/// Passes on what was `found`. If nothing was, notes the skip, or fails where the environment has
/// `VMJOBS_REQUIRE_<NAME>`.
pub fn optional<T>(name: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        let required = format!("VMJOBS_REQUIRE_{}", name.to_uppercase());
        assert!(std::env::var_os(&required).is_none(), "{name} is missing, and {required} is set");
        let note = format!("skipped {}: no {name} here\n", std::thread::current().name().unwrap_or("a test"));
        eprint!("{note}");
        if let Some(path) = std::env::var_os("VMJOBS_SKIPPED") {
            let file = std::fs::File::options().create(true).append(true).open(path);
            file.and_then(|mut file| file.write_all(note.as_bytes())).expect("the list of skips is writable");
        }
    }
    found
}

/// Where the vendors' own schemas and recordings are, if a machine has them. Their licences keep them
/// out of this repository.
pub fn specs() -> PathBuf {
    repository().join("../shared/specs")
}

/// A file or folder in [`specs`], without which the test skips.
pub fn spec(path: &str) -> Option<PathBuf> {
    optional("specs", Some(specs().join(path)).filter(|path| path.exists()))
}

/// The folder that `tests/<suite>/install` fills. `component` is what its absence goes by.
pub fn tools(suite: &str, component: &str) -> Option<PathBuf> {
    let home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let folder =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("vmjobs").join(suite);
    optional(component, Some(folder).filter(|folder| folder.join("installed").exists()))
}

/// A program on the `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}
