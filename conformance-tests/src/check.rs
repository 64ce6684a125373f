//! Checks whose failure says what was expected and what happened.

use std::{fmt::Debug, time::Duration};

use anyhow::{Error, Result, anyhow};
use rollkeep::api::{self, ErrorKind};
use tokio::time::{Instant, sleep, timeout};

/// How long something that should be prompt may take on a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(20);
const SHOWN_CHARACTERS: usize = 1500;

/// The failure of a check.
pub fn mismatch(what: &str, expected: impl Debug, actual: impl Debug) -> Error {
    anyhow!("{what}\n  expected: {}\n    actual: {}", shown(expected), shown(actual))
}

pub fn same<A, E>(what: &str, actual: A, expected: E) -> Result<()>
where
    A: PartialEq<E> + Debug,
    E: Debug,
{
    if actual == expected { Ok(()) } else { Err(mismatch(what, expected, actual)) }
}

/// Checks that each value is greater than the one before it.
pub fn rising<T: PartialOrd + Debug>(what: &str, values: &[T]) -> Result<()> {
    if values.is_sorted_by(|earlier, later| earlier < later) {
        return Ok(());
    }
    Err(mismatch(what, format_args!("each greater than the last"), values))
}

/// Checks that a call failed with this kind, and gives the error.
pub fn refused<T>(what: &str, result: api::Result<T>, kind: ErrorKind) -> Result<api::Error> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        Err(error) => Err(mismatch(what, kind, format_args!("{:?}: {error}", error.kind()))),
        Ok(_) => Err(mismatch(what, kind, format_args!("success"))),
    }
}

/// The call's result, or `None` if it failed with this kind.
pub fn unless_refused<T>(result: api::Result<T>, kind: ErrorKind) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// Checks that an error's message holds this text.
pub fn mentions(error: &api::Error, text: &str) -> Result<()> {
    let message = error.to_string();
    if message.contains(text) {
        return Ok(());
    }
    Err(mismatch("the error's message", format_args!("one that names {text:?}"), message))
}

/// Waits for something that the contract gives a deadline.
pub async fn within<T>(
    deadline: Duration,
    what: &str,
    future: impl Future<Output = T>,
) -> Result<T> {
    let late = |_| mismatch(what, format_args!("within {deadline:?}"), format_args!("not by then"));
    timeout(deadline, future).await.map_err(late)
}

/// Waits for something that should be prompt.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    within(WAIT_LIMIT, what, future).await
}

/// Looks again and again until it sees what is expected, which should be promptly.
pub async fn eventually<A, E, Look>(
    what: &str,
    mut look: impl FnMut() -> Look,
    expected: E,
) -> Result<()>
where
    A: PartialEq<E> + Debug,
    E: Debug,
    Look: Future<Output = Result<A>>,
{
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        let actual = look().await?;
        if actual == expected || Instant::now() >= deadline {
            return same(&format!("{what}, after {WAIT_LIMIT:?}"), actual, expected);
        }
        sleep(POLL).await;
    }
}

fn shown(value: impl Debug) -> String {
    let text = format!("{value:?}");
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}… ({} bytes in all)", &text[..end], text.len()),
        None => text,
    }
}
