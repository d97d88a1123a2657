//! A proxy through which Redis's scripts see the test's time.
//!
//! It puts `clock.lua` before each script that is loaded, and adds the time to each call. The store and its
//! Lua are the real ones, and have no way of their own to be told the time.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

pub struct Clock {
    /// Where the store is to connect.
    pub url: String,
    now: Arc<AtomicI64>,
}

impl Clock {
    pub async fn in_front_of(redis_url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let clock = Self { url: format!("redis://{}", listener.local_addr().unwrap()), now: Arc::default() };
        let (address, now) = (redis_url.trim_start_matches("redis://").to_owned(), clock.now.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, TcpStream::connect(&address).await.unwrap(), now.clone()));
            }
        });
        clock
    }

    /// In milliseconds since 1970.
    pub fn set(&self, now: i64) {
        self.now.store(now, Ordering::Relaxed);
    }
}

async fn relay(client: TcpStream, server: TcpStream, now: Arc<AtomicI64>) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });

    let hash = |source: &str| redis::Script::new(source).get_hash().to_owned();
    let (mut from_client, mut hashes) = (BufReader::new(from_client), HashMap::new());
    loop {
        let mut words = read_command(&mut from_client).await?;
        match words[0].as_str() {
            "SCRIPT" => {
                // The first line has the script's flags.
                let source = words[2].replacen('\n', concat!("\n", include_str!("clock.lua")), 1);
                hashes.insert(hash(&words[2]), hash(&source));
                words[2] = source;
            }
            "EVALSHA" => {
                words[1] = hashes[&words[1]].clone();
                words.push(now.load(Ordering::Relaxed).to_string());
            }
            _ => {}
        }
        to_server.write_all(&redis::Cmd::new().arg(words).get_packed_command()).await?;
    }
}

/// A command is a count of words, and then each word after its length.
async fn read_command(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<String>> {
    let mut words = Vec::new();
    for _ in 0..read_number(client).await? {
        let length = read_number(client).await?;
        let mut word = vec![0; length + "\r\n".len()];
        client.read_exact(&mut word).await?;
        words.push(String::from_utf8_lossy(&word[..length]).into_owned());
    }
    Ok(words)
}

async fn read_number(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<usize> {
    let mut line = String::new();
    client.read_line(&mut line).await?;
    line.trim_start_matches(['*', '$']).trim_end().parse().map_err(io::Error::other)
}
