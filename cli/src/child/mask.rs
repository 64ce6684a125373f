//! Protects the supervisor, on Linux, from the signals that are not caught, such as SIGABRT or
//! SIGSEGV.
//!
//! Such a signal ends `rollkeep` as usual. The supervisor has to survive it, to end the command.
//! Some of these signals cannot be given a handler safely, so they are blocked.

/// Blocks the signals that are not caught. The process must have one thread.
pub fn block_uncaught() {
    #[cfg(target_os = "linux")]
    for signal in uncaught() {
        // This fails for a signal that is blocked already, and for those that the C library
        // reserves.
        let _ = vmm_sys_util::signal::block_signal(signal);
    }
}

/// Unblocks them again, since the command would inherit the mask.
pub fn unblock_uncaught() {
    #[cfg(target_os = "linux")]
    for signal in uncaught() {
        let _ = vmm_sys_util::signal::unblock_signal(signal);
    }
}

/// Whether a blocked signal was sent to this process that ends a process which does not catch it.
pub fn has_blocked_a_fatal_signal() -> bool {
    let harmless = || super::catcher::caught().chain([rustix::process::Signal::URG]);
    let pending = super::proc_status::signals_in("ShdPnd").unwrap_or_default();
    pending.into_iter().any(|number| harmless().all(|signal| signal.as_raw() != number))
}

#[cfg(target_os = "linux")]
fn uncaught() -> impl Iterator<Item = i32> {
    let is_caught = |number| super::catcher::caught().any(|signal| signal.as_raw() == number);
    (1..=vmm_sys_util::signal::SIGRTMAX()).filter(move |number| !is_caught(*number))
}
