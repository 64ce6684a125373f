//! Spring's profiles: which documents of a file apply.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use rollkeep_api::Result;

use super::{
    file::Document,
    placeholder::Placeholders,
    refusal,
    source::{Assignment, Layer, Source, Value, relaxed},
};

const ACTIVE: &str = "spring.profiles.active";
const INCLUDED: &str = "spring.profiles.include";
/// Names the profiles that count when none is active.
const OTHERWISE: &str = "spring.profiles.default";
/// Below this, a profile's name is the key of a list of profiles that it activates.
const GROUPS: &str = "spring.profiles.group";
const PLATFORM: &str = "spring.config.activate.on-cloud-platform";
/// The second is how Spring Boot wrote it before 2.4.
const CONDITIONS: [&str; 2] = ["spring.config.activate.on-profile", "spring.profiles"];
/// The profile that is active when none is named.
const DEFAULT: &str = "default";
/// Placeholders can make a short file name any number of profiles.
const MOST_PROFILES: usize = 1000;

/// A layer for each file, of the documents that apply, and then the environment's.
pub(super) fn layers(
    files: &[(PathBuf, Vec<Document>)],
    variables: &BTreeMap<String, String>,
) -> Result<Vec<Layer>> {
    let mut unconditional = Vec::new();
    for (path, documents) in files {
        // Each document is a source of its own here, so that every `include` counts.
        for document in applying(path, documents, variables, |_| Ok(false))? {
            unconditional.push(Layer::new(Source::File(path.clone()), document.iter().cloned()));
        }
    }
    let environment = || {
        let assignments =
            variables.iter().map(|(name, text)| Assignment::text(name.clone(), text.clone()));
        Layer::new(Source::Environment, assignments)
    };
    let mut merged = layers_where(files, variables, |_| Ok(false))?;
    merged.push(environment());
    unconditional.push(environment());
    let active = active(&unconditional, Placeholders { variables, layers: &merged })?;

    let is_met = |condition: &str| holds(condition, |profile| active.contains(profile));
    let mut layers = layers_where(files, variables, is_met)?;
    layers.push(environment());
    Ok(layers)
}

/// A layer for each file, of its documents that have no condition or one that is met.
fn layers_where(
    files: &[(PathBuf, Vec<Document>)],
    variables: &BTreeMap<String, String>,
    is_met: impl Fn(&str) -> Result<bool, &'static str>,
) -> Result<Vec<Layer>> {
    let layer = |(path, documents): &(PathBuf, Vec<Document>)| {
        let documents = applying(path, documents, variables, &is_met)?;
        Ok(Layer::new(Source::File(path.clone()), documents.into_iter().flatten().cloned()))
    };
    files.iter().map(layer).collect()
}

fn applying<'d>(
    path: &Path,
    documents: &'d [Document],
    variables: &BTreeMap<String, String>,
    is_met: impl Fn(&str) -> Result<bool, &'static str>,
) -> Result<Vec<&'d Document>> {
    let mut applying = Vec::new();
    for document in documents {
        if text_of(document, &[PLATFORM]).is_some_and(|name| !runs_on(&name, variables)) {
            continue;
        }
        let applies = text_of(document, &CONDITIONS).map_or(Ok(true), |text| is_met(&text));
        let refuse = |why| refusal(format!("{}: {} {why}", path.display(), CONDITIONS[0]));
        if applies.map_err(refuse)? {
            applying.push(document);
        }
    }
    Ok(applying)
}

/// The active profiles. The includes of all `documents` add up. For the other keys, the strongest
/// source decides.
fn active(documents: &[Layer], placeholders: Placeholders<'_>) -> Result<HashSet<String>> {
    let strongest = |key: &str| {
        let lists = placeholders.layers.iter().rev().map(|it| profiles(it, key, placeholders));
        let mut given = lists.filter(|list| !list.as_ref().is_ok_and(Vec::is_empty));
        given.next().unwrap_or(Ok(Vec::new()))
    };
    let mut named = strongest(ACTIVE)?;
    for document in documents {
        named.extend(profiles(document, INCLUDED, placeholders)?);
        check_count(named.len())?;
    }
    if named.is_empty() {
        named = strongest(OTHERWISE)?;
    }
    if named.is_empty() {
        named.push(DEFAULT.to_owned());
    }

    let mut active = HashSet::new();
    while let Some(profile) = named.pop() {
        // Groups may contain each other.
        if !active.contains(&profile) {
            named.extend(strongest(&format!("{GROUPS}.{profile}"))?);
            active.insert(profile);
            check_count(active.len() + named.len())?;
        }
    }
    Ok(active)
}

fn check_count(profiles: usize) -> Result<()> {
    if profiles > MOST_PROFILES {
        return Err(refusal(format!("spring.profiles names more than {MOST_PROFILES} profiles")));
    }
    Ok(())
}

/// The names that one source lists under a key.
fn profiles(layer: &Layer, key: &str, placeholders: Placeholders<'_>) -> Result<Vec<String>> {
    let Some(assignment) = layer.get(key) else { return Ok(Vec::new()) };
    let (Value::Text(text) | Value::List(text)) = &assignment.value else { return Ok(Vec::new()) };
    let names = placeholders
        .fill(text)
        .map_err(|why| refusal(format!("{key} (from {}) {why}", layer.origin_of(assignment))))?;
    Ok(names.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect())
}

/// Kubernetes is the one platform that is recognised, by the variables that it sets in every pod.
fn runs_on(platform: &str, variables: &BTreeMap<String, String>) -> bool {
    let signs = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
    platform.trim().eq_ignore_ascii_case("kubernetes")
        && signs.iter().all(|name| variables.contains_key(*name))
}

/// What a document gives under any of these keys, with commas between the values.
fn text_of(document: &Document, keys: &[&str]) -> Option<String> {
    let wanted: Vec<String> = keys.iter().copied().map(relaxed).collect();
    let texts = document.iter().filter_map(|assignment| {
        let key = relaxed(assignment.key.split('[').next()?);
        match &assignment.value {
            Value::Text(text) if wanted.contains(&key) => Some(text.as_str()),
            _ => None,
        }
    });
    Some(texts.collect::<Vec<_>>().join(",")).filter(|text| !text.trim().is_empty())
}

fn holds(condition: &str, is_active: impl Fn(&str) -> bool) -> Result<bool, &'static str> {
    if condition.contains(['(', ')']) {
        return Err("has parentheses: expected names of profiles, with only , | & and !");
    }
    let term_holds = |term: &str| match term.trim().strip_prefix('!') {
        Some(profile) => !is_active(profile.trim()),
        None => is_active(term.trim()),
    };
    Ok(condition.split([',', '|']).any(|terms| terms.split('&').all(term_holds)))
}
