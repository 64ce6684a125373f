//! Standard output: lines, tables and JSON, with stored text made safe for a terminal.

use std::{fmt::Display, io, os::fd::AsFd, time::Duration};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rollkeep::{Entry, SessionId};
use serde::{Serialize, Serializer};
use tokio::{
    io::{AsyncWriteExt, BufWriter, Interest, Stdout},
    net::unix::pipe,
};

use crate::{
    error::{CliError, CliResult},
    escape::escape_controls,
};

pub struct Output {
    pub is_json: bool,
    /// Asynchronous, so that signals are still handled while the reader has stopped reading.
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, stdout: BufWriter::new(tokio::io::stdout()) }
    }

    pub async fn bytes(&mut self, bytes: &[u8]) -> CliResult {
        self.stdout.write_all(bytes).await.map_err(write_error)
    }

    pub async fn line(&mut self, line: impl Display) -> CliResult {
        self.bytes(format!("{line}\n").as_bytes()).await
    }

    /// Prints the value as one line of JSON.
    pub async fn json(&mut self, value: &impl Serialize) -> CliResult {
        self.line(serde_json::to_string(value).map_err(CliError::failed)?).await
    }

    /// Prints the value if JSON was asked for, and nothing otherwise.
    pub async fn json_if_requested(&mut self, value: &impl Serialize) -> CliResult {
        if self.is_json { self.json(value).await } else { Ok(()) }
    }

    /// Prints the items as a JSON array, or as aligned columns.
    pub async fn table<T: Serialize, const N: usize>(
        &mut self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> CliResult {
        if self.is_json {
            return self.json(&items).await;
        }
        for line in align(header, items.iter().map(row)) {
            self.line(line.trim_end()).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> CliResult {
        self.stdout.flush().await.map_err(write_error)
    }
}

/// Gives a line for the header and for each row. Every column is padded, even the last one.
pub fn align<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| escape_controls(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().collect()
}

/// Completes when standard output is a pipe that its reader has closed. It writes nothing.
pub async fn pipe_closed() {
    // `from_owned_fd` would make the pipe non-blocking, which would affect its other writers.
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    match stdout.and_then(pipe::Sender::from_owned_fd_unchecked) {
        Ok(stdout) if stdout.ready(Interest::ERROR).await.is_ok() => {}
        // A file cannot be waited on, and has no reader that could close it.
        _ => std::future::pending().await,
    }
}

/// A progress bar on standard error. It is shown only on a terminal, and cleared when dropped.
pub fn progress_bar(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn write_error(cause: io::Error) -> CliError {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => CliError::PipeClosed,
        _ => CliError::failed(format!("cannot write the output: {cause}")),
    }
}

/// Writes a duration in JSON as whole milliseconds, or as null.
pub fn as_milliseconds<S: Serializer>(
    duration: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_millis()).serialize(serializer)
}

/// An entry in JSON, with the fields of its time to live.
#[derive(Serialize)]
pub struct JsonEntry<'e> {
    #[serde(flatten)]
    entry: &'e Entry,
    #[serde(flatten)]
    ttl: Option<JsonTtl>,
}

/// The fields that only a key with a time to live has in JSON.
#[derive(Serialize)]
pub struct JsonTtl {
    has_ttl: bool,
    /// The time that is left, if the command has read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u128>,
}

impl<'e> JsonEntry<'e> {
    pub fn new(entry: &'e Entry, time_left: Option<Duration>) -> Self {
        Self { entry, ttl: JsonTtl::new(entry.owner, time_left) }
    }
}

impl JsonTtl {
    /// Returns `None` unless `owner` marks a key with a time to live.
    pub fn new(owner: Option<SessionId>, time_left: Option<Duration>) -> Option<Self> {
        let ttl_ms = time_left.map(|left| left.as_millis());
        (owner == Some(SessionId::TTL)).then_some(Self { has_ttl: true, ttl_ms })
    }
}
