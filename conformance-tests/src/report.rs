use std::{fmt, time::Duration};

/// The result of one case.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The case's name.
    pub name: &'static str,
    /// The promise that the case proves.
    pub promise: &'static str,
    /// Whether the promise held.
    pub verdict: Verdict,
    /// How long it took.
    pub elapsed: Duration,
    /// Further details, such as the case's random seed.
    pub notes: Vec<String>,
}

/// Whether a promise held.
///
/// This enum is exhaustive. Later releases add details only to [`Report`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The promise held.
    Passed,
    /// The case does not apply to this store, or the run was stopped. The text says which.
    Skipped(String),
    /// The promise was broken, or could not be tested. The text says what was expected and what
    /// happened.
    Failed(String),
}

/// Shows the verdict and its reason. For a failure, it shows the promise first.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Verdict::Passed => f.write_str("passed")?,
            Verdict::Skipped(reason) => write!(f, "skipped: {reason}")?,
            Verdict::Failed(why) => write!(f, "promise: {}\n{why}", self.promise)?,
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
