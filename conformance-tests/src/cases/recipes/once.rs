//! A job that runs once in each period.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use futures::future::try_join_all;
use rollkeep::{
    Client, ErrorKind, Transaction,
    once::{Run, Start},
};

use crate::{
    Case,
    case::case,
    check::{WAIT_LIMIT, eventually, mismatch, refused, rising, same, soon, within},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const TODAY: u32 = 20_000;

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "once",
            one_of_many_callers_runs_each_period,
            "Of the callers that start a period together, exactly one runs it; afterwards it is done."
        ),
        case!(
            "once",
            a_lost_run_goes_to_the_next_attempt,
            "A runner that is cut off loses its run and cannot complete it; the next attempt runs it."
        ),
        case!(
            "once",
            a_period_is_completed_once_without_a_reply,
            "A completion whose reply is lost succeeds, and its writes are applied exactly once."
        ),
        case!(
            "once",
            a_wrong_clock_costs_only_the_period_that_it_names,
            "A run of a period in the future or the past neither blocks nor repeats any other period."
        ),
    ]
}

fn noon(day: u32) -> SystemTime {
    UNIX_EPOCH + DAY * day + DAY / 2
}

async fn start(client: &Client, day: u32) -> Result<Start> {
    let job = client.once("/job", DAY);
    Ok(soon("the answer to a start", job.try_start_at(noon(day))).await??)
}

async fn run(client: &Client, day: u32) -> Result<Run> {
    match start(client, day).await? {
        Start::Run(run) => Ok(run),
        other => Err(mismatch(&format!("the start of day {day}"), format_args!("Run"), other)),
    }
}

async fn is_done(client: &Client, day: u32) -> Result<bool> {
    Ok(matches!(start(client, day).await?, Start::Done))
}

async fn one_of_many_callers_runs_each_period(cx: Context) -> Result<()> {
    let clients = cx.clients::<3>().await?;
    for day in TODAY..TODAY + 3 {
        let starts = try_join_all(clients.iter().map(|client| start(client, day))).await?;
        let skipped = starts.iter().filter(|start| matches!(start, Start::Running)).count();
        same("how many of three callers are told of a runner", skipped, 2)?;
        for start in starts {
            if let Start::Run(run) = start {
                run.complete().await?;
            }
        }
        for client in &clients {
            same("whether the period is done", is_done(client, day).await?, true)?;
        }
    }
    let stored = async || Ok(clients[0].list("/job").await?.len());
    eventually("how many keys the job leaves", stored, 1).await
}

async fn a_lost_run_goes_to_the_next_attempt(cx: Context) -> Result<()> {
    let (client, mut remote) = (cx.client().await?, Remote::fragile(&cx).await?);
    let first = run(&remote.client, TODAY).await?;
    remote.fail(Fault::Cut);
    let next_attempt = async {
        loop {
            match start(&client, TODAY).await? {
                Start::Running => tokio::time::sleep(Duration::from_millis(200)).await,
                Start::Run(run) => return Ok(run),
                done => return Err(mismatch("the next attempt", format_args!("Run"), done)),
            }
        }
    };
    let second = within(cx.expiry() + WAIT_LIMIT, "the next attempt's run", next_attempt).await??;
    same("whether the first runner still has its run", first.is_held(), false)?;
    rising("the runs' tokens", &[first.token(), second.token()])?;
    remote.recover().await?;
    let late = first.complete_with(Transaction::new().put("/first", "")).await;
    refused("the first runner's completion", late, ErrorKind::Lost)?;
    second.complete_with(Transaction::new().put("/second", "")).await?;
    let written = [client.exists("/first").await?, client.exists("/second").await?];
    same("whether each runner's write was applied", written, [false, true])?;
    same("whether the period is done", is_done(&client, TODAY).await?, true)
}

async fn a_period_is_completed_once_without_a_reply(cx: Context) -> Result<()> {
    let (client, remote) = (cx.client().await?, Remote::patient(&cx).await?);
    // The first completion creates the record, and the second changes it.
    for day in [TODAY, TODAY + 1] {
        let key = &format!("/results/{day}");
        let run = run(&remote.client, day).await?;
        let complete = run.complete_with(Transaction::new().put(key, ""));
        let has_landed = async || Ok(client.exists(key).await?);
        remote.losing_the_reply(complete, has_landed, async { Ok(()) }).await??;
        let is_written_once = client.get(key).await?.map(|entry| entry.version == entry.created);
        same("whether the job's key was written once", is_written_once, Some(true))?;
        same("whether the period is done", is_done(&client, day).await?, true)?;
    }
    Ok(())
}

async fn a_wrong_clock_costs_only_the_period_that_it_names(cx: Context) -> Result<()> {
    let [right, wrong] = cx.clients().await?;
    let wrong_days = [TODAY + 36_500, 1];
    for (day, wrong_day) in (TODAY..).zip(wrong_days) {
        let elsewhere = run(&wrong, wrong_day).await?;
        let today = run(&right, day).await?;
        tokio::try_join!(elsewhere.complete(), today.complete())?;
    }
    for day in [TODAY, TODAY + 1].into_iter().chain(wrong_days) {
        same(&format!("whether day {day} is done"), is_done(&right, day).await?, true)?;
    }
    Ok(run(&right, TODAY + 2).await?.complete().await?)
}
