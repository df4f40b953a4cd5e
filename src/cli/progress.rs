//! The progress bar shared by all commands.

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::stderr::QueuedStderr;

const REFRESH_RATE_HZ: u8 = 20;

/// Creates a progress bar, which is hidden unless standard error is a terminal.
pub fn create_progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}");
    let terminal = Term::read_write_pair(std::io::stdin(), QueuedStderr);
    ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::term(terminal, REFRESH_RATE_HZ))
        .with_style(style.expect("the template is valid"))
}
