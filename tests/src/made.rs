//! Committed files that are made from others.

use crate::needs::repository;

/// Checks the file against what `made` makes of its present text. With `VMJOBS_BLESS` set, rewrites it instead.
pub fn assert_current(path: &str, made: impl FnOnce(&str) -> String) {
    let file = repository().join(path);
    let committed = std::fs::read_to_string(&file).unwrap_or_default();
    let made = made(&committed);
    if std::env::var_os("VMJOBS_BLESS").is_some() {
        std::fs::write(file, made).expect("the repository is writable");
    } else {
        assert!(committed == made, "{path} is stale: run this test with VMJOBS_BLESS=1");
    }
}
