//! What the driver makes of a daemon that is away, dies, or cuts it off.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use regex::bytes::{Captures, Regex};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    task::JoinHandle,
};
use uuid::Uuid;
use vmjobs_drivers::{common::Context, libvirt::Libvirt};
use vmjobs_engine::{Call, Fault, Finding, Platform, Probe};
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::{Code, Power};
use vmjobs_tests::conformance::{apply, job};

use super::{
    daemon::{Daemon, driver},
    guest::{Guest, IMAGE},
};

/// `REMOTE_PROC_DOMAIN_SUSPEND`, in the fourth word of a call.
const SUSPEND: [u8; 4] = 34u32.to_be_bytes();

/// Passes one connection on to `daemon`, and hangs up on the client as it passes on a call to pause.
async fn lose_the_reply(listener: UnixListener, daemon: &Path) {
    let (mut client, _) = listener.accept().await.unwrap();
    let mut server = UnixStream::connect(daemon).await.unwrap();
    let (mut call, mut reply) = ([0; 4096], [0; 4096]);
    loop {
        tokio::select! {
            length = client.read(&mut call) => {
                server.write_all(&call[..length.unwrap()]).await.unwrap();
                if call[12..16] == SUSPEND {
                    drop(client);
                    server.read_u8().await.unwrap();
                    return;
                }
            }
            length = server.read(&mut reply) => client.write_all(&reply[..length.unwrap()]).await.unwrap(),
        }
    }
}

#[tokio::test]
async fn a_lost_reply_is_unanswered_and_the_probe_finds_the_write() {
    let Some(guest) = Guest::running("cut-off").await else { return };
    let socket = guest.daemon.dir.join("lossy");
    let listener = UnixListener::bind(&socket).unwrap();
    let lossy = driver(json!({"url": format!("qemu+unix:///session?socket={}", socket.display())}));
    let step =
        json!({"node": "localhost", "vm": guest.virsh("domuuid VM").await.trim(), "write": {"op": "pause"}});
    let job = job(json!({"vm": "cut-off", "action": "pause"}));
    let call = Call {
        vm: "cut-off",
        password: None,
        spec: job.spec_or_empty(),
        marker: Uuid::nil(),
        token: Uuid::nil(),
        elapsed: Duration::ZERO,
    };
    assert_eq!(guest.driver().probe(&step, &call).await, Ok(Probe::NotSeen));

    let real = guest.daemon.dir.join("run/libvirt/libvirt-sock");
    let (sent, ()) = tokio::join!(lossy.send(&step, &call), lose_the_reply(listener, &real));
    assert!(matches!(sent, Err(Fault::Unanswered(_))), "{sent:?}");
    assert!(matches!(guest.driver().probe(&step, &call).await, Ok(Probe::Happened(_))));

    // Nothing listens there now.
    let refused = lossy.send(&step, &call).await;
    assert!(
        matches!(&refused, Err(Fault::Down(failure)) if failure.code == Code::Unreachable),
        "{refused:?}"
    );
    assert!(matches!(lossy.ping().await, Err(Fault::Down(_))));
    assert!(matches!(lossy.check().await[..], [Finding::Unreachable(_)]));
}

/// Words the daemon's errors as one in another locale would.
async fn garble(
    from: &mut (impl AsyncReadExt + Unpin),
    to: &mut (impl AsyncWriteExt + Unpin),
) -> std::io::Result<()> {
    let (words, mut chunk) = (Regex::new("Storage (volume|pool) not found").unwrap(), vec![0; 1 << 16]);
    while let length @ 1.. = from.read(&mut chunk).await? {
        to.write_all(&words.replace_all(&chunk[..length], |found: &Captures<'_>| vec![b'x'; found[0].len()]))
            .await?;
    }
    Ok(())
}

/// A driver whose connections pass through this process and are garbled, and the task that carries each.
fn relayed(guest: &Guest<'_>) -> (Libvirt, Arc<Mutex<Vec<JoinHandle<()>>>>) {
    let (socket, real) =
        (guest.folder().with_extension("relay"), guest.daemon.dir.join("run/libvirt/libvirt-sock"));
    let (listener, connections) = (UnixListener::bind(&socket).unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let accepted = connections.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = UnixStream::connect(&real).await.unwrap();
            let relay = async move {
                let ((mut calls, mut to_client), (mut replies, mut to_server)) =
                    (client.split(), server.split());
                tokio::select! {
                    _ = tokio::io::copy(&mut calls, &mut to_server) => {}
                    _ = garble(&mut replies, &mut to_client) => {}
                }
            };
            accepted.lock().unwrap().push(tokio::spawn(relay));
        }
    });
    let url = format!("qemu+unix:///session?socket={}", socket.display());
    (driver(json!({"url": url, "pool": guest.name})), connections)
}

#[tokio::test]
async fn reads_share_a_connection_and_one_that_broke_while_idle_costs_no_attempt() {
    let Some(guest) = Guest::stopped("frugal").await else { return };
    let (driver, connections) = relayed(&guest);
    // One for all the reads, and one for each job's write. A virsh that was cut off connects again before it is replaced.
    for (memory, is_cut_first, most) in [("16MiB", false, 2), ("24MiB", false, 3), ("32MiB", true, 6)] {
        if is_cut_first {
            connections.lock().unwrap().iter().for_each(JoinHandle::abort);
        }
        let update = job(json!({"vm": "frugal", "action": "update", "spec": {"memory": memory}}));
        let finished = apply(&driver, &update).await;
        let made = connections.lock().unwrap().len();
        assert!(finished.attempts == 1 && made <= most, "{memory}: {made} connections");
        assert!(finished.success().changed);
    }
}

#[tokio::test]
async fn a_daemon_in_another_language_makes_and_deletes_vms() {
    let Some(guest) = Guest::absent("abroad").await else { return };
    let (driver, _) = relayed(&guest);
    let create = |spec| job(json!({"vm": "abroad", "action": "create", "spec": spec}));
    let nowhere = create(json!({"disks": {"vda": {"size": "1MiB", "storage": "nowhere"}}}));
    assert!(apply(&driver, &nowhere).await.failure().message.contains("no pool `nowhere`"));
    apply(&driver, &create(json!({"image": IMAGE, "cloud_init": {"user": "ops"}}))).await.success();
    assert_eq!(guest.volumes().len(), 2);
    apply(&driver, &job(json!({"vm": "abroad", "action": "delete"}))).await.success();
    assert_eq!((guest.power().await, guest.volumes()), (None, Vec::new()));
}

#[tokio::test]
async fn a_host_that_is_away_hides_no_vm_and_holds_up_no_other() {
    let Some(guest) = Guest::stopped("reachable").await else { return };
    let away = format!("{}-away", guest.daemon.url);
    let driver = driver(json!({"nodes": {"a": {"url": away}, "b": {"url": guest.daemon.url}}}));
    apply(&driver, &job(json!({"vm": "reachable", "action": "read"}))).await.success();
    let unknown = apply(&driver, &job(json!({"vm": "elsewhere", "action": "delete"}))).await;
    assert_eq!(unknown.failure().code, Code::Unreachable);

    // One that hangs would be given two minutes, which is longer than this test waits.
    let socket = guest.folder().with_extension("hung");
    let _hung = UnixListener::bind(&socket).unwrap();
    let hung = format!("qemu+unix:///session?socket={}", socket.display());
    let driver =
        super::daemon::driver(json!({"nodes": {"a": {"url": hung}, "b": {"url": guest.daemon.url}}}));
    guest.virsh("start VM --paused").await;
    apply(&driver, &job(json!({"vm": "reachable", "action": "read"}))).await.success();
}

#[tokio::test]
async fn a_job_waits_out_a_daemon_that_is_killed_under_it() {
    let Some(daemon) = Daemon::private() else { return };
    let guest = Guest::on(&daemon, "orphan").await;
    guest.run(json!({"action": "create", "spec": {"memory": "32MiB", "power": "running"}})).await.success();
    let stopping = guest.run(json!({"action": "stop", "params": {"timeout": "5s", "force": true}}));
    let (stopped, ()) = tokio::join!(stopping, daemon.restart());
    stopped.success();
    assert_eq!(guest.power().await, Some(Power::Stopped));
}

#[tokio::test]
async fn check_reports_each_thing_on_its_own() {
    let Some(daemon) = Daemon::shared() else { return };
    let findings = driver(json!({"url": daemon.url, "pool": "nowhere"})).check().await;
    let [Finding::Good(connected), _, Finding::Warning(pool)] = &findings[..] else { panic!("{findings:?}") };
    assert!(connected.starts_with("localhost: connected to libvirt ") && pool.contains("`nowhere`"));
    let findings = driver(json!({"url": daemon.url})).check().await;
    assert_eq!(findings[2], Finding::Good("localhost: pool `default` is active".into()));
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_path() {
    let refusals = [
        (json!({}), "url: give either `url` or `nodes`"),
        (json!({"url": "kvm1"}), "url: expected a libvirt URI"),
        (
            json!({"nodes": {"a": {"url": "qemu+ssh://me:secret@kvm1.invalid/session"}}}),
            "nodes.a.url: libvirt takes no",
        ),
        (json!({"url": "test:///default", "pol": "fast"}), "pol: unknown field; did you mean `pool`?"),
    ];
    for (table, expected) in refusals {
        let made = read_settings(&table).and_then(|settings| Libvirt::new(settings, Context::default()));
        let problem = made.err().expect("it is refused").to_string();
        assert!(problem.starts_with(expected) && !problem.contains("secret"), "{problem}");
    }
}

/// `REMOTE_PROC_DOMAIN_GET_BLOCK_INFO`.
const BLOCK_INFO: [u8; 4] = 194u32.to_be_bytes();

/// Passes every connection on to `daemon`, and runs `commands` there just before the first call about a drive.
async fn meddle(listener: UnixListener, daemon: &Daemon, commands: &str) {
    let once = tokio::sync::OnceCell::new();
    let clients = futures::stream::repeat(()).then(|()| listener.accept());
    let pass_on = async |client: std::io::Result<(UnixStream, _)>| {
        let (_, socket) = daemon.url.split_once("socket=").unwrap();
        let (mut calls, mut to_client) = client.unwrap().0.into_split();
        let (mut replies, mut to_daemon) = UnixStream::connect(socket).await.unwrap().into_split();
        let calling = async {
            let mut call = [0; 4096];
            while let Ok(length @ 1..) = calls.read(&mut call).await {
                if call[12..16] == BLOCK_INFO {
                    once.get_or_init(|| daemon.virsh(commands)).await;
                }
                to_daemon.write_all(&call[..length]).await.unwrap();
            }
        };
        tokio::select! { () = calling => {}, _ = tokio::io::copy(&mut replies, &mut to_client) => {} }
    };
    clients.for_each_concurrent(None, pass_on).await;
}

#[tokio::test]
async fn a_domain_that_changes_while_it_is_surveyed_keeps_no_other_vms_disk() {
    let Some(daemon) = Daemon::private() else { return };
    let guest = Guest::on(&daemon, "doomed").await;
    guest.virsh(&guest.definition("", "")).await;
    for (name, change) in [("deleted", "undefine deleted"), ("rebuilt", "detach-disk rebuilt vda --config")] {
        let other = Guest::on(&daemon, name).await;
        other.virsh(&format!("{}; vol-delete boot --pool VM", other.definition("", ""))).await;
        let socket = daemon.dir.join(format!("to-{name}"));
        let listener = UnixListener::bind(&socket).unwrap();
        let driver = driver(json!({"url": format!("qemu+unix:///session?socket={}", socket.display())}));
        let delete = job(json!({"vm": "doomed", "action": "delete", "dry_run": true}));
        let outcome = tokio::select! {
            () = meddle(listener, &daemon, change) => unreachable!("it never ends"),
            finished = apply(&driver, &delete) => finished.success(),
        };
        let drives = daemon.try_virsh(&format!("domblklist {name}")).await.unwrap_or_default();
        assert!(!drives.contains("vda"), "the survey never asked about the drive");
        assert_eq!((outcome.destroys.len(), outcome.spared), (2, vec![]), "{name}");
    }
}
