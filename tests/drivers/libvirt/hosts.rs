//! A target of two daemons, which share one folder of images.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_drivers::libvirt::Libvirt;
use vmjobs_engine::{Driver, Platform};
use vmjobs_schemas::{Code, Power};
use vmjobs_tests::conformance::{World, apply, check, job};

use super::{
    daemon::{Daemon, driver},
    guest::{Guest, about},
};

struct Pair<'a> {
    guest: &'a Guest<'a>,
    second: &'a Daemon,
    events_before: [usize; 2],
}

impl Pair<'_> {
    fn driver(&self) -> Libvirt {
        let migrate_uri = format!("unix://{}/run/migration", self.second.dir.display());
        let nodes = json!({"a": {"url": self.guest.daemon.url}, "b": {"url": self.second.url, "migrate_uri": migrate_uri}});
        driver(json!({"nodes": nodes}))
    }

    async fn events(&self) -> [Vec<String>; 2] {
        let (here, there) =
            (self.guest.daemon.events_after("uri").await, self.second.events_after("uri").await);
        [here, there].map(|(_, events)| about(&self.guest.name, &events))
    }
}

#[async_trait]
impl World for Pair<'_> {
    fn platform(&self) -> Arc<dyn Platform> {
        Arc::new(self.driver())
    }

    async fn effects(&self) -> Vec<String> {
        let since =
            self.events().await.into_iter().zip(self.events_before).map(|(mut all, old)| all.split_off(old));
        since.flatten().filter(|event| event.starts_with("lifecycle")).collect()
    }

    async fn power(&self) -> Option<Power> {
        let is_there = self.second.try_virsh("domstate moving").await.is_ok_and(|it| it.trim() == "running");
        if is_there { Some(Power::Running) } else { self.guest.power().await }
    }
}

#[tokio::test]
async fn a_vm_is_found_placed_and_migrated_across_hosts() {
    let (Some(guest), Some(second)) = (Guest::stopped("moving").await, Daemon::private()) else { return };
    let pair = Pair { guest: &guest, second: &second, events_before: [0; 2] };
    let run = async |fields: Value| apply(&pair.driver(), &job(fields)).await;
    let migrate = json!({"vm": "moving", "action": "migrate"});

    // The daemons have one address, and are told apart all the same.
    let installation = async |url: &str| Driver::installation(&driver(json!({"url": url}))).await.unwrap();
    let (here, there) = (installation(&guest.daemon.url).await, installation(&second.url).await);
    assert!(here.addresses == there.addresses && here.ids.len() == 1 && here.ids != there.ids, "{here:?}");
    assert!(Driver::installation(&pair.driver()).await.unwrap().ids.is_superset(&here.ids));

    let unshared = run(migrate.clone()).await.failure();
    assert_eq!(unshared.message, "moving has `vda` outside the pools that b shares");
    second.virsh(&format!("pool-create-as moving dir --target {}", guest.folder().display())).await;
    guest.virsh("autostart VM").await;
    let moved = run(migrate.clone()).await.success();
    assert_eq!(moved.resource.unwrap().node.as_deref(), Some("b"));
    assert_eq!((guest.power().await, &moved.state.unwrap()["autostart"]), (None, &json!(true)));
    assert!(
        !run(json!({"vm": "moving", "action": "migrate", "params": {"node": "b"}})).await.success().changed
    );

    let placed = run(json!({"vm": "twin", "action": "create", "params": {"exclude_nodes": ["a"]}})).await;
    assert_eq!(placed.success().resource.unwrap().node.as_deref(), Some("b"));
    let _twin = Guest::stopped("twin").await;
    assert_eq!(run(json!({"vm": "twin", "action": "start"})).await.failure().code, Code::AmbiguousVm);
    let listed = Driver::list(&pair.driver()).await.unwrap();
    let twins: Vec<_> = listed.iter().filter(|vm| vm.resource.name.as_deref() == Some("twin")).collect();
    assert!(twins.len() == 2 && twins.iter().all(|vm| vm.subject == vm.resource.id), "{twins:?}");

    // With no disk, since libvirt moves no running guest whose disks are on a local file system.
    let diskless = guest.daemon.file(
        "<domain type='qemu'><name>moving</name><memory unit='MiB'>16</memory><os><type>hvm</type></os></domain>",
    );
    check(&job(migrate), async || {
        second.virsh("destroy moving; undefine moving; uri").await;
        guest.virsh(&format!("destroy VM; undefine VM; define {diskless}; start VM")).await;
        Pair { events_before: pair.events().await.map(|events| events.len()), ..pair }
    })
    .await;
}

#[tokio::test]
async fn vms_are_located_although_a_host_does_not_answer() {
    let Some(guest) = Guest::stopped("located").await else { return };
    let nowhere = format!("qemu+unix:///session?socket={}/no-such-socket", guest.daemon.dir.display());
    let driver = driver(json!({"nodes": {"a": {"url": guest.daemon.url}, "b": {"url": nowhere}}}));
    let found = Driver::whereabouts(&driver).await.unwrap();
    assert_eq!((found.nodes, found.silent.as_deref()), (2, Some("b")));
    assert!(found.vms.contains(&("located".into(), "a".into())), "{found:?}");
}
