//! Non-blocking standard error. Log lines, progress, errors and panic messages are queued and
//! written by a dedicated thread, so a closed, full or unread stream cannot fail or block a build.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, panic, thread};

/// A message is dropped while this many bytes are queued.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// [`flush_stderr`] returns if no message has been written for this long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: Mutex<StderrQueue> =
    Mutex::new(StderrQueue { messages: VecDeque::new(), pending_bytes: 0, dropped_count: 0 });
static MESSAGE_QUEUED: Condvar = Condvar::new();
static MESSAGE_WRITTEN: Condvar = Condvar::new();

struct StderrQueue {
    messages: VecDeque<Vec<u8>>,
    /// The byte count includes the message that the writer thread is writing.
    pending_bytes: usize,
    dropped_count: u64,
}

impl StderrQueue {
    fn push_message(&mut self, message: Vec<u8>) {
        self.pending_bytes += message.len();
        self.messages.push_back(message);
        MESSAGE_QUEUED.notify_one();
    }
}

fn lock_queue() -> MutexGuard<'static, StderrQueue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Queues each write as one message. It never blocks and never fails.
#[derive(Debug)]
pub struct QueuedStderr;

impl Write for QueuedStderr {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        let mut queue = lock_queue();
        if queue.pending_bytes < MAX_QUEUED_BYTES {
            queue.push_message(message.into());
        } else {
            queue.dropped_count += 1;
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets a progress bar query whether the stream is a terminal, and its width.
impl AsRawFd for QueuedStderr {
    fn as_raw_fd(&self) -> RawFd {
        io::stderr().as_raw_fd()
    }
}

/// Replaces `eprintln!`, which panics on a write error and blocks on a full pipe.
pub fn write_line(line: impl Display) {
    let _ = QueuedStderr.write_all(format!("{line}\n").as_bytes());
}

/// Starts the writer thread, and routes panic messages through it.
pub fn start_writer() {
    thread::spawn(write_messages);
    panic::set_hook(Box::new(|info| {
        write_line(info);
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            write_line(backtrace);
        }
        flush_stderr();
    }));
}

fn write_messages() {
    let mut queue = lock_queue();
    loop {
        if let Some(message) = queue.messages.pop_front() {
            drop(queue);
            // There is no other stream on which to report a write error.
            let _ = io::stderr().write_all(&message);
            queue = lock_queue();
            queue.pending_bytes -= message.len();
            MESSAGE_WRITTEN.notify_all();
        } else if queue.dropped_count > 0 {
            let dropped_count = mem::take(&mut queue.dropped_count);
            drop(queue);
            tracing::warn!("standard error was blocked, and {dropped_count} messages were dropped");
            queue = lock_queue();
        } else {
            queue = MESSAGE_QUEUED.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// Waits until the queue is empty, or the stream has been blocked for [`FLUSH_TIMEOUT`].
pub fn flush_stderr() {
    let mut queue = lock_queue();
    while queue.pending_bytes > 0 {
        match MESSAGE_WRITTEN.wait_timeout(queue, FLUSH_TIMEOUT) {
            Ok((guard, wait)) if !wait.timed_out() => queue = guard,
            _ => return,
        }
    }
}
