//! Finds, stops and ends every process below this one, whatever its process group or session.

use std::{
    collections::{HashMap, HashSet},
    io,
    time::{Duration, Instant},
};

use rustix::process::{self, Signal, WaitId, WaitIdOptions, getpgid, kill_process, waitid};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::error::{CliError, CliResult};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// On Linux, makes a descendant whose parent ends a child of this process, so it is still found.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    Ok(())
}

/// Whether this process has a child.
pub fn exist() -> bool {
    let without_effect = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, without_effect).is_ok()
}

/// Sends SIGTERM, and after `grace` SIGKILL, until none is left that this user may signal. The
/// members of `terminated_group` have had their SIGTERM, and get no second one.
pub async fn end(grace: Duration, terminated_group: Option<process::Pid>) -> CliResult {
    let mut system = system()?;
    let deadline = Instant::now() + grace;
    let had_sigterm = |pid| terminated_group.is_some_and(|group| getpgid(raw(pid)) == Ok(group));
    let mut left = living(&mut system, HashSet::new());
    left.retain(|pid| had_sigterm(*pid) || send(*pid, Signal::TERM));
    kill_after(deadline, system, left).await;
    Ok(())
}

/// Sends SIGKILL until none is left that this user may signal.
pub async fn kill() -> CliResult {
    let mut system = system()?;
    let left = living(&mut system, HashSet::new());
    kill_after(Instant::now(), system, left).await;
    Ok(())
}

/// Sends SIGSTOP to every descendant except `spared`, and returns those that it was sent to.
pub fn stop_all_but(spared: process::Pid) -> CliResult<Vec<process::Pid>> {
    let (mut system, mut stopped) = (system()?, HashSet::new());
    loop {
        // A process may have started another just before it stopped.
        let mut new = living(&mut system, HashSet::new());
        new.retain(|pid| {
            raw(*pid) != Some(spared) && !stopped.contains(pid) && send(*pid, Signal::STOP)
        });
        if new.is_empty() {
            return Ok(stopped.into_iter().filter_map(raw).collect());
        }
        stopped.extend(new);
    }
}

async fn kill_after(deadline: Instant, mut system: System, mut left: HashSet<Pid>) {
    while !left.is_empty() {
        tokio::time::sleep(POLL_INTERVAL).await;
        left = living(&mut system, left);
        if Instant::now() >= deadline {
            left.retain(|pid| send(*pid, Signal::KILL));
        }
    }
}

/// The living processes among `known`, and below them or this one. Where orphans are not adopted,
/// they can only be found through `known`.
fn living(system: &mut System, known: HashSet<Pid>) -> HashSet<Pid> {
    let only_parents = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, only_parents);
    let mut children: HashMap<Option<Pid>, Vec<Pid>> = HashMap::new();
    for (pid, process) in system.processes() {
        children.entry(process.parent()).or_default().push(*pid);
    }

    let mut parents: Vec<Pid> = known.iter().copied().collect();
    parents.push(Pid::from_u32(std::process::id()));
    let mut found = known;
    while let Some(parent) = parents.pop() {
        let below = children.remove(&Some(parent)).unwrap_or_default();
        parents.extend(below.into_iter().filter(|pid| found.insert(*pid)));
    }
    found.retain(|pid| system.process(*pid).is_some_and(|it| it.status() != ProcessStatus::Zombie));
    found
}

/// Returns false if this user may not signal the process. One that has just ended counts as
/// signalled, so that the children it left are looked for.
fn send(pid: Pid, signal: Signal) -> bool {
    raw(pid).is_some_and(|pid| kill_process(pid, signal) != Err(rustix::io::Errno::PERM))
}

fn raw(pid: Pid) -> Option<process::Pid> {
    process::Pid::from_raw(pid.as_u32().cast_signed())
}

fn system() -> CliResult<System> {
    System::new()
        .map_err(|cause| CliError::failed(format!("cannot find the command's processes: {cause}")))
}
