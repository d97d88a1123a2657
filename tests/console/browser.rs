//! Runs a script of `browser/` in a real browser, and does to the servers what it asks for.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};
use vmjobs_tests::{
    needs::{self, repository},
    wait::PATIENCE,
};

use super::desk::{OPERATOR_TOKEN, PORTAL_TOKEN};

/// A key and a description that must stay text.
pub const MARKUP: &str = "<img src=x onerror=alert(1)>/?#&";

pub struct Browser(Command);

impl Browser {
    /// Chromium, or with `VMJOBS_BROWSER=firefox` Firefox. Without it or `tests/console/install`, the test skips.
    pub fn find() -> Option<Self> {
        let programs: &[&str] = match std::env::var("VMJOBS_BROWSER").as_deref() {
            Ok("firefox") => &["firefox-esr", "firefox"],
            _ => &["chromium"],
        };
        let program = needs::program("node").and(programs.iter().find_map(|name| needs::program(name)));
        let program = needs::optional("browser", program)?;
        let mut node = Command::new("node");
        node.env("NODE_PATH", needs::tools("console", "browser")?.join("node_modules"))
            .env("BROWSER_PROGRAM", program)
            .envs([("MARKUP", MARKUP), ("OPERATOR_TOKEN", OPERATOR_TOKEN), ("PORTAL_TOKEN", PORTAL_TOKEN)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        Some(Self(node))
    }

    pub fn start(mut self, script: &str, url: &str) -> Walk {
        let script = repository().join("tests/console/browser").join(script);
        let mut node = self.0.arg(script).env("DASHBOARD", url).spawn().unwrap();
        Walk { requests: BufReader::new(node.stdout.take().unwrap()).lines(), node }
    }
}

/// A script under way. If it fails, it says why on standard error.
pub struct Walk {
    node: Child,
    requests: Lines<BufReader<ChildStdout>>,
}

impl Walk {
    /// Waits for the script to ask for `what`, does it, and lets the script go on.
    pub async fn on<T>(&mut self, what: &str, deed: impl Future<Output = T>) -> T {
        assert_eq!(self.next_request().await.as_deref(), Some(what));
        let done = deed.await;
        self.node.stdin.as_mut().unwrap().write_all(b"done\n").await.unwrap();
        done
    }

    pub async fn passes(mut self) {
        assert_eq!(self.next_request().await, None);
        assert!(self.node.wait().await.unwrap().success(), "the script failed");
    }

    async fn next_request(&mut self) -> Option<String> {
        timeout(PATIENCE * 6, self.requests.next_line()).await.expect("the script goes on").unwrap()
    }
}
