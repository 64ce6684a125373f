//! Reads an export file, line by line, on a thread that may block.

use std::{
    fmt::Display,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rollkeep_api::{Error, ErrorKind, Result};
use serde::Deserialize;
use tokio::{runtime::Handle, sync::mpsc};

use super::{
    format::{FORMAT, Header, Item, Line},
    source::Source,
};
use crate::input::invalid;

/// Room for the largest value with every byte escaped. The final newline does not count.
const LONGEST_LINE: usize = 4 << 20;
const READ_AHEAD: usize = 64;

type Items = mpsc::Receiver<Result<(u64, Item)>>;

/// The items of a file with their line numbers. The last is [`Item::End`] or an error.
pub(super) fn items(source: Source) -> Items {
    read_on_a_thread(source.to_string(), move || source.open())
}

/// Checks each line of the input as it arrives, and returns a copy of it all.
pub(super) async fn check_and_copy(input: impl Read + Send + 'static) -> Result<Source> {
    let (copy, copying) = Source::copy_of(input)
        .map_err(|cause| invalid("cannot create a temporary file").with_source(cause))?;
    let mut items = read_on_a_thread("the input".to_owned(), || Ok(copying));
    while items.recv().await.transpose()?.is_some() {}
    Ok(copy)
}

pub(super) fn at_line(number: u64, problem: impl Display) -> Error {
    invalid(format!("line {number}: {problem}"))
}

fn read_on_a_thread<R: Read>(
    name: String,
    open: impl FnOnce() -> io::Result<R> + Send + 'static,
) -> Items {
    let (sender, items) = mpsc::channel(READ_AHEAD);
    let on_failure = sender.clone();
    let work = move || {
        if let Err(error) = read(&name, open(), |item| sender.blocking_send(Ok(item)).is_ok()) {
            let _ = sender.blocking_send(Err(error));
        }
    };
    // Tokio's paused time stands still for a blocking task, but not for a plain thread.
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn_blocking(work);
    } else if let Err(cause) = std::thread::Builder::new().spawn(work) {
        let error = Error::new(ErrorKind::Unavailable, "cannot start a thread to read the file");
        let _ = on_failure.try_send(Err(error.with_source(cause)));
    }
    items
}

fn read(
    name: &str,
    file: io::Result<impl Read>,
    mut deliver: impl FnMut((u64, Item)) -> bool,
) -> Result<()> {
    let unreadable = |cause| invalid(format!("cannot read {name}")).with_source(cause);
    let file = file.map_err(unreadable)?;
    let mut file = BufReader::new(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file),
    );
    let (mut line, mut has_header, mut end) = (Vec::new(), false, None);
    let mut blank_bytes = 0;
    for number in 1.. {
        line.clear();
        let mut bounded = file.by_ref().take(LONGEST_LINE as u64 + 1);
        match bounded.read_until(b'\n', &mut line).map_err(unreadable)? {
            0 => break,
            length if length > LONGEST_LINE && !line.ends_with(b"\n") => {
                return Err(at_line(number, "it is longer than the limit of 4 MiB"));
            }
            length if line.trim_ascii().is_empty() => {
                // Endless blank input would fill the disk with its copy.
                blank_bytes += length;
                if blank_bytes > LONGEST_LINE {
                    return Err(at_line(
                        number,
                        "there are more than 4 MiB of blank lines in a row",
                    ));
                }
                continue;
            }
            _ if end.is_some() => {
                return Err(at_line(
                    number,
                    "it comes after the line with end_revision, which must be the last",
                ));
            }
            _ => blank_bytes = 0,
        }
        if !has_header {
            check_header(&line, number)?;
            has_header = true;
            continue;
        }
        match parse::<Line<'_>>(&line)
            .and_then(Line::into_item)
            .map_err(|why| at_line(number, why))?
        {
            item @ Item::End(_) => end = Some((number, item)),
            item => {
                if !deliver((number, item)) {
                    return Ok(());
                }
            }
        }
    }
    let problem = if has_header {
        "the file is cut short: it has no last line with end_revision"
    } else {
        "the file is empty"
    };
    deliver(end.ok_or_else(|| invalid(problem))?);
    Ok(())
}

fn check_header(line: &[u8], number: u64) -> Result<()> {
    let expected = |_| {
        at_line(
            number,
            format_args!(
                "expected {{\"rollkeep_export\":{FORMAT}}}, which is the first line of every export"
            ),
        )
    };
    match parse::<Header>(line).map_err(expected)?.rollkeep_export {
        FORMAT => Ok(()),
        format => {
            let message = format!(
                "the file has format {format}, but this release can read only format {FORMAT}"
            );
            Err(Error::new(ErrorKind::Incompatible, message))
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T, String> {
    // The parser sees one line at a time, so its own line number would mislead.
    serde_json::from_slice(line.trim_ascii_end())
        .map_err(|cause| cause.to_string().replace(" at line 1 column", " at column"))
}
