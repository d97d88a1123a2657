//! What the suite needs of a platform.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::Power;
use vmjobs_sim::{Controls, Fault, Rule};

use super::Raw;

/// What never changes about a platform.
pub struct Profile {
    /// Whether jobs are about machine pools, which have no power state, disks or snapshots.
    pub pools: bool,
    /// Whether cases take so long that a usual run has only some.
    pub costly: bool,
    /// The actions that cannot run here.
    pub lacks: &'static [&'static str],
    /// The actions after which the platform looks the same whether or not it carried them out.
    pub traceless: &'static [&'static str],
    /// The ends of the paths whose values only the platform can choose, so that a dry run cannot tell them.
    pub chosen: &'static [&'static str],
    /// Whether a snapshot shows what a rollback to it would bring back, so that a dry run can tell.
    pub open_snapshots: bool,
    /// The boot disk's name in a spec.
    pub boot_disk: &'static str,
    /// The name of a disk that some VMs have, and that a job may grow or detach.
    pub data_disk: &'static str,
    /// Names that no disk has at first.
    pub spare_disks: &'static [&'static str],
    /// The size of a new disk, and by how much one grows.
    pub disk_step_mib: u64,
    /// An image to rebuild from.
    pub image: &'static str,
}

/// A field's dotted path in a spec, and a value for it.
pub type Wish = (String, Value);

/// One of `values`, for the field at `path`.
pub fn wish(rng: &mut Rng, path: &str, values: Value) -> Wish {
    (path.into(), rng.choice(values.as_array().expect("a list")).expect("not empty").clone())
}

/// A spec that no platform can give a running VM of four cores without a restart.
pub fn fewer_cores() -> Value {
    json!({"cpu": {"cores": 2}})
}

/// A platform with one generated VM or pool on it. Nothing but [`Adapter::platform`] may use the driver.
pub trait Adapter: Sized {
    const PROFILE: Profile;

    /// Whether this process is to run the test of this name. If not, it has been skipped or has run elsewhere.
    async fn runs_here(_test: &str) -> bool {
        true
    }

    /// Makes a VM as its owner might have, with devices and settings that a spec cannot express. It has four
    /// cores, no snapshot, and the label `team: web`. Its memory can be halved.
    async fn arrange(rng: &mut Rng, power: Power) -> Self;

    /// The VM's name. With `-2` after it, it is a free name.
    fn name(&self) -> String;

    fn platform(&self) -> &dyn Platform;

    fn wire(&self) -> &dyn Wire;

    /// The VM of this name as the platform stores it, once it has come to rest.
    async fn raw(&self, name: &str) -> Raw;

    /// Takes a snapshot as an administrator would.
    async fn snapshot_by_hand(&self, _name: &str) {
        unreachable!("only a pool has no snapshots");
    }

    /// What a job would give as an `image` to copy the VM's boot disk, where a job can.
    async fn boot_disk_as_image(&self) -> Option<String> {
        None
    }

    /// Values that the VM can take in any combination, spelled as in [`Raw::facts`]. The suite adds labels,
    /// and for a VM its description, power and disks.
    fn wishes(rng: &mut Rng) -> Vec<Wish>;

    /// A spec for `create`, spelled likewise.
    fn new_spec() -> Value;

    /// Returns a spec with which the VM will not start, and arranges that.
    fn prevent_start(&self) -> Value {
        unreachable!("only a pool never starts");
    }

    /// Adds what this platform needs for a job to mean what it does on the others.
    fn complete(_job: &mut Value, _vm: &Raw) {}
}

/// A way in which a platform lets its client down.
#[derive(Clone, Copy)]
pub enum Sabotage {
    /// It answers every write with "done", and does nothing.
    NoEffect,
    /// It refuses one write for good, after letting this many pass.
    Refuse { after: usize },
}

/// What passes between the driver and the platform.
pub trait Wire {
    /// How many writes have arrived.
    fn writes(&self) -> usize;

    /// How often a guest has been shut down, cut off or reset.
    fn interruptions(&self) -> usize;

    fn sabotage(&self, sabotage: Sabotage);
}

impl Wire for Controls {
    fn writes(&self) -> usize {
        self.requests.writes().len()
    }

    fn interruptions(&self) -> usize {
        let effects = self.effects.all().into_iter();
        effects.filter(|effect| ["stop", "shutdown", "reboot", "reset"].contains(&&*effect.kind)).count()
    }

    fn sabotage(&self, sabotage: Sabotage) {
        self.faults.add(match sabotage {
            Sabotage::NoEffect => Rule::new(Fault::NoEffect),
            Sabotage::Refuse { after } => {
                Rule::new(Fault::error(400, "refused by the test")).writes().skip(after as u64).times(1)
            }
        });
    }
}
