//! What a process and its children have used, as Linux counts it.

use procfs::{ProcResult, process::Process};

const MIB: f64 = 1024.0;

pub fn cpu_seconds(pid: u32) -> ProcResult<f64> {
    let ticks = sum(pid, |process| process.stat().map(|stat| stat.utime + stat.stime))?;
    Ok(ticks / procfs::ticks_per_second() as f64)
}

pub fn resident_mib(pid: u32) -> ProcResult<f64> {
    Ok(sum(pid, |process| Ok(process.status()?.vmrss.unwrap_or(0)))? / MIB)
}

pub fn peak_resident_mib(pid: u32) -> ProcResult<f64> {
    Ok(sum(pid, |process| Ok(process.status()?.vmhwm.unwrap_or(0)))? / MIB)
}

/// The benchmark's own, which is nearly all the stand-in's.
pub fn own_cpu_seconds() -> ProcResult<f64> {
    let stat = Process::myself()?.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

fn sum(pid: u32, figure: fn(&Process) -> ProcResult<u64>) -> ProcResult<f64> {
    let is_ours =
        |process: &Process| process.stat().is_ok_and(|stat| [stat.pid, stat.ppid].contains(&(pid as i32)));
    let family = procfs::process::all_processes()?.flatten().filter(is_ours);
    family.map(|process| figure(&process).map(|figure| figure as f64)).sum()
}
