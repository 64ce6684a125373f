//! What release 0.1.1 added to format version 1: the keys of its new recipes, keys with a time to
//! live, and the stored routines.
//!
//! Release 0.1.0 can use a store that holds all of these, so the format version did not change.

mod recipes;
mod ttl;
mod ttl_lease;
mod ttl_node;

use rollkeep_test_servers::{Kind, Trial};

use crate::{file_name, on, read, write};

/// The folder of the fixtures.
pub const RELEASE: &str = "0.1.1";
const RECIPES: &str = "recipes.jsonl";

pub fn tests() -> Vec<Trial> {
    let recipes = || read(RELEASE, RECIPES);
    let mut trials = vec![
        on(Kind::Sqlite, "additions::the_keys_of_recipes_are_read_and_written", async move || {
            recipes::are_read_and_written(recipes::parse(&recipes()?)?).await
        }),
        on(Kind::Sqlite, "additions::recipes_accept_fields_of_later_releases", async move || {
            recipes::are_read_and_written(recipes::with_unknown_fields(&recipes()?)?).await
        }),
        on(Kind::Sqlite, "additions::recipes_write_the_same_keys", async move || {
            recipes::are_made_like(&recipes()?).await
        }),
    ];
    for kind in Kind::ALL {
        let fixture = move || read(RELEASE, &file_name(kind));
        trials.push(on(kind, "additions::a_time_to_live_is_read_and_renewed", async move || {
            ttl::is_read_and_renewed(kind, &fixture()?).await
        }));
        trials.push(on(kind, "additions::a_new_store_has_the_same_forms", async move || {
            ttl::is_made_like(kind, &fixture()?).await
        }));
    }
    trials
}

pub fn makers() -> Vec<Trial> {
    let dump = |kind| {
        on(kind, "make", async move || write(RELEASE, &file_name(kind), &ttl::make(kind).await?))
    };
    let recipes = async || write(RELEASE, RECIPES, &recipes::make().await?);
    Kind::ALL.map(dump).into_iter().chain([on(Kind::Sqlite, "make_recipes", recipes)]).collect()
}
