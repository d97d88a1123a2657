//! The settings in `deploy/cluster`, so that tests run on what the manual tells users to run on.

/// The lines of one of those files, without its comments.
pub(super) fn recipe(name: &str) -> Vec<String> {
    let path = format!("{}/../deploy/cluster/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}
