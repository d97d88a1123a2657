//! What a process and its children have used, as Linux counts it.

use procfs::{CurrentSI, KernelStats, ProcResult, process::Process};

const MIB: f64 = 1024.0;

/// Children that have ended count too: Redis rewrites its append-only file in one.
pub fn cpu_seconds(pid: u32) -> ProcResult<f64> {
    let ticks = sum(pid, |process| {
        process.stat().map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs())
    })?;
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

/// How long the machine's cores have been idle, on average.
pub fn idle_seconds() -> ProcResult<f64> {
    let KernelStats { total, cpu_time, .. } = KernelStats::current()?;
    Ok((total.idle_ms() + total.iowait_ms().unwrap_or(0)) as f64 / 1000.0 / cpu_time.len() as f64)
}

fn sum(pid: u32, figure: fn(&Process) -> ProcResult<u64>) -> ProcResult<f64> {
    let is_ours =
        |process: &Process| process.stat().is_ok_and(|stat| [stat.pid, stat.ppid].contains(&(pid as i32)));
    let family = procfs::process::all_processes()?.flatten().filter(is_ours);
    family.map(|process| figure(&process).map(|figure| figure as f64)).sum()
}
