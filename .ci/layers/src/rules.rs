//! The rules that imports must follow. Each check returns one message for each violation.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Deserialize;

use crate::{imports::Import, modules::Modules};

/// A crate's table in the layers file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// The top-level modules of each layer, from the highest layer to the lowest.
    layers: Vec<Vec<String>>,
    /// The top-level modules whose children must not import each other.
    #[serde(default)]
    independent: Vec<String>,
    #[serde(default)]
    hidden: Vec<Hidden>,
}

/// A top-level module whose internals some others must not use, although they are above it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hidden {
    module: String,
    /// The names of the fields through which code could reach the module without an import.
    #[serde(default)]
    fields: Vec<String>,
    /// The top-level modules that may use only what the root file makes public.
    from: Vec<String>,
}

impl Layout {
    pub fn check(&self, modules: &Modules, imports: &[Import]) -> Vec<String> {
        let mut violations = Vec::new();
        for (id, module) in modules {
            if id.len() == 1 && module.file_module == *id && self.layer(id).is_none() {
                violations.push(format!("{}: `{}` has no layer", module.file.display(), id[0]));
            }
        }
        let hidden = self.hidden.iter().flat_map(|it| it.from.iter().chain([&it.module]));
        for name in self.layers.iter().flatten().chain(&self.independent).chain(hidden) {
            if !modules.contains_key(std::slice::from_ref(name)) {
                let root = modules[&Vec::new()].file.display();
                violations
                    .push(format!("{root}: `{name}` is in the layers file, but is no module"));
            }
        }
        for Import { from, to, description, .. } in imports {
            let target = modules[to].file.display();
            if self.layer(from).zip(self.layer(to)).is_some_and(|(from, to)| to < from) {
                violations.push(format!("{description} imports {target} from a higher layer"));
            }
            // The parent's own file is forbidden too, because it could re-export a sibling.
            if let [parent, child, ..] = &from[..]
                && self.independent.contains(parent)
                && to.first() == Some(parent)
                && to.get(1) != Some(child)
            {
                violations.push(format!(
                    "{description} imports {target}, but the modules in `{parent}` must be independent"
                ));
            }
        }
        violations.extend(self.hidden.iter().flat_map(|it| it.check(modules, imports)));
        violations
    }

    /// The number of a module's layer, counted from the top. The root file is above all layers.
    fn layer(&self, module: &[String]) -> Option<usize> {
        let Some(name) = module.first() else { return Some(0) };
        self.layers.iter().position(|layer| layer.contains(name)).map(|index| index + 1)
    }
}

impl Hidden {
    fn check(&self, modules: &Modules, imports: &[Import]) -> Vec<String> {
        let Self { module: hidden, fields, from } = self;
        let applies_to = |id: &[String]| id.first().is_some_and(|top| from.contains(top));
        let mut violations = Vec::new();
        for import in imports.iter().filter(|it| applies_to(&it.from) && !it.is_public) {
            if import.to.first() == Some(hidden) {
                violations.push(format!("{} uses the internals of `{hidden}`", import.description));
            }
        }
        for (_, module) in modules.iter().filter(|(id, _)| applies_to(id)) {
            for (field, line) in module.fields.iter().filter(|(name, _)| fields.contains(name)) {
                let file = module.file.display();
                violations
                    .push(format!("{file}:{line}: `.{field}` uses the internals of `{hidden}`"));
            }
        }
        // Otherwise renaming a field would turn its check off without a sign.
        for field in fields {
            if !modules.values().flat_map(|it| &it.fields).any(|(name, _)| name == field) {
                let root = modules[&Vec::new()].file.display();
                violations
                    .push(format!("{root}: `{field}` is in the layers file, but is no field"));
            }
        }
        violations
    }
}

/// For each node, the nodes that it imports, each with one of the imports as an example.
type Graph<'a> = BTreeMap<&'a [String], BTreeMap<&'a [String], &'a Import>>;

/// Finds the import cycles that cross a folder.
///
/// Each folder has a graph, whose nodes are the folder's files and its direct subfolders. A cycle
/// in that graph is a violation if one of its nodes is a subfolder.
pub fn cycles(modules: &Modules, imports: &[Import]) -> Vec<String> {
    let mut graphs: BTreeMap<&[String], Graph<'_>> = BTreeMap::new();
    for import in imports {
        let shared = import.from.iter().zip(&import.to).take_while(|(a, b)| a == b).count();
        let [from, to] = [&import.from, &import.to].map(|id| &id[..id.len().min(shared + 1)]);
        let graph = graphs.entry(&from[..shared]).or_default();
        graph.entry(from).or_default().entry(to).or_insert(import);
    }
    let is_folder = |id: &[String]| {
        let mut files = modules.values().map(|module| &module.file_module);
        modules[id].file.ends_with("mod.rs")
            || files.any(|it| it.len() > id.len() && it.starts_with(id))
    };
    let (mut violations, mut reported) = (Vec::new(), BTreeSet::new());
    for (folder, graph) in &graphs {
        let subfolders = graph.keys().filter(|node| *node != folder && is_folder(node));
        for cycle in subfolders.filter_map(|node| shortest_cycle(graph, node)) {
            let lines: Vec<_> = cycle.iter().map(|import| import.description.as_str()).collect();
            if reported.insert(BTreeSet::from_iter(lines.clone())) {
                violations
                    .push(format!("an import cycle crosses a folder:\n  {}", lines.join("\n  ")));
            }
        }
    }
    violations
}

/// Searches breadth first for a way from `start` back to itself.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a [String]) -> Option<Vec<&'a Import>> {
    let (mut queue, mut seen) = (VecDeque::from([(start, Vec::new())]), BTreeSet::new());
    while let Some((node, way)) = queue.pop_front() {
        for (&next, &import) in graph.get(node).into_iter().flatten() {
            let way = [&way[..], &[import]].concat();
            if next == start {
                return Some(way);
            }
            if seen.insert(next) {
                queue.push_back((next, way));
            }
        }
    }
    None
}
