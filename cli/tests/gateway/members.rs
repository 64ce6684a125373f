//! Programs on each client library that work without a pause, and the check that they lose nothing.
//!
//! A member's arguments are a connect string, a lock's path and a folder's path. It prints:
//!
//! | line | when |
//! |---|---|
//! | `locked` | it has the lock, which it releases when its input ends |
//! | `saw VALUE` | it has learnt of a change to `/signal`, which it watches |
//! | `wrote NUMBER` | the creation of `FOLDER/NUMBER` was acknowledged |
//! | `expired` | its library has given up the session |

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::{Need, until};

use crate::{
    cluster::Cluster,
    library::{Library, Program},
    process::Process,
    site::Site,
    wire::{Reply, Request},
};

const SIGNAL: &str = "/signal";

pub struct Members {
    pairs: Vec<Pair>,
    signals: usize,
}

/// Two members on one library. One holds a lock, and the other waits for it.
struct Pair {
    lock: String,
    holder: Member,
    waiter: Member,
    /// The holder's ticket, and its `Stat` at the start, which names its session.
    ticket: (String, Reply),
}

struct Member {
    process: Process,
    folder: String,
}

impl Members {
    pub fn needs() -> Vec<Need> {
        Library::ALL.into_iter().flat_map(Library::needs).collect()
    }

    pub async fn start(site: &Site, cluster: &mut Cluster) -> Result<Self> {
        cluster.call(Request::Create(SIGNAL, b"0")).await?;
        let mut members = Self { pairs: Vec::new(), signals: 0 };
        for library in Library::ALL {
            members.pairs.push(Pair::start(site, cluster, library).await?);
        }
        members.check(cluster).await.context("before any fault")?;
        Ok(members)
    }

    /// Waits until each member works again, and checks that it still has its session, its watch,
    /// its place at the lock and every write that was acknowledged.
    pub async fn check(&mut self, cluster: &mut Cluster) -> Result<()> {
        // Most members are still away at the first change. Only a watch tells them of the second.
        self.signal(cluster).await?;
        self.signal(cluster).await?;
        for Pair { lock, holder, waiter, ticket: (ticket, stat) } in &mut self.pairs {
            holder.check_writes(cluster).await?;
            waiter.check_writes(cluster).await?;
            let now = cluster.call(Request::Get(ticket)).await.context(ticket.clone())?;
            ensure!(now == *stat, "{ticket} has changed");
            ensure!(!waiter.has_printed("locked")?, "{lock} has two holders");
        }
        Ok(())
    }

    /// Checks that each lock passes to its waiter.
    pub async fn finish(self) -> Result<()> {
        for Pair { mut holder, mut waiter, .. } in self.pairs {
            holder.process.finish().await?;
            waiter.prints("locked").await?;
            waiter.process.finish().await?;
        }
        Ok(())
    }

    /// Changes the watched node, and waits until every member has seen that.
    async fn signal(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.signals += 1;
        let value = self.signals.to_string();
        cluster.call(Request::Set(SIGNAL, value.as_bytes())).await?;
        for member in self.pairs.iter_mut().flat_map(|it| [&mut it.holder, &mut it.waiter]) {
            member.prints(&format!("saw {value}")).await?;
        }
        Ok(())
    }
}

impl Pair {
    async fn start(site: &Site, cluster: &mut Cluster, library: Library) -> Result<Self> {
        let lock = format!("/{library}-lock");
        cluster.call(Request::Create(&lock, b"")).await?;
        let mut holder = Member::start(site, cluster, library, &lock, "holder").await?;
        holder.prints("locked").await?;
        let tickets = cluster.call(Request::Children(&lock)).await?.names()?;
        let ticket = format!("{lock}/{}", tickets.first().context("the holder has no ticket")?);
        let stat = cluster.call(Request::Get(&ticket)).await?;

        let mut waiter = Member::start(site, cluster, library, &lock, "waiter").await?;
        until("the waiter's ticket", async || {
            waiter.process.check_running()?;
            Ok(cluster.call(Request::Children(&lock)).await?.names()?.len() == 2)
        })
        .await?;
        Ok(Self { lock, holder, waiter, ticket: (ticket, stat) })
    }
}

impl Member {
    async fn start(
        site: &Site,
        cluster: &mut Cluster,
        library: Library,
        lock: &str,
        role: &str,
    ) -> Result<Self> {
        let name = format!("{library}-{role}");
        let folder = format!("/{name}");
        cluster.call(Request::Create(&folder, b"")).await?;
        let mut command = library.command(Program::Member, &site.sandbox)?;
        command.args([&library.connect_string(&cluster.connect_string()), lock, &folder]);
        Ok(Self { process: Process::start(site, name, command)?, folder })
    }

    async fn prints(&mut self, line: &str) -> Result<()> {
        let what = format!("{} to print {line:?}", self.process.name());
        until(&what, async || self.has_printed(line)).await
    }

    fn has_printed(&mut self, line: &str) -> Result<bool> {
        Ok(self.reports()?.iter().any(|it| it == line))
    }

    /// Waits for one more acknowledged write, and checks that all of them are there.
    async fn check_writes(&mut self, cluster: &mut Cluster) -> Result<()> {
        let (before, what) = (self.writes()?.len(), format!("a write of {}", self.process.name()));
        until(&what, async || Ok(self.writes()?.len() > before)).await?;
        let mut lost = self.writes()?;
        let stored = cluster.call(Request::Children(&self.folder)).await?.names()?;
        lost.retain(|name| !stored.contains(name));
        ensure!(lost.is_empty(), "{} lacks the acknowledged writes {lost:?}", self.folder);
        Ok(())
    }

    fn writes(&mut self) -> Result<Vec<String>> {
        let reports = self.reports()?;
        Ok(reports.iter().filter_map(|it| it.strip_prefix("wrote ")).map(str::to_owned).collect())
    }

    /// Fails if the member or its session has ended.
    fn reports(&mut self) -> Result<Vec<String>> {
        let lines = self.process.lines()?;
        let has_expired = lines.iter().any(|line| line == "expired");
        ensure!(!has_expired, "{} has lost its session", self.process.name());
        self.process.check_running().map(|()| lines)
    }
}
