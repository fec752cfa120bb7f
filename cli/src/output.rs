//! What commands print: tables and lines for people, JSON for programs.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print for people or for programs
    #[arg(short = 'o', long = "output", global = true, value_name = "FORMAT", default_value = "text")]
    format: OutputFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OutputFormat {
    Text,
    Json,
}

impl Output {
    pub fn is_text(self) -> bool {
        self.format == OutputFormat::Text
    }

    /// Prints `value` as one line of JSON, or else the text.
    pub fn show(self, value: &impl Serialize, as_text: impl FnOnce() -> String) -> Result<()> {
        match self.format {
            OutputFormat::Json => text(&(serde_json::to_string(value)? + "\n")),
            OutputFormat::Text => text(&(as_text() + "\n")),
        }
    }

    /// Prints the heading of rows that follow one by one. JSON has none.
    pub fn heading(self, heading: &str) -> Result<()> {
        if self.is_text() { text(&format!("{heading}\n")) } else { Ok(()) }
    }
}

/// Whoever read stdout has closed it, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("stdout was closed")]
pub struct ReaderGone;

pub fn text(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        outcome => outcome.context("cannot write to stdout"),
    }
}

/// For [`progress_bar`], where the length is in bytes.
pub const BYTES_LEFT: &str = "{wide_bar} {bytes}/{total_bytes}, {eta} left";

/// It is drawn on stderr, and only if that is a terminal.
pub fn progress_bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Aligned columns, without a final newline.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| if cell.is_empty() { "-".into() } else { printable(&cell) }));
    let lines: Vec<_> = [heading.join("\t")].into_iter().chain(rows.map(|row| row.join("\t"))).collect();
    let mut aligned = TabWriter::new(Vec::new());
    // Writing to memory cannot fail.
    let _ = aligned.write_all(lines.join("\n").as_bytes());
    String::from_utf8_lossy(&aligned.into_inner().unwrap_or_default()).into_owned()
}

/// A line for each name and its value, without a final newline. Empty values are left out.
pub fn pairs(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name:<11} {}", printable(&value))).collect::<Vec<_>>().join("\n")
}

/// Text from elsewhere, made unable to break a line or steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, character| {
        match character.is_control() {
            true => safe.extend(character.escape_default()),
            false => safe.push(character),
        }
        safe
    })
}

/// An error and its causes on one line. A cause that its wrapper has already quoted is not repeated.
pub fn error_line(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    printable(&line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_break_its_table() {
        let rows = [["a\tb\n\u{1b}".to_owned(), String::new()], ["é".to_owned(), "1".to_owned()]];
        assert_eq!(table(["NAME", "N"], rows), "NAME          N\na\\tb\\n\\u{1b}  -\né             1");
    }
}
