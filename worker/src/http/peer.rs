//! The other end of a connection, and which user of this machine it belongs to.
//!
//! TCP carries no credentials, but Linux lists every socket with its owner. Where that list is missing, or does not
//! settle the matter, the user is unknown.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use nix::unistd::Uid;
use tokio::{
    sync::{OnceCell, Semaphore},
    task::spawn_blocking,
};

/// Not `/proc/net`, which systemd's `ProcSubset=pid` hides.
const SOCKET_TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];
/// The kernel can skip a row when other sockets close while a table is being read.
const MOST_READS: usize = 3;
/// Inside a user namespace, every user from outside it is shown as this one.
const OVERFLOW_UID: u32 = 65534;
/// Each lookup takes a thread, and a flood of connections must not start hundreds.
static LOOKUPS: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// `http` or `https`.
    pub scheme: &'static str,
    /// The address that it connected to.
    ours: SocketAddr,
    user: Arc<OnceCell<Option<Uid>>>,
}

impl Peer {
    pub fn new(address: SocketAddr, ours: SocketAddr, is_tls: bool) -> Self {
        Self { address, scheme: if is_tls { "https" } else { "http" }, ours, user: Arc::default() }
    }

    /// Who opened the connection. It is looked up once, and only if somebody asks.
    pub async fn user(&self) -> Option<Uid> {
        let (from, to) = (self.address, self.ours);
        let look_up = async || {
            let _turn = LOOKUPS.acquire().await;
            spawn_blocking(move || owner(from, to)).await.ok().flatten()
        };
        *self.user.get_or_init(look_up).await
    }
}

fn owner(from: SocketAddr, to: SocketAddr) -> Option<Uid> {
    let tables = SOCKET_TABLES.repeat(MOST_READS).into_iter().filter_map(|path| File::open(path).ok());
    let mut rows = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    let uid = rows.find_map(|row| owner_in(&row, from, to))?;
    (uid != OVERFLOW_UID || every_user_is_mapped()).then_some(Uid::from_raw(uid))
}

/// The owner, if the row is that of an open socket which is connected `from` one address `to` the other.
fn owner_in(row: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, _, _, _, _, uid, _, inode, ..] = columns[..] else { return None };
    let is = |column, address: SocketAddr| {
        parse_address(column) == Some((address.ip().to_canonical(), address.port()))
    };
    // A socket that its process has closed lingers with no inode, and is listed as root's whoever had it.
    if is(local, from) && is(remote, to) && inode != "0" { uid.parse().ok() } else { None }
}

/// The address is printed in hexadecimal as 32-bit words, each in this machine's byte order.
fn parse_address(column: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = column.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn every_user_is_mapped() -> bool {
    std::fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_has_an_owner_only_until_its_process_closes_it() {
        for (listen, connect) in
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]
        {
            if connect.contains(':') && TcpListener::bind("[::1]:0").is_err() {
                continue; // This machine has no IPv6.
            }
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let ours = listener.local_addr().unwrap();
            let client = TcpStream::connect((connect, ours.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            assert_eq!(owner(peer, ours), Some(Uid::effective()), "{connect}");
            drop(client);
            assert_eq!(owner(peer, ours), None, "{connect}");
        }
    }
}
