//! How the values of several sources are merged.

use rollkeep::api::{Origin, Setting};

use crate::{Folder, refused, url, value};

#[test]
fn the_winner_keeps_nothing_of_the_value_that_it_replaces() {
    let folder = Folder::new();
    let unusable = folder.yaml(&["namespace: ${UNSET}"]);
    let resolved = unusable.environment([("Registry_NameSpace", "prod")]).resolve().unwrap();
    assert_eq!(resolved.settings().text(&Setting::NAMESPACE), Some("prod"));
    let origin = Origin::Variable("Registry_NameSpace".into());
    assert_eq!(resolved.settings().origin(&Setting::NAMESPACE), &origin);

    let _ = folder.config("later.yml", "registry.namespace: ${UNSET}");
    let config = folder.yaml(&["namespace: prod"]).file(folder.0.path().join("later.yml"));
    refused(&config, &["registry.namespace", "later.yml", "UNSET"]);
}

#[test]
fn only_the_url_that_wins_gives_its_account_and_parameters() {
    let folder = Folder::new();
    let config = folder.yaml(&["url: memory://app:secret@a?namespace=old"]).url("memory:b");
    assert_eq!(["namespace", "user", "password"].map(|it| value(&config, it)), [None, None, None]);
}

#[test]
fn a_password_hides_a_password_file_only_in_weaker_sources() {
    let variable = [("REGISTRY_PASSWORD_FILE", "secret.txt")];
    let in_url = url("memory://app:secret@a");
    assert_eq!(value(&in_url.clone().environment(variable), "password-file"), None);
    assert!(value(&in_url.set("password-file", "secret.txt"), "password-file").is_some());
    let folder = Folder::new();
    let in_file = folder.yaml(&["password: secret"]);
    assert!(value(&in_file.environment(variable), "password-file").is_some());
}

#[cfg(feature = "figment-010")]
#[test]
fn an_error_of_the_applications_figment_does_not_quote_its_file() {
    use figment::providers::Format;

    struct Toml;

    impl Format for Toml {
        type Error = toml::de::Error;
        const NAME: &'static str = "TOML";

        fn from_str<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Self::Error> {
            toml::from_str(text)
        }
    }

    let config = url("memory:").figment(Toml::string("[registry]\npassword = hunter2\n"));
    let message = refused(&config, &["the application's configuration", "line 2"]);
    assert!(!message.contains("hunter2"), "{message}");
}
