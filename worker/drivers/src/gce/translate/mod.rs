//! From an op to writes. Nothing here does I/O.

mod backups;
mod configure;
mod create;
mod delete;
mod disks;
mod draft;
mod new_disk;
mod nics;
mod power;
mod replace;
mod snapshots;

use vmjobs_engine::{Op, Plan, Request};
use vmjobs_schemas::{Code, Failure};

use self::draft::Draft;
pub use self::power::start_again;
use super::{place::Place, seen::Seen, step::Step};

pub fn translate(request: &Request<'_, Step>, seen: &Seen, place: &Place) -> Result<Plan<Step>, Failure> {
    let mut draft = Draft::new(seen, place, request.marker);
    match request.op {
        Op::Create(new) => create::create(&mut draft, request.vm, new)?,
        Op::DeleteSnapshot(name) => snapshots::delete(&mut draft, name),
        Op::DeleteBackup(name) => backups::delete(&mut draft, name),
        Op::CleanUp => replace::clean_up(&mut draft),
        _ if seen.instance.is_none() => {
            return Err(Failure::new(Code::NotFound, format_args!("{} does not exist", request.vm)));
        }
        Op::Configure(spec) => configure::configure(&mut draft, spec.vm())?,
        Op::ReplaceBootDisk(disk) => replace::rebuild(&mut draft, disk)?,
        Op::Rollback(name) => replace::roll_back(&mut draft, name)?,
        Op::Power(op) => power::switch(&mut draft, op, request.options)?,
        Op::Snapshot { name, .. } => snapshots::take(&mut draft, name)?,
        Op::Backup(_) => backups::take(&mut draft, request.started)?,
        Op::RestoreBackup(restoration) => replace::restore(&mut draft, restoration.backup)?,
        Op::Delete(_) => delete::delete(&mut draft)?,
        op => return Err(op.unsupported()),
    }
    draft.finish()
}
