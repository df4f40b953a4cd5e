//! A run's log buffer. Its size is limited, so that one response to the console can contain all of
//! it.

use std::collections::VecDeque;

use crate::text;
use crate::wire::LogPage;

/// The size limit of the log's head, and separately of its tail.
const MAX_PART_BYTES: usize = 256 * 1024;
const MAX_LINE_CHARACTERS: usize = 4000;

/// A one-based line number and the line's text.
pub type LogLine = (i64, String);

#[derive(Default)]
pub struct LogBuffer {
    head: Vec<LogLine>,
    tail: VecDeque<LogLine>,
    head_bytes: usize,
    tail_bytes: usize,
    line_count: i64,
}

impl LogBuffer {
    pub fn push(&mut self, text: &str) {
        let now = chrono::Local::now().format("%F %T%:z").to_string();
        for line in text.lines() {
            let line =
                text::truncate_text(line, MAX_LINE_CHARACTERS).replace(char::is_control, " ");
            self.push_numbered_line(self.line_count + 1, format!("{now} {line}"));
        }
    }

    pub fn push_numbered_line(&mut self, number: i64, text: String) {
        let follows_head = self.tail.is_empty() && number == self.line_count + 1;
        self.line_count = number;
        if follows_head && self.head_bytes < MAX_PART_BYTES {
            self.head_bytes += text.len();
            return self.head.push((number, text));
        }
        self.tail_bytes += text.len();
        self.tail.push_back((number, text));
        while self.tail_bytes > MAX_PART_BYTES {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |(_, text)| text.len());
        }
    }

    pub fn iter_after(&self, number: i64) -> impl Iterator<Item = &LogLine> {
        let head = &self.head[self.head.partition_point(|line| line.0 <= number)..];
        head.iter().chain(self.tail.range(self.tail.partition_point(|line| line.0 <= number)..))
    }

    /// Returns the first and last number of the lines that were dropped between head and tail.
    pub fn get_gap(&self) -> Option<(i64, i64)> {
        let first = self.head.last()?.0 + 1;
        let last = self.tail.front()?.0 - 1;
        (first <= last).then_some((first, last))
    }

    pub fn build_page(&self, first_line_number: i64, is_finished: bool) -> LogPage {
        let mut last = first_line_number.max(1) - 1;
        let mut content = String::new();
        for (number, line) in self.iter_after(last) {
            if *number > last + 1 {
                content += &format!("... {} lines omitted ...\n", number - last - 1);
            }
            content.extend([line, "\n"]);
            last = *number;
        }
        LogPage {
            from_line_num: first_line_number,
            to_line_num: last,
            log_content: text::escape_log_text(&content),
            is_end: is_finished,
        }
    }
}
