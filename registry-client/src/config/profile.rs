//! Applies Spring's profiles, which decide which documents of a file are used.

use std::collections::HashSet;

use rollkeep_api::Result;

use super::{
    error::config_error,
    file::{ConfigFile, Document},
    merge::{Candidate, Candidates, merge},
    names::relaxed,
    placeholder::expand,
    source::{PropertySource, Value, Variables},
};

const ACTIVE: &str = "spring.profiles.active";
const INCLUDED: &str = "spring.profiles.include";
/// Lists the profiles that are active when `ACTIVE` and `INCLUDED` name none.
const DEFAULTS: &str = "spring.profiles.default";
/// `spring.profiles.group.NAME` lists the profiles that the profile `NAME` activates.
const GROUPS: &str = "spring.profiles.group";
const PLATFORM: &str = "spring.config.activate.on-cloud-platform";
/// The keys of a document's condition. Spring Boot used the second one before version 2.4.
const CONDITIONS: [&str; 2] = ["spring.config.activate.on-profile", "spring.profiles"];
/// The profile that is active when no key names one.
const DEFAULT: &str = "default";
/// Placeholders can make a short file name any number of profiles.
const MAX_PROFILES: usize = 1000;

/// Returns a source for each file, with the documents that apply, and then the environment.
pub(super) fn sources(files: &[ConfigFile], variables: &Variables) -> Result<Vec<PropertySource>> {
    let sources = |active: Option<&HashSet<String>>| {
        let files = files.iter().map(|file| {
            let properties = documents(file, variables, active)?.into_iter().flatten().cloned();
            Ok(PropertySource::new(file.metadata.clone(), properties))
        });
        files.chain([Ok(PropertySource::environment(variables))]).collect::<Result<Vec<_>>>()
    };
    let unconditional = sources(None)?;
    let list = |from: &[PropertySource], key: &str| {
        profiles(from, key, |text| expand(text, &unconditional, variables))
    };

    let mut pending = list(&unconditional, ACTIVE)?;
    // The included profiles of all documents add up, so each document is read by itself.
    for file in files {
        for document in documents(file, variables, None)? {
            let source = PropertySource::new(file.metadata.clone(), document.clone());
            pending.extend(list(&[source], INCLUDED)?);
            check_count(pending.len())?;
        }
    }
    pending.extend(list(&[PropertySource::environment(variables)], INCLUDED)?);
    if pending.is_empty() {
        pending = list(&unconditional, DEFAULTS)?;
    }
    if pending.is_empty() {
        pending.push(DEFAULT.to_owned());
    }

    let mut active = HashSet::new();
    while let Some(profile) = pending.pop() {
        // Groups may contain each other, so each profile is visited only once.
        if active.insert(profile.clone()) {
            pending.extend(list(&unconditional, &format!("{GROUPS}.{profile}"))?);
            check_count(active.len() + pending.len())?;
        }
    }
    sources(Some(&active))
}

/// The documents that apply. If `active` is `None`, those that depend on a profile are left out.
fn documents<'f>(
    file: &'f ConfigFile,
    variables: &Variables,
    active: Option<&HashSet<String>>,
) -> Result<Vec<&'f Document>> {
    let error = |why| config_error(format!("{}: {} {why}", file.metadata.name, CONDITIONS[0]));
    let mut documents = Vec::new();
    for document in &file.documents {
        if text_of(document, &[PLATFORM]).is_some_and(|name| !runs_on(&name, variables)) {
            continue;
        }
        let applies = match (text_of(document, &CONDITIONS), active) {
            (Some(condition), Some(active)) => evaluate(&condition, active).map_err(error)?,
            (condition, _) => condition.is_none(),
        };
        documents.extend(applies.then_some(document));
    }
    Ok(documents)
}

fn check_count(profiles: usize) -> Result<()> {
    if profiles > MAX_PROFILES {
        return Err(config_error(format!(
            "spring.profiles names more than {MAX_PROFILES} profiles"
        )));
    }
    Ok(())
}

/// The profiles under `key`, from the strongest source that lists any.
fn profiles(
    sources: &[PropertySource],
    key: &str,
    expand: impl Fn(&str) -> Result<String, String>,
) -> Result<Vec<String>> {
    let split = |list: &str| -> Vec<String> {
        list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
    };
    let providers = sources.iter().filter_map(|source| {
        let property = source.get(key)?;
        let text = expand(property.text()?);
        let is_empty = text.as_deref().is_ok_and(|list| split(list).is_empty());
        let candidate = Candidate { key: key.to_owned(), spelling: property.key.clone(), text };
        (!is_empty).then(|| Candidates::new(source.metadata.clone(), [(key, candidate)]))
    });
    merge(providers)?.get(key).map_or(Ok(Vec::new()), |winner| winner.text().map(split))
}

/// Only Kubernetes is recognised, by the variables that it sets in every pod.
fn runs_on(platform: &str, variables: &Variables) -> bool {
    let names = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
    platform.trim().eq_ignore_ascii_case("kubernetes")
        && names.iter().all(|name| variables.contains_key(*name))
}

/// The document's values for all of these keys, joined with commas.
fn text_of(document: &Document, keys: &[&str]) -> Option<String> {
    let wanted: Vec<String> = keys.iter().copied().map(relaxed).collect();
    let texts = document.iter().filter_map(|property| {
        let key = relaxed(property.key.split('[').next()?);
        match &property.value {
            Value::Text(text) if wanted.contains(&key) => Some(text.as_str()),
            _ => None,
        }
    });
    Some(texts.collect::<Vec<_>>().join(",")).filter(|text| !text.trim().is_empty())
}

fn evaluate(condition: &str, active: &HashSet<String>) -> Result<bool, &'static str> {
    if condition.contains(['(', ')']) {
        return Err("has parentheses: expected names of profiles, with only , | & and !");
    }
    let term_holds = |term: &str| match term.trim().strip_prefix('!') {
        Some(profile) => !active.contains(profile.trim()),
        None => active.contains(term.trim()),
    };
    Ok(condition.split([',', '|']).any(|terms| terms.split('&').all(term_holds)))
}
