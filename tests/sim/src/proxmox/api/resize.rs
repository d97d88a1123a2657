//! Growing a disk.

use serde_json::{Value, json};

use super::{Call, update::check_digest};
use crate::proxmox::{
    Release,
    error::{ApiError, Result, die},
    model::{
        access::Caller,
        cluster::{Cluster, VmRef},
        devices::Drive,
        keys,
        property::{self, Kind, ensure},
    },
};

const SLOT: Kind = Kind::Format(|slot| {
    ensure(keys::is_drive(slot) && keys::describe(slot).is_some(), || "no such drive slot")
});

pub async fn resize(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[
        ("disk", SLOT),
        ("size", Kind::ANY),
        ("digest", Kind::Text(40)),
        ("skiplock", Kind::Flag),
    ])?;
    let size: String = call.params.required("size")?;
    let bytes = property::parse_size(size.strip_prefix('+').unwrap_or(&size));
    let resize = Resize {
        at: at.clone(),
        caller: call.caller.clone(),
        slot: call.params.required("disk")?,
        bytes: bytes.ok_or_else(|| ApiError::parameter("size", "value does not match the regex pattern"))?,
        relative: size.starts_with('+'),
        digest: call.params.get("digest").map(String::from),
        skip_lock: call.skips_lock()?,
    };
    if call.sim.options.release >= Release::V8 {
        return call.fork("resize", at, |task| async move {
            let _lock = task.lock_file().await?;
            let Some(grown) = resize.plan(&mut task.sim.cluster())? else { return Ok(()) };
            task.perform(task.effect("resize", resize.detail(&grown)), |cluster| {
                resize.store(cluster, &grown)
            })
            .await
        });
    }
    let _lock = call.sim.lock_file(at.id, call.sim.options.lock_timeout).await?;
    let grown = resize.plan(&mut call.sim.cluster())?;
    if let Some(grown) = grown {
        let effect = call.sim.open_effect(at, "resize", resize.detail(&grown));
        call.sim.commit(effect, |cluster| resize.store(cluster, &grown))?;
    }
    Ok(Value::Null)
}

struct Resize {
    at: VmRef,
    caller: Caller,
    slot: String,
    bytes: u64,
    relative: bool,
    digest: Option<String>,
    skip_lock: bool,
}

impl Resize {
    /// The drive at its new size, or `None` if it has that size. The real volume counts, not `size=`.
    fn plan(&self, cluster: &mut Cluster) -> Result<Option<Drive>> {
        let vm = cluster.vm(&self.at)?;
        check_digest(vm, self.digest.as_deref())?;
        if !self.skip_lock {
            vm.config.check_lock()?;
        }
        let Some(mut drive) = vm.config.get(&self.slot).map(Drive::read) else {
            die!("disk '{}' does not exist", self.slot)
        };
        if drive.is_cdrom() {
            die!("you can't resize a cdrom");
        }
        self.caller.require_space(drive.storage().unwrap_or_default())?;
        let now = cluster.storages.volume(&self.at.node, &drive.file)?.size;
        let wanted = if self.relative { now.saturating_add(self.bytes) } else { self.bytes };
        if wanted < now {
            die!("shrinking disks is not supported");
        }
        cluster.check_writable(&self.at)?;
        if wanted > now {
            cluster.storages.make_room(&self.at.node, &drive.file, wanted - now)?;
        }
        drive.set_size(wanted);
        Ok((wanted > now).then_some(drive))
    }

    fn store(&self, cluster: &mut Cluster, grown: &Drive) -> Result {
        let mut vm = cluster.edit(&self.at)?;
        vm.config.set(&self.slot, grown);
        vm.storages.put(&self.at.node, &grown.file, grown.size().unwrap_or_default())
    }

    fn detail(&self, grown: &Drive) -> Value {
        json!({"disk": self.slot, "size": grown.option("size")})
    }
}
