//! An installation to test: a namespace of its own on real servers, and real worker processes.

mod plain;
mod process;

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use toml::{Table, Value};

pub use self::{
    plain::Plain,
    process::{Worker, program},
};
use crate::servers;

/// Short enough to wait out, and long enough that a busy machine loses no lease.
const SHORT_TIMES: &str = "
lease = '5s'
settle = '500ms'
retry_delay = '20ms'
max_retry_delay = '200ms'
";

pub struct Site {
    pub namespace: String,
    /// The workers' configuration. A change applies to those that start after it.
    pub config: Table,
    folder: TempDir,
}

impl Site {
    /// On the shared servers. `config` is TOML with the targets, and any settings to change.
    pub fn new(config: &str) -> Self {
        let shared = servers::shared();
        Self::on(&shared.amqp_url, &shared.redis_url, config)
    }

    /// Like [`Self::new`], on servers of the test's own.
    pub fn on(amqp_url: &str, redis_url: &str, config: &str) -> Self {
        let mut site = Self::with_defaults(amqp_url, redis_url, SHORT_TIMES);
        site.config.extend(config.parse::<Table>().expect("the test's configuration is TOML"));
        site
    }

    /// Like [`Self::on`], with the lease and delays that a real worker has.
    pub fn with_defaults(amqp_url: &str, redis_url: &str, config: &str) -> Self {
        let namespace = servers::random_namespace();
        let folder = TempDir::new().expect("a temporary folder");
        let mut site = Self { namespace: namespace.clone(), config: Table::new(), folder };
        site.set("namespace", namespace).set("amqp_url", amqp_url).set("redis_url", redis_url);
        site.set("listen", "127.0.0.1:0");
        site.config.extend(config.parse::<Table>().expect("the test's configuration is TOML"));
        site
    }

    /// Changes a setting, by its dotted path.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) -> &mut Self {
        let mut names: Vec<_> = path.split('.').collect();
        let last = names.pop().expect("a path has a name");
        let table = names.into_iter().fold(&mut self.config, |table, name| {
            table
                .entry(name)
                .or_insert(Table::new().into())
                .as_table_mut()
                .expect("the path leads through tables")
        });
        table.insert(last.into(), value.into());
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file in the site's folder.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        std::fs::write(&path, contents).expect("the folder is writable");
        path
    }

    /// The configuration as it is now, in a file of its own.
    pub fn config_file(&self) -> PathBuf {
        self.file(&format!("{}.toml", uuid::Uuid::new_v4()), self.config.to_string())
    }

    /// Starts a worker, and waits until it is ready.
    pub async fn worker(&self) -> Worker {
        let worker = self.launch().await;
        worker.ready().await;
        worker
    }

    /// Starts a worker, and waits only until it listens.
    pub async fn launch(&self) -> Worker {
        self.launch_program("vmjobs-worker").await
    }

    /// Like [`Self::launch`]. An absolute path names a worker from another build.
    pub async fn launch_program(&self, name: &str) -> Worker {
        Worker::launch(program(name), &self.config_file()).await
    }

    /// Like [`Self::launch`], with the settings of `other`. The worker's files stay in this site's folder.
    pub async fn launch_as(&self, other: &Self) -> Worker {
        let config = self.file(&format!("{}.toml", uuid::Uuid::new_v4()), other.config.to_string());
        Worker::launch(program("vmjobs-worker"), &config).await
    }

    /// Like [`Self::launch`], for a worker that may have only so many files open.
    pub async fn launch_with_open_files(&self, most: u32) -> Worker {
        let mut shell = program("/bin/sh");
        shell.arg("-c").arg(format!("ulimit -n {most} && exec \"$0\" \"$@\""));
        shell.arg(program("vmjobs-worker").as_std().get_program());
        Worker::launch(shell, &self.config_file()).await
    }

    /// The workers' `amqp_url`, as a list.
    pub fn amqp_urls(&self) -> Vec<String> {
        let urls = &self.config["amqp_url"];
        let urls = urls.as_array().map_or(std::slice::from_ref(urls), Vec::as_slice);
        urls.iter().filter_map(Value::as_str).map(String::from).collect()
    }

    /// An AMQP client with no code of ours, which records every event from now on.
    pub async fn plain(&self) -> Plain {
        Plain::connect(self.amqp_urls(), &self.namespace).await
    }
}
