//! Handlers for the signals that terminate the process.

use std::future::pending;
use std::{io, mem, ptr};

use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that resolves on the first SIGTERM, SIGINT or SIGHUP after this call. A process
/// started with `nohup` continues to ignore SIGHUP.
pub fn listen_for_termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = (!is_sighup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    let hangup = async move {
        match hangup {
            Some(mut hangup) => hangup.recv().await,
            None => pending().await,
        }
    };
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup => {}
        }
    })
}

fn is_sighup_ignored() -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and with a null `act` argument the call changes no
    // handler.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGHUP, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
