//! Three hosts are asked to write the daily report. The first attempt fails, and then exactly one
//! host writes it.
//!
//! `cargo run --example once_per_period [URL]`

use std::time::{Duration, SystemTime};

use rollkeep::{Client, Transaction, once::Start};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::main]
pub(crate) async fn main() -> rollkeep::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "memory:once-per-period".to_owned());
    // A real host would call `try_start()`, which reads its clock. Here all calls use the same
    // time, so that they ask for the same day even if this program runs at midnight.
    let now = SystemTime::now();
    let attempt = |host, report| write_report(&url, host, now, report);

    attempt("host-1", None).await?;
    let report = Some("all is well");
    tokio::try_join!(
        attempt("host-1", report),
        attempt("host-2", report),
        attempt("host-3", report)
    )?;
    attempt("host-1", report).await?;

    let client = Client::connect(&url).await?;
    client.delete_tree("/once-per-period").await?;
    client.close().await
}

/// Asks to run the job on one host. `report` is the job's result, or `None` to make the job fail.
async fn write_report(
    url: &str,
    host: &str,
    time: SystemTime,
    report: Option<&str>,
) -> rollkeep::Result<()> {
    let client = Client::connect(url).await?;
    match client.once("/once-per-period/job", DAY).try_start_at(time).await? {
        Start::Done => println!("{host}: the report is already written"),
        Start::Running => println!("{host}: another host is writing the report"),
        Start::Run(run) => match report {
            Some(report) => {
                let key = format!("/once-per-period/reports/{}", run.period().number());
                // The report is stored and the day is marked as done in one transaction.
                run.complete_with(Transaction::new().put(key, report)).await?;
                println!("{host}: wrote the report");
            }
            None => {
                run.release().await?;
                println!("{host}: the job failed, so the next attempt will run it");
            }
        },
    }
    client.close().await
}
