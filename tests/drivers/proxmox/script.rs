//! A server that gives set answers, for the driver to read what the simulator did not write.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use uuid::Uuid;
use vmjobs_engine::{Call, Platform};
use vmjobs_schemas::Job;

use super::lab::driver;

/// Exchanges by the end of the path that they answer, with or without its query. The first that fits is used.
pub type Script = Vec<(&'static str, Value)>;

pub fn answer(data: Value) -> Value {
    json!({"status": 200, "reason": "OK", "body": {"data": data}})
}

/// A step as a journal stores it.
pub fn step(write: Value) -> Value {
    json!({"id": 100, "node": "pve", "uid": null, "write": write})
}

pub fn call(job: &Job) -> Call<'_> {
    Call {
        vm: job.subject(),
        password: None,
        spec: job.spec_or_empty(),
        marker: Uuid::nil(),
        token: Uuid::nil(),
        elapsed: Duration::ZERO,
    }
}

#[derive(Default)]
struct Play {
    script: Script,
    /// The entries that have been asked for, by their paths.
    used: Vec<&'static str>,
}

pub struct Server {
    pub url: String,
    play: Arc<Mutex<Play>>,
    _listener: JoinSet<()>,
}

impl Server {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, play) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Play>>::default());
        let (mut tasks, shared) = (JoinSet::new(), play.clone());
        tasks.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _client_left = serve(stream, &shared).await;
            }
        });
        Self { url, play, _listener: tasks }
    }

    pub fn play(&self, script: Script) {
        *self.play.lock() = Play { script, used: Vec::new() };
    }

    pub fn was_asked_for(&self, end: &str) -> bool {
        self.play.lock().used.contains(&end)
    }

    /// A new one, which remembers nothing.
    pub fn driver(&self) -> Arc<dyn Platform> {
        driver(&json!({"url": self.url, "username": "root@pam", "password": "p"})).unwrap()
    }
}

/// A driver for a server that answers from `script`, for as long as the second value lives.
pub async fn replay(mut script: Script) -> (Arc<dyn Platform>, Server) {
    script.push((
        "/ticket",
        answer(json!({"username": "root@pam", "ticket": "t", "CSRFPreventionToken": "c"})),
    ));
    let server = Server::start().await;
    server.play(script);
    (server.driver(), server)
}

async fn serve(stream: TcpStream, play: &Mutex<Play>) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await?;
    let target = head.split(' ').nth(1).unwrap_or_default();
    let path = target.split('?').next().unwrap_or_default();
    let exchange = {
        let mut play = play.lock();
        let found = play.script.iter().find(|(end, _)| path.ends_with(end) || target.ends_with(end)).cloned();
        play.used.extend(found.iter().map(|(end, _)| *end));
        let unscripted = || json!({"status": 501, "reason": format!("{path} is not in the script")});
        found.map_or_else(unscripted, |(_, exchange)| exchange)
    };
    let (status, reason) = (&exchange["status"], exchange["reason"].as_str().unwrap());
    let body = exchange["body"].as_str().map_or(exchange["body"].to_string(), String::from);
    stream
        .write_all(
            format!(
                "HTTP/1.1 {status} {reason}\r\nServer: pve-api-daemon/3.0\r\nConnection: close\r\n\r\n{body}"
            )
            .as_bytes(),
        )
        .await
}
