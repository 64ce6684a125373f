//! A mistake near a password does not print the password.

use rollkeep::{Config, api::Setting};

use crate::{Folder, refused, url, warnings::only_warning};

/// Checks the error, or else the warnings and all that `rollkeep config` shows.
#[track_caller]
fn assert_hidden(config: &Config) {
    let printed = match config.resolve() {
        Err(error) => format!("{error} {error:?}"),
        Ok(resolved) => {
            let place =
                [Setting::EFFECTIVE_HOST, Setting::EFFECTIVE_DATABASE, Setting::EFFECTIVE_SCHEMA];
            let settings = resolved.table().into_iter().chain(place);
            let shown: Vec<_> = settings.filter_map(|it| resolved.settings().shown(&it)).collect();
            format!("{:?} {shown:?}", resolved.warnings())
        }
    };
    assert!(!printed.contains("hunter"), "{printed}");
}

#[test]
fn a_misspelt_name_or_a_wrong_separator_reveals_nothing() {
    let bases =
        ["postgres://db.test/app", "mysql://db.test/app", "sqlite:a.db", "zk://z.test", "memory:a"];
    let endings = [
        "?pasword=abc&hunter2",
        "?pwd=abc&hunter2",
        "?dbPassword=abc&def&hunter2",
        "?passwordhunter2",
        "?passwordhunter2==",
        "?paswordhunter2",
        "?Password-hunter2",
        "?sslpasswordhunter2",
        "?pwdhunter2",
        "?user=app;password=hunter2",
        "?user=app?password=hunter2",
        "?user=app;PWD=hunter2",
        "?namespace=a;password=hunter2",
        "?session-timeout=9s;password=hunter2",
        "?sslmode=require?password=hunter2",
        "?application_name=a;password=hunter2",
        "?options=-cgeqo=off;password=abc+hunter2",
        "?useUnicode=true;password=abc&hunter2",
        "?frobnicate=1;password=abc&hunter2",
        "?frobnicate;password=abc&hunter2",
        ";password=hunter2",
        "&password=hunter2",
    ];
    for base in bases {
        endings.iter().for_each(|ending| assert_hidden(&url(&format!("{base}{ending}"))));
    }
    assert_hidden(&url("postgres:///app;password=hunter2"));
    assert_hidden(&url("memory:").set("user", "app;password=hunter2"));
    let file = "registry.type=memory\nregistry.passwordhunter2";
    assert_hidden(&Folder::new().config("app.properties", file));
}

#[test]
fn the_message_still_names_the_mistake() {
    let with = |query| url(&format!("postgres://db.test/app?{query}"));
    only_warning(&with("pasword=abc"), &["\"pasword\"", "registry.password"]);
    only_warning(&with("passwordhunter2"), &["\"password…\""]);
    only_warning(&with("useUnicode=true;password=abc"), &["useUnicode", "& between"]);
    refused(&with("user=app;password=abc"), &["\"user\"", "& between"]);
}

#[test]
fn a_password_or_a_second_url_may_contain_a_password_parameter() {
    for query in ["password=a;password=b", "listen-url=postgres://db.test/app?password=b"] {
        let resolved = url(&format!("postgres://db.test/app?{query}")).resolve().unwrap();
        assert_eq!(resolved.warnings(), [""; 0]);
    }
}
