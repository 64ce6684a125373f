//! PostgreSQL's write in one round trip, beside the write in two.

use anyhow::{Result, ensure};
use rollkeep::{
    Key, Version,
    api::{Commit, Condition, Outcome, Registry, Write},
};
use rollkeep_test_servers::{Kind, Trial, USER};

use crate::{
    POSTGRES,
    checks::works,
    site::{Site, session},
};

const KEYS: [&str; 5] = ["/a", "/a/b", "/a/b/c", "/ab", "/d"];
const COMMITS: usize = 400;

pub fn tests() -> Vec<Trial> {
    crate::tests![
        one_round_trip_leaves_the_same_rows_as_two: POSTGRES,
        an_account_that_may_not_call_the_function_still_writes: POSTGRES,
        a_renamed_schema_still_takes_writes: POSTGRES,
    ]
}

async fn one_round_trip_leaves_the_same_rows_as_two(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let open = async |prefix| {
        let config = site.config().set("table-prefix", prefix);
        anyhow::Ok([session(config.clone()).await?, session(config).await?])
    };
    let (quick, slow) = (open("quick_").await?, open("slow_").await?);
    site.sql(
        "DROP FUNCTION slow_write;
         ALTER TABLE quick_data_change_event ADD written_by text DEFAULT current_query()",
    )
    .await?;

    let (mut random, mut last) = (fastrand::Rng::with_seed(7), Version::new(0));
    for _ in 0..COMMITS {
        let (who, commit) = (random.usize(..2), random_commit(&mut random, last)?);
        let outcome = quick[who].commit(commit.clone()).await?;
        assert_eq!(outcome, slow[who].commit(commit.clone()).await?, "{commit:?}");
        if let Outcome::Committed(version) = outcome {
            last = version;
        }
        if random.usize(..20) == 0 {
            assert_eq!(rows(&site, "quick_", &quick).await?, rows(&site, "slow_", &slow).await?);
        }
    }
    assert_eq!(rows(&site, "quick_", &quick).await?, rows(&site, "slow_", &slow).await?);
    ensure!(last.get() > COMMITS as u64 / 8, "only {last} commits changed anything");

    let by_function = "SELECT COUNT(*) FROM quick_data_change_event \
                       WHERE log_position > 0 AND written_by LIKE '%quick_write(%'";
    let by_function = site.number(by_function).await?.cast_unsigned();
    ensure!(by_function > last.get() / 4, "the function made {by_function} of {last} changes");
    Ok(())
}

fn random_commit(random: &mut fastrand::Rng, last: Version) -> Result<Commit> {
    let mut key = || Key::parse(KEYS[random.usize(..KEYS.len())]);
    let (tested, written) = (key()?, key()?);
    let condition = match random.usize(..8) {
        0 => Some(Condition::Exists(tested)),
        1 => Some(Condition::Absent(tested)),
        2 => Some(Condition::Version(tested, last)),
        3 => Some(Condition::Owned(tested)),
        _ => None,
    };
    let value = vec![random.u8(..); random.usize(..3)].into();
    let write = match random.usize(..4) {
        0 => Write::Put(written, value),
        1 => Write::PutEphemeral(written, value),
        _ => Write::Delete(written),
    };
    Ok(Commit::new(condition, [write]))
}

/// The keys and the log, without what differs between two runs: times and random numbers.
async fn rows(
    site: &Site,
    prefix: &str,
    sessions: &[Box<dyn Registry>; 2],
) -> Result<Vec<Vec<String>>> {
    let first = sessions[0].session().id.get();
    let entry = format!(
        "concat_ws(' ', data_key, data_value, revision, create_revision, client_id = {first}"
    );
    site.sql(&format!(
        "SELECT {entry}, data_type) FROM {prefix}data \
         UNION ALL SELECT {entry}, log_position, writer_id = {first}) \
         FROM {prefix}data_change_event \
         UNION ALL SELECT concat_ws(' ', revision, log_position) FROM {prefix}meta ORDER BY 1"
    ))
    .await
}

async fn an_account_that_may_not_call_the_function_still_writes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    site.sql(&format!("REVOKE ALL ON FUNCTION registry_write FROM PUBLIC, {USER}")).await?;
    works(site.config()).await
}

async fn a_renamed_schema_still_takes_writes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.sql(&format!("CREATE SCHEMA before AUTHORIZATION {USER}")).await?;
    session(site.config().set("current-schema", "before")).await?.close().await?;
    site.sql("ALTER SCHEMA before RENAME TO after").await?;
    works(site.config().set("current-schema", "after")).await
}
