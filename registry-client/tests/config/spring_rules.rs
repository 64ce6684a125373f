//! Spring Boot's rules for documents, profiles and placeholders.

use crate::{Folder, refused, value};

/// Documents that set the namespace under the profile `a`, and the user under `b`.
const BY_PROFILE: &str = "---\nspring.config.activate.on-profile: a\nregistry.namespace: a\n\
                          ---\nspring.config.activate.on-profile: b\nregistry.user: b\n";

fn applied(config: &rollkeep::Config) -> String {
    ["namespace", "user"].iter().filter_map(|name| value(config, name)).collect()
}

#[test]
fn only_an_exact_separator_starts_a_document_of_properties() {
    let folder = Folder::new();
    let lines =
        [("#---", true), ("!--- ", true), ("# ---", false), (" #---", false), ("#----", false)];
    for (line, is_separator) in lines {
        for end in ["\n", "\r\n", "\r"] {
            let lines = [
                "registry.type=mem\\",
                "  ory",
                "#---",
                "spring.profiles=off",
                line,
                "registry.user=b",
            ];
            let config = folder.config("app.properties", lines.join(end));
            assert_eq!(value(&config, "user").is_some(), is_separator, "{line:?} {end:?}");
        }
    }
}

#[test]
fn the_includes_of_all_sources_count() {
    let folder = Folder::new();
    let file = |more: &str| {
        let start = "registry.type: memory\nspring.profiles.include: a";
        folder.config("app.yml", format!("{start}\n{more}{BY_PROFILE}"))
    };
    assert_eq!(applied(&file("")), "a");
    assert_eq!(applied(&file("").environment([("SPRING_PROFILES_INCLUDE", "b")])), "ab");
    assert_eq!(applied(&file("---\nspring.profiles.include: [c, b]\n")), "ab");
    let _ = folder.config("more.properties", "spring.profiles.include=b");
    assert_eq!(applied(&file("").file(folder.0.path().join("more.properties"))), "ab");
}

#[test]
fn a_group_activates_its_members_and_theirs() {
    let folder = Folder::new();
    let groups = "spring.profiles.group: {prod: [a, inner], inner: 'b, prod', default: b}";
    let file = folder.config("app.yml", format!("registry.type: memory\n{groups}\n{BY_PROFILE}"));
    let active = |name| file.clone().environment([("SPRING_PROFILES_ACTIVE", name)]);
    assert_eq!([&active("prod"), &active("dev"), &file].map(applied), ["ab", "", "b"]);
    let replaced = [("SPRING_PROFILES_ACTIVE", "prod"), ("SPRING_PROFILES_GROUP_PROD", "a")];
    assert_eq!(applied(&file.environment(replaced)), "a");
}

#[test]
fn a_thousand_profiles_are_the_most() {
    let names: Vec<String> = (0..=1000).map(|number| format!("p{number}")).collect();
    let config = crate::url("memory:").environment([("SPRING_PROFILES_ACTIVE", names.join(","))]);
    refused(&config, &["more than 1000 profiles"]);
}

#[test]
fn a_placeholder_inside_a_name_is_resolved() {
    let folder = Folder::new();
    let variables =
        [("STAGE", "PROD"), ("NS_PROD", "live"), ("NS_DEV", "test"), ("KEY", "hunter2")];
    let config = |text| folder.yaml(&[&format!("namespace: {text}")]).environment(variables);
    for (text, expected) in [
        ("${NS_${STAGE}}", "live"),
        ("${NS_${STAGE}:fallback}", "live"),
        ("${NS_${UNSET:DEV}:fallback}", "test"),
        ("${OTHER_${STAGE}:a:${STAGE}}", "a:PROD"),
    ] {
        assert_eq!(value(&config(text), "namespace").unwrap(), expected, "{text}");
    }
    assert!(!refused(&config("${NS_${KEY}}"), &["NS_${KEY}", "not set"]).contains("hunter2"));
}

#[cfg(all(feature = "sqlite", feature = "zookeeper"))]
#[test]
fn a_timeout_that_is_set_only_for_another_back_end_is_pointed_out() {
    let file = "registry: {type: jdbc, url: 'sqlite:r.db', zookeeper.session-timeout: 30s}";
    let folder = Folder::new();
    let config = folder.config("app.yml", file);
    let words = ["registry.zookeeper.session-timeout", "app.yml", "not in effect", "60s"];
    crate::warnings::only_warning(&config, &words);
    assert_eq!(config.set("session-timeout", "30s").resolve().unwrap().warnings(), [""; 0]);
}
