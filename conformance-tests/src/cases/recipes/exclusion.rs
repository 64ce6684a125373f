use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use futures::{FutureExt, TryStreamExt, future::try_join_all};
use rollkeep::{Client, ErrorKind, FencingToken, Leadership, Lock, LockGuard, Transaction};
use tokio::time::sleep;

use crate::{
    Case,
    case::case,
    check::{eventually, mentions, refused, rising, same, soon},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "recipes",
            observers_follow_the_leader,
            "Candidates lead in turn with rising tokens, observers see it, and a former leader cannot write."
        ),
        case!(
            "recipes",
            readers_share_and_wait_behind_a_writer,
            "Readers share a lock, but a reader that comes after a waiting writer waits for that writer."
        ),
        case!(
            "recipes",
            any_release_admits_a_semaphores_oldest_waiter,
            "A semaphore admits as many as its permits, oldest first, and a cancelled wait leaves nothing."
        ),
        case!(
            "recipes",
            never_two_leaders,
            "There are never two leaders at once, even under network faults."
        ),
        case!(
            "recipes",
            never_more_holders_than_permits,
            "A semaphore never has more holders than permits, even under network faults."
        ),
        case!(
            "recipes",
            no_writer_beside_a_reader,
            "A writer never shares a read-write lock with anyone, even under network faults."
        ),
        case!(
            "recipes",
            a_different_number_of_permits_is_refused,
            "A semaphore refuses a caller that gives a different number of permits from its holder."
        ),
    ]
}

async fn queue_reaches(lock: &Lock, length: usize) -> Result<()> {
    eventually("the queue's length", || async { Ok(lock.queue().await?.len()) }, length).await
}

/// Starts to wait for a lock, and returns once the ticket is in the queue.
async fn line_up(lock: Lock) -> Result<tokio::task::JoinHandle<rollkeep::Result<LockGuard>>> {
    let (before, waiting) = (lock.queue().await?.len(), lock.clone());
    let waiter = tokio::spawn(async move { waiting.acquire().await });
    queue_reaches(&lock, before + 1).await.map(|()| waiter)
}

async fn observers_follow_the_leader(cx: Context) -> Result<()> {
    let (one, other) = (cx.client().await?, cx.client().await?);
    let mut leaders = other.election("/e").observe().await?;
    let mut next_leader = async || {
        let leader =
            soon("a change of leader", leaders.try_next()).await??.context("the stream ended")?;
        anyhow::Ok(leader.map(|leader| (leader.value, leader.token)))
    };
    same("the leader without candidates", next_leader().await?, None)?;
    let first = one.election("/e").campaign("first").await?;
    same("the leader", next_leader().await?, Some(("first".into(), first.token())))?;

    let (election, token, fence) = (other.election("/e"), first.token(), first.fence().to_string());
    let resign = async {
        queue_reaches(&one.lock("/e"), 2).await?;
        anyhow::Ok(first.resign().await?)
    };
    let (second, ()) = tokio::try_join!(election.campaign("second").map(|it| Ok(it?)), resign)?;
    same("the next leader", next_leader().await?, Some(("second".into(), second.token())))?;
    rising("the leaders' tokens", &[token, second.token()])?;
    let write = one.commit(Transaction::new().fenced(&fence.parse()?).put("/k", "")).await;
    refused("a former leader's write", write, ErrorKind::Lost)?;
    drop(second);
    same("the leader after the last has gone", next_leader().await?, None)
}

async fn readers_share_and_wait_behind_a_writer(cx: Context) -> Result<()> {
    let (one, other) = (cx.client().await?, cx.client().await?);
    let first = one.read_lock("/rw").acquire().await?;
    let second =
        other.read_lock("/rw").try_acquire().await?.context("a second reader was kept out")?;
    let writer = line_up(other.lock("/rw")).await?;
    same(
        "a reader passing a waiting writer",
        one.read_lock("/rw").try_acquire().await?.is_some(),
        false,
    )?;
    let late_readers =
        [line_up(one.read_lock("/rw")).await?, line_up(other.read_lock("/rw")).await?];
    second.release().await?;
    queue_reaches(&one.lock("/rw"), 4).await?;
    same("a writer holding beside the older reader", writer.is_finished(), false)?;
    first.release().await?;
    let writer = soon("the writer's turn", writer).await???;
    same(
        "readers holding beside the writer",
        late_readers.iter().any(|it| it.is_finished()),
        false,
    )?;
    writer.release().await?;
    let readers = soon("both readers' turn", try_join_all(late_readers)).await??;
    same("both readers holding", readers.iter().flatten().filter(|it| it.is_held()).count(), 2)
}

async fn any_release_admits_a_semaphores_oldest_waiter(cx: Context) -> Result<()> {
    let semaphore = cx.client().await?.semaphore("/s", 2);
    let (oldest, newer) = (semaphore.acquire().await?, semaphore.acquire().await?);
    same("a third holder", semaphore.try_acquire().await?.is_some(), false)?;
    let cancelled = line_up(semaphore.clone()).await?;
    let (third, fourth) = (line_up(semaphore.clone()).await?, line_up(semaphore.clone()).await?);
    cancelled.abort();
    queue_reaches(&semaphore, 4).await?;
    oldest.release().await?;
    let third = soon("the oldest waiter's turn", third).await???;
    same("the newer waiter holding too", fourth.is_finished(), false)?;
    third.release().await?;
    let fourth = soon("the newer waiter's turn", fourth).await???;
    rising("the holders' tokens", &[newer.token(), fourth.token()])
}

/// What a contender has won.
enum Hold {
    Leader(Leadership),
    Lock(LockGuard, Weight),
}

/// How much of a lock's capacity a holder takes.
type Weight = usize;

impl Hold {
    /// How much of the capacity it uses while it is held.
    fn weight(&self) -> Weight {
        match self {
            Self::Leader(leadership) => leadership.is_held().into(),
            Self::Lock(guard, weight) => weight * usize::from(guard.is_held()),
        }
    }

    fn token(&self) -> FencingToken {
        match self {
            Self::Leader(leadership) => leadership.token(),
            Self::Lock(guard, _) => guard.token(),
        }
    }
}

/// Four contenders take turns. Two lose their links for longer than their sessions while they
/// hold, and all have their links cut for a moment as they give up and contend. Returns the
/// tokens in the order in which they were won.
async fn contest(
    cx: &Context,
    capacity: Weight,
    win: impl AsyncFn(&Client, usize) -> rollkeep::Result<Hold>,
) -> Result<Vec<FencingToken>> {
    let (holds, tokens) = (RefCell::new(Vec::<Rc<Hold>>::new()), RefCell::new(Vec::new()));
    let contender = async |index: usize, remote: &Remote| {
        let mut rng = fastrand::Rng::with_seed(index as u64);
        for turn in 0..4 {
            let hold = Rc::new(win(&remote.client, index).await?);
            holds.borrow_mut().push(hold.clone());
            tokens.borrow_mut().push(hold.token());
            let weights: Vec<_> = holds.borrow().iter().map(|hold| hold.weight()).collect();
            ensure!(
                weights.iter().sum::<Weight>() <= capacity,
                "the shares held at once\n  expected: at most {capacity} in all\n    actual: {weights:?}"
            );
            if let (0, Some(fault)) = (turn, [Fault::Cut, Fault::BlackHole].get(index)) {
                remote.link.set(*fault);
                sleep(cx.expiry()).await;
            }
            sleep(Duration::from_millis(rng.u64(10..60))).await;
            holds.borrow_mut().retain(|other| !Rc::ptr_eq(other, &hold));
            drop(hold);
            sleep(Duration::from_micros(rng.u64(..3000))).await;
            remote.link.set(Fault::Cut);
            remote.link.heal();
        }
        Ok(())
    };
    let remotes = try_join_all((0..4).map(|_| Remote::fragile(cx))).await?;
    try_join_all(remotes.iter().enumerate().map(|(index, remote)| contender(index, remote)))
        .await?;
    Ok(tokens.into_inner())
}

async fn never_two_leaders(cx: Context) -> Result<()> {
    let campaign =
        async |client: &Client, _| client.election("/e").campaign("").await.map(Hold::Leader);
    rising("the leaders' tokens", &contest(&cx, 1, campaign).await?)
}

async fn never_more_holders_than_permits(cx: Context) -> Result<()> {
    let acquire =
        async |client: &Client, _| Ok(Hold::Lock(client.semaphore("/s", 2).acquire().await?, 1));
    contest(&cx, 2, acquire).await.map(drop)
}

async fn no_writer_beside_a_reader(cx: Context) -> Result<()> {
    const ALL: Weight = 4;
    let acquire = async |client: &Client, index: usize| {
        let (lock, weight) = if index.is_multiple_of(2) {
            (client.lock("/rw"), ALL)
        } else {
            (client.read_lock("/rw"), 1)
        };
        Ok(Hold::Lock(lock.acquire().await?, weight))
    };
    contest(&cx, ALL, acquire).await.map(drop)
}

async fn a_different_number_of_permits_is_refused(cx: Context) -> Result<()> {
    let [one, other] = cx.clients().await?;
    // A plain lock's ticket has no count, like every ticket of the first release.
    let uncounted = one.lock("/s").acquire().await?;
    let counted = one.semaphore("/s", 3).try_acquire().await?.context("a free permit")?;
    for permits in [1, 4] {
        let result = soon("the refusal", other.semaphore("/s", permits).acquire()).await?;
        let error = refused("another number of permits", result, ErrorKind::InvalidInput)?;
        mentions(&error, &format!("in use with 3 permits, and this contender gives {permits}"))?;
    }
    same("the queue's length", other.lock("/s").queue().await?.len(), 2)?;
    same("a plain lock is acquired", other.lock("/s").try_acquire().await?.is_some(), false)?;
    uncounted.release().await?;
    counted.release().await?;
    let unused = other.semaphore("/s", 4).try_acquire().await?;
    same("an unused semaphore takes any number", unused.is_some(), true)
}
