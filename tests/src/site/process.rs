//! A `vmjobs-worker run` process, which is killed when dropped.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::LazyLock,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::wait::{until, until_true, within};

/// One of our programs, from the build that this one belongs to, with no `VMJOBS_` settings inherited.
pub fn program(name: &str) -> Command {
    let this = std::env::current_exe().expect("a process has a program");
    let path = this.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    let mut command = Command::new(path.unwrap_or_else(|| panic!("{name} is not built: run tests/run")));
    for (variable, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("VMJOBS_"))
    {
        command.env_remove(variable);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub struct Worker {
    /// As in events and timelines.
    pub id: String,
    /// `http://127.0.0.1:<port>`.
    pub url: String,
    child: Child,
    config: PathBuf,
    log: PathBuf,
}

impl Worker {
    pub(super) async fn launch(mut command: Command, config: &Path) -> Self {
        let log = config.with_extension("log");
        let output = File::create(&log).expect("the folder is writable");
        let child = command.args(["run", "--config"]).arg(config).stderr(output).spawn();
        let mut worker = Self {
            id: String::new(),
            url: String::new(),
            child: child.expect("it starts"),
            config: config.into(),
            log,
        };
        let line = until("the worker to listen", async || {
            worker.assert_alive();
            worker.log_lines().into_iter().find(|line| line["message"] == "listening")
        })
        .await;
        worker.id = line["worker"].as_str().expect("it logs its id").into();
        worker.url = format!("http://{}", line["address"].as_str().expect("it logs its address"));
        worker
    }

    pub fn assert_alive(&mut self) {
        let exit = self.child.try_wait().expect("it is our child");
        assert!(exit.is_none(), "the worker ended with {exit:?}:\n{}", self.log());
    }

    pub async fn ready(&self) {
        until_true("the worker to be ready", async || self.is_ready().await).await;
    }

    pub async fn is_ready(&self) -> bool {
        self.get("/readyz").await.0 == 200
    }

    /// The status and the body.
    pub async fn get(&self, path: &str) -> (u16, String) {
        answer_to(HTTP.get(format!("{}{path}", self.url))).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> (u16, String) {
        answer_to(HTTP.post(format!("{}{path}", self.url)).json(body)).await
    }

    /// The sum of the series whose text, name and labels, starts with `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").await.1;
        let values =
            text.lines().filter(|line| line.starts_with(series)).filter_map(|line| line.rsplit(' ').next());
        values.map(|value| value.parse::<f64>().expect("a sample is a number")).sum()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn log_lines(&self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits until the log holds `text`.
    pub async fn logged(&self, text: &str) {
        until_true(&format!("the worker to log `{text}`"), async || self.log().contains(text)).await;
    }

    pub fn pid(&self) -> u32 {
        self.child.id().expect("it has not been waited for")
    }

    /// kill -9.
    pub async fn kill(mut self) {
        self.child.kill().await.expect("it is our child");
    }

    /// SIGTERM, and waits until it has gone.
    pub async fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Waits until it has gone by itself.
    pub async fn exit(&mut self) -> ExitStatus {
        within("the worker to stop", self.child.wait()).await.expect("it is our child")
    }

    /// Replaces its configuration and sends SIGHUP. Gives the reason, if it refuses that.
    pub async fn reload(&self, config: &impl ToString) -> Result<(), String> {
        let verdicts = || {
            let is_verdict =
                |line: &Value| line["message"].as_str().is_some_and(|text| text.contains("reloaded"));
            self.log_lines().into_iter().filter(is_verdict)
        };
        let earlier = verdicts().count();
        std::fs::write(&self.config, config.to_string()).expect("the folder is writable");
        self.signal(Signal::SIGHUP);
        let verdict = until("the reload", async || verdicts().nth(earlier)).await;
        verdict["error"].as_str().map_or(Ok(()), |error| Err(error.into()))
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).expect("it is our child");
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(30).collect();
            eprintln!("--- the end of the log of {}", self.id);
            last.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}

static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    vmjobs_plumbing::tls::install_crypto();
    // A kept connection would belong to the runtime of whichever test opened it.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    client.build().expect("a plain client builds")
});

async fn answer_to(request: reqwest::RequestBuilder) -> (u16, String) {
    let response = request.send().await.expect("the worker answers");
    (response.status().as_u16(), response.text().await.expect("the worker answers"))
}
