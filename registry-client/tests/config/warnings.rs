//! What is accepted with a warning, and what without.

use rollkeep::Config;

use crate::{Folder, url};

#[track_caller]
pub fn only_warning(config: &Config, words: &[&str]) -> String {
    let resolved = config.resolve().unwrap();
    let [warning] = resolved.warnings() else { panic!("{:?}", resolved.warnings()) };
    assert!(words.iter().all(|word| warning.contains(word)), "{warning}");
    warning.clone()
}

#[test]
fn an_unknown_key_is_given_the_nearest_known_one() {
    let folder = Folder::new();
    only_warning(
        &folder.yaml(&["sesionTimeout: 9s"]),
        &["sesionTimeout", "app.yml", "registry.session-timeout"],
    );
    only_warning(&url("memory:").set("namespce", "a"), &["namespce", "registry.namespace"]);
    only_warning(&url("memory:a?namespce=a"), &["namespce", "registry.namespace"]);
}

#[test]
fn other_programs_variables_and_other_back_ends_keys_are_not_unknown() {
    let folder = Folder::new();
    let config = folder
        .yaml(&["ttl: 9s", "zookeeper.connect-string: z:1", "hikari-config.username: app"])
        .environment([("REGISTRY_MIRROR", "x")]);
    assert_eq!(config.resolve().unwrap().warnings(), [""; 0]);
}

#[test]
fn what_a_properties_file_takes_into_a_value_is_pointed_out() {
    let folder = Folder::new();
    let cases = [
        ("registry.password=hunter2 ", "spaces"),
        ("registry.password=\"hunter2\"", "quotes"),
        ("registry.password：hunter2", "not a wide one"),
        ("registry.namespace=prod # live", "comment"),
    ];
    for (line, cause) in cases {
        let config = folder.config("app.properties", format!("registry.type=memory\n{line}"));
        assert!(!only_warning(&config, &["app.properties", cause]).contains("hunter2"));
    }
}
