use std::{fmt, time::Duration};

/// What running one case showed.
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
    /// What else the case has to say, such as its seed.
    pub notes: Vec<String>,
}

/// Whether a promise held. The list is closed: anything more goes into the [`Report`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It held.
    Passed,
    /// The case does not apply to this store, or the run was stopped: the reason says which.
    Skipped(String),
    /// It broke, or could not be tested: what was expected, and what happened.
    Failed(String),
}

/// The verdict with its reason. A failure starts with the promise.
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
