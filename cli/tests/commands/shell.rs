//! Runs shell lines in a scratch folder, with `rollkeep` on the path and pointed at a test's own
//! namespace.

use std::{
    env,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rollkeep_test_servers::{Kind, Server, shared};
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use tempfile::TempDir;

/// Only there to end a test that hangs.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const OLD_ETCD: &str = "can revoke live leases";

pub struct Shell {
    pub server: Arc<Server>,
    namespace: String,
    folder: TempDir,
    jobs: AtomicUsize,
}

/// A line that was started, in a process group of its own that ends with this value.
pub struct Job {
    line: String,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Shell {
    pub fn new(kind: Kind, namespace: &str) -> Result<Self> {
        // A process that is frozen or killed must not hold up the other tests' file.
        let server =
            if kind == Kind::Sqlite { Arc::new(Server::start(kind)?) } else { shared(kind)? };
        Self::on(server, namespace)
    }

    pub fn on(server: Arc<Server>, namespace: &str) -> Result<Self> {
        Ok(Self {
            server,
            namespace: namespace.to_owned(),
            folder: TempDir::new()?,
            jobs: 0.into(),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The text of a file in the folder, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        read(&self.path(name))
    }

    pub fn write_program(&self, name: &str, script: &str) -> Result<()> {
        fs::write(self.path(name), script)?;
        Ok(fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755))?)
    }

    /// How many of the processes whose ids are in this file still exist.
    pub fn living(&self, name: &str) -> usize {
        let ids = self.read(name);
        let pids = ids.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?));
        pids.filter(|pid| test_kill_process(*pid).is_ok()).count()
    }

    /// Starts one command, whose process is the job's own.
    pub fn start(&self, command: &str) -> Result<Job> {
        self.spawn(&format!("exec {command}"))
    }

    /// Runs a line to its end, and checks its exit status.
    pub fn run(&self, status: i32, line: &str) -> Result<Job> {
        let mut job = self.spawn(line)?;
        job.child.stdin.take();
        job.ends_with(status)?;
        Ok(job)
    }

    /// Checks that a line succeeds, prints exactly this, and has nothing to say on standard error.
    pub fn prints(&self, line: &str, expected: &str) -> Result<()> {
        let job = self.run(0, line)?;
        let printed = (job.stdout(), job.stderr());
        ensure!(printed == (expected.to_owned(), String::new()), "`{line}` printed {printed:?}");
        Ok(())
    }

    pub fn json(&self, line: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.run(0, line)?.stdout())?)
    }

    /// Checks that a line ends with this status, no data, and one message with all these words.
    pub fn fails(&self, status: i32, line: &str, words: &[&str]) -> Result<()> {
        let job = self.run(status, line)?;
        let message = job.stderr();
        let is_clear = message.lines().count() == 1 && words.iter().all(|it| message.contains(it));
        ensure!(is_clear && job.stdout().is_empty(), "`{line}` said {message:?}");
        Ok(())
    }

    /// Waits until a line succeeds.
    pub fn until(&self, line: &str) -> Result<()> {
        eventually(line, || Ok(self.spawn(line)?.status()? == Some(0)))
    }

    fn spawn(&self, line: &str) -> Result<Job> {
        let binaries = Path::new(env!("CARGO_BIN_EXE_rollkeep")).parent().context("no folder")?;
        let path = env::var_os("PATH").unwrap_or_default();
        let number = self.jobs.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|name| self.path(&format!("{number}.{name}")));
        let child = Command::new("sh")
            .args(["-c", line])
            .current_dir(&self.folder)
            .env_clear()
            .env(
                "PATH",
                env::join_paths([binaries.into()].into_iter().chain(env::split_paths(&path)))?,
            )
            .env("REGISTRY_URL", self.server.url())
            .env("REGISTRY_NAMESPACE", &self.namespace)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?)
            .spawn()?;
        Ok(Job { line: line.to_owned(), child, stdout, stderr })
    }
}

impl Job {
    /// The id of its first process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Without the warning that every command gives on an old etcd, such as Debian 12's.
    pub fn stderr(&self) -> String {
        let said = self.whole_stderr();
        said.split_inclusive('\n').filter(|line| !line.contains(OLD_ETCD)).collect()
    }

    pub fn whole_stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn stdin(&mut self) -> Result<&mut ChildStdin> {
        self.child.stdin.as_mut().context("standard input is closed")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Signals every process of the job, as a terminal does.
    pub fn signal_group(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), signal)?)
    }

    /// Waits until it has printed this.
    pub fn shows(&self, text: &str) -> Result<()> {
        eventually(text, || Ok(self.stdout().contains(text))).with_context(|| self.describe())
    }

    /// Waits until it has written this to standard error.
    pub fn says(&self, text: &str) -> Result<()> {
        eventually(text, || Ok(self.stderr().contains(text))).with_context(|| self.describe())
    }

    pub fn ends_with(&mut self, expected: i32) -> Result<()> {
        let status = self.status()?;
        ensure!(status == Some(expected), "status {status:?}, not {expected}: {}", self.describe());
        Ok(())
    }

    /// Waits for its end. `None` if a signal ended it.
    pub fn status(&mut self) -> Result<Option<i32>> {
        eventually("the end", || Ok(self.child.try_wait()?.is_some()))
            .with_context(|| self.describe())?;
        Ok(self.child.wait()?.code())
    }

    fn describe(&self) -> String {
        format!("`{}` printed {:?} and said {:?}", self.line, self.stdout(), self.stderr())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while !holds()? {
        if Instant::now() > deadline {
            bail!("waited {TIMEOUT:?} for {what}");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
