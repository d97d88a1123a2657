//! A target of two daemons.

use std::{cell::Cell, path::Path, sync::Arc};

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_drivers::libvirt::Libvirt;
use vmjobs_engine::{Driver, Platform};
use vmjobs_schemas::{Code, Power};
use vmjobs_tests::conformance::{Finished, World, apply, check, job};

use super::{
    daemon::{Daemon, driver},
    guest::{Guest, about},
};

/// One name and pool on node `a`, and on node `b`.
#[derive(Clone, Copy)]
struct Pair<'a> {
    here: &'a Guest<'a>,
    there: &'a Guest<'a>,
    events_before: [usize; 2],
}

impl<'a> Pair<'a> {
    fn new(here: &'a Guest<'a>, there: &'a Guest<'a>) -> Self {
        Self { here, there, events_before: [0; 2] }
    }

    fn driver(&self) -> Libvirt {
        let node = |guest: &Guest<'_>| json!({"url": guest.daemon.url, "migrate_uri": "tcp://127.0.0.2"});
        driver(json!({"nodes": {"a": node(self.here), "b": node(self.there)}}))
    }

    async fn run(&self, fields: Value) -> Finished {
        apply(&self.driver(), &job(fields)).await
    }

    async fn events(&self) -> [Vec<String>; 2] {
        let (here, there) =
            (self.here.daemon.events_after("uri").await, self.there.daemon.events_after("uri").await);
        [here, there].map(|(_, events)| about(&self.here.name, &events))
    }

    /// Removes the domain and its volumes from both nodes.
    async fn clear(&self) {
        for guest in [self.here, self.there] {
            let volumes: String =
                guest.volumes().iter().map(|name| format!("vol-delete {name} VM;")).collect();
            guest.virsh(&format!("destroy VM; undefine VM; {volumes} uri")).await;
        }
    }

    async fn counting_from_now(self) -> Self {
        Self { events_before: self.events().await.map(|events| events.len()), ..self }
    }

    /// A running guest on `a`, with a disk and a seed in a pool that `b` does not see.
    async fn start_with_disks(&self) {
        self.here.virsh(&self.here.definition("", "")).await;
        self.here.update(json!({"cloud_init": {"password": "moves along"}})).await;
        self.here.virsh("start VM").await;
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
        let mut effects: Vec<_> = since.flatten().filter(|event| event.starts_with("lifecycle")).collect();
        // However the job ended, the domain has its files, and a node that it never reached has none.
        let has_moved = self.there.power().await.is_some();
        let drives = if has_moved { self.there } else { self.here }.virsh("domblklist VM").await;
        assert!(
            drives.split_whitespace().all(|word| !word.starts_with('/') || Path::new(word).exists()),
            "{drives}"
        );
        assert!(has_moved || self.there.volumes().is_empty(), "{:?}", self.there.volumes());
        effects
            .extend((has_moved && self.here.volumes().is_empty()).then(|| "nothing is left behind".into()));
        effects
    }

    async fn power(&self) -> Option<Power> {
        self.there.power().await.or(self.here.power().await)
    }
}

#[tokio::test]
async fn a_vm_is_found_placed_and_migrated_across_hosts() {
    let (Some(here), Some(second)) = (Guest::stopped("moving").await, Daemon::private()) else { return };
    let there = Guest::on(&second, "moving").await;
    let (pair, migrate) = (Pair::new(&here, &there), json!({"vm": "moving", "action": "migrate"}));

    // The daemons have one address, and are told apart all the same.
    let installation = async |url: &str| Driver::installation(&driver(json!({"url": url}))).await.unwrap();
    let (a, b) = (installation(&here.daemon.url).await, installation(&second.url).await);
    assert!(a.addresses == b.addresses && a.ids.len() == 1 && a.ids != b.ids, "{a:?}");
    assert!(Driver::installation(&pair.driver()).await.unwrap().ids.is_superset(&a.ids));

    let unshared = pair.run(migrate.clone()).await.failure();
    assert!(unshared.message.ends_with("files are copied only while the VM runs"), "{unshared}");
    second
        .virsh(&format!(
            "pool-destroy moving; pool-create-as moving dir --target {}",
            here.folder().display()
        ))
        .await;
    here.virsh("autostart VM").await;
    let moved = pair.run(migrate.clone()).await.success();
    assert_eq!(moved.resource.unwrap().node.as_deref(), Some("b"));
    assert_eq!((here.power().await, &moved.state.unwrap()["autostart"]), (None, &json!(true)));
    assert_eq!(here.volumes(), ["boot"]);
    let stay = json!({"vm": "moving", "action": "migrate", "params": {"node": "b"}});
    assert!(!pair.run(stay).await.success().changed);

    let placed =
        pair.run(json!({"vm": "twin", "action": "create", "params": {"exclude_nodes": ["a"]}})).await;
    assert_eq!(placed.success().resource.unwrap().node.as_deref(), Some("b"));
    let _twin = Guest::stopped("twin").await;
    assert_eq!(pair.run(json!({"vm": "twin", "action": "start"})).await.failure().code, Code::AmbiguousVm);
    let listed = Driver::list(&pair.driver()).await.unwrap();
    let twins: Vec<_> = listed.iter().filter(|vm| vm.resource.name.as_deref() == Some("twin")).collect();
    assert!(twins.len() == 2 && twins.iter().all(|vm| vm.subject == vm.resource.id), "{twins:?}");

    let diskless = here.daemon.file(
        "<domain type='qemu'><name>moving</name><memory unit='MiB'>16</memory><os><type>hvm</type></os></domain>",
    );
    check(&job(migrate), async || {
        pair.clear().await;
        here.virsh(&format!("define {diskless}; start VM")).await;
        pair.counting_from_now().await
    })
    .await;
}

#[tokio::test]
async fn a_running_guest_takes_along_the_files_that_its_new_host_does_not_see() {
    let (Some(first), Some(second)) = (Daemon::private(), Daemon::private()) else { return };
    let (here, there) = (Guest::on(&first, "packed").await, Guest::on(&second, "packed").await);
    let pair = Pair::new(&here, &there);
    let migrate = |params: Value| json!({"vm": "packed", "action": "migrate", "params": params});
    pair.start_with_disks().await;
    let (state, files) = (here.state().await, here.volumes());

    let nowhere = pair.run(migrate(json!({"storage": "nowhere"}))).await;
    assert!(!nowhere.outcome.changed && nowhere.failure().message.starts_with("params.storage"));
    // libvirt refuses this one only once the volumes have been made.
    let mut lost = json!({"a": {"url": first.url}, "b": {"url": second.url}});
    lost["b"]["migrate_uri"] = "unknown://127.0.0.2".into();
    let failed = apply(&driver(json!({"nodes": lost})), &job(migrate(json!({})))).await.failure();
    assert_eq!(failed.step.as_deref(), Some("migrate to b"));
    assert_eq!(
        (here.power().await, here.volumes(), there.volumes()),
        (Some(Power::Running), files, Vec::new())
    );

    let mut forecast = migrate(json!({}));
    forecast["dry_run"] = true.into();
    let (foretold, moved) =
        (pair.run(forecast).await.success(), pair.run(migrate(json!({}))).await.success());
    assert_eq!((foretold.steps.len(), &foretold.changes), (moved.steps.len(), &moved.changes));
    assert!(!moved.reboot_required && !moved.disruptive && moved.spared.is_empty(), "{moved:?}");
    assert_eq!((moved.state.unwrap(), here.volumes(), there.volumes().len()), (state, Vec::new(), 2));
    assert!(!there.update(json!({"cloud_init": {"password": "moves along"}})).await.changed);

    // It boots from the copy. Another domain has come to need that, so it stays when the VM moves back.
    there.virsh("destroy VM").await;
    let boots = here.boots();
    there.virsh("start VM").await;
    here.await_boot(boots + 1).await;
    let disk = there.volumes().into_iter().find(|name| name.contains("-vda-")).unwrap();
    there.virsh(&format!("attach-disk marker {}/{disk} vda --config", there.folder().display())).await;
    let back = pair.run(migrate(json!({"storage": "default"}))).await.success();
    assert!(matches!(&back.spared[..], [it] if it.reason.contains("marker uses")), "{back:?}");
    assert_eq!(
        (there.volumes(), &back.state.unwrap()["disks"]["vda"]["storage"]),
        (vec![disk], &json!("default"))
    );
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn a_migration_with_disks_loses_none_whatever_goes_wrong() {
    let (Some(first), Some(second)) = (Daemon::private(), Daemon::private()) else { return };
    let (here, there) = (Guest::on(&first, "shaken").await, Guest::on(&second, "shaken").await);
    let pair = Pair::new(&here, &there);
    check(&job(json!({"vm": "shaken", "action": "migrate"})), async || {
        pair.clear().await;
        pair.start_with_disks().await;
        pair.counting_from_now().await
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

#[tokio::test]
async fn no_job_fails_because_another_domain_is_deleted_meanwhile() {
    let Some(daemon) = Daemon::private() else { return };
    let guest = Guest::on(&daemon, "bystander").await;
    guest.virsh(&guest.definition("", "")).await;
    let brief = daemon.file(
        "<domain type='qemu'><name>brief</name><memory>1024</memory><os><type>hvm</type></os></domain>",
    );
    let (commands, is_over) = (format!("define {brief}; undefine brief;").repeat(20), Cell::new(false));
    let churning = async {
        while !is_over.get() {
            daemon.virsh(&commands).await;
        }
    };
    let (driver, delete) =
        (guest.driver(), job(json!({"vm": "bystander", "action": "delete", "dry_run": true})));
    let reading = async {
        for _ in 0..30 {
            apply(&driver, &delete).await.success();
            Driver::list(&driver).await.unwrap();
        }
        is_over.set(true);
    };
    tokio::join!(churning, reading);
}
