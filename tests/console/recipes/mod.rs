//! The recipes of docs/fleet.md and docs/hosting.md: their commands, run on their files.

mod customer;
mod fleet;
mod hosting;
mod timing;

use vmjobs_tests::needs::repository;

use crate::console::desk::{Desk, Ran};

impl Desk {
    /// Runs a command that the page shows.
    async fn follow(&self, arguments: &str) -> Ran {
        assert_shown(arguments);
        self.run(arguments).await
    }

    /// Like [`Self::follow`], with the values in its file changed as a user would.
    async fn follow_with(&self, arguments: &str, changes: &[(&str, &str)]) -> Ran {
        assert_shown(arguments);
        let name = arguments.split(' ').find(|word| word.ends_with(".yaml")).unwrap();
        self.feed(&arguments.replace(name, "-"), file(name, changes)).await
    }
}

fn assert_shown(arguments: &str) {
    let read = |page| std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let pages = ["fleet.md", "hosting.md"].map(read).concat();
    assert!(pages.contains(&format!("$ vmjobs {arguments}\n")), "no recipe has `vmjobs {arguments}`");
}

fn file(name: &str, changes: &[(&str, &str)]) -> String {
    let text = std::fs::read_to_string(repository().join("docs/examples/fleet").join(name)).unwrap();
    changes.iter().fold(text, |text, (from, to)| {
        assert!(text.contains(from), "{name} has no `{from}`");
        text.replace(from, to)
    })
}
