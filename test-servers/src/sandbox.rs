use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::TempDir;

/// Leads the sandbox's process group. Its input ends when the test process does, however it ends.
const GUARDIAN: &str = r#"
trap '' HUP INT TERM
read -r _
for signal in CONT INT TERM; do kill -s "$signal" 0; done
sleep 1
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
kill -s KILL 0
"#;
const NOBODY: u32 = 65534;
/// How long a server may take to start or stop on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(25);

/// A temporary folder and a process group. Neither outlives the value, or this process.
#[derive(Debug)]
pub struct Sandbox {
    guardian: Child,
    folder: TempDir,
    user: Option<u32>,
}

impl Sandbox {
    /// A sandbox whose programs run as the present user.
    pub fn new() -> Result<Self> {
        Self::for_user(None)
    }

    /// A sandbox for programs that refuse root: where the present user is root, they run as `nobody`.
    pub fn unprivileged() -> Result<Self> {
        Self::for_user(geteuid().is_root().then_some(NOBODY))
    }

    fn for_user(user: Option<u32>) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("rollkeep-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        chown(folder.path(), user, user)?;
        let guardian = Command::new("sh")
            .args(["-c", GUARDIAN, "rollkeep-guardian"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { guardian, folder, user })
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file that only the sandbox's user can read, as servers ask of private keys.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        chown(&path, self.user, self.user)?;
        Ok(path)
    }

    /// A command that runs in the folder, as its user and in its process group.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.process_group(Pid::from_child(&self.guardian).as_raw_nonzero().get());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs a [command](Self::command) to its end and gives its output. Fails if it does.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let output = command.output().with_context(|| format!("running {command:?}"))?;
        let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(output.status.success(), "{command:?} ended with {}:\n{out}{err}", output.status);
        Ok(out.into_owned())
    }

    /// Starts a [command](Self::command), with its output in a new file of this name.
    pub fn spawn(&self, command: &mut Command, log_name: &str) -> Result<Daemon> {
        let log = self.path(log_name);
        let file = File::create(&log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Daemon { child: child.with_context(|| format!("starting {command:?}"))?, log })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.guardian), Signal::KILL);
        let _ = self.guardian.wait();
    }
}

/// A running program, killed when the value is dropped.
#[derive(Debug)]
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// The id of its process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until `is_ready`, which is given the log. Fails with the log if the program ends first.
    pub fn wait_until(&mut self, mut is_ready: impl FnMut(&str) -> bool) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while !is_ready(&self.log()) {
            if let Some(status) = self.child.try_wait()? {
                bail!("the server ended with {status}:\n{}", self.log());
            }
            ensure!(Instant::now() < deadline, "not ready after {TIMEOUT:?}:\n{}", self.log());
            sleep(POLL);
        }
        Ok(())
    }

    /// Sends a signal, unless the program has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// Sends a signal and waits for the program to end.
    pub fn end(mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let deadline = Instant::now() + TIMEOUT;
        while self.child.try_wait()?.is_none() {
            ensure!(Instant::now() < deadline, "still running after {signal:?}:\n{}", self.log());
            sleep(POLL);
        }
        Ok(())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Copies a folder with its owners and modes.
pub(crate) fn copy_folder(sandbox: &Sandbox, from: &Path, to: &Path) -> Result<()> {
    sandbox.run(sandbox.command("cp").arg("-Rp").arg(from).arg(to)).map(drop)
}
