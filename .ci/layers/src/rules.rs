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
}

impl Layout {
    pub fn check(&self, modules: &Modules, imports: &[Import]) -> Vec<String> {
        let mut violations = Vec::new();
        for (id, module) in modules {
            if id.len() == 1 && module.file_module == *id && self.layer(id).is_none() {
                violations.push(format!("{}: `{}` has no layer", module.file.display(), id[0]));
            }
        }
        for name in self.layers.iter().flatten().chain(&self.independent) {
            if !modules.contains_key(std::slice::from_ref(name)) {
                let root = modules[&Vec::new()].file.display();
                violations
                    .push(format!("{root}: `{name}` is in the layers file, but is no module"));
            }
        }
        for Import { from, to, description } in imports {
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
        violations
    }

    /// The number of a module's layer, counted from the top. The root file is above all layers.
    fn layer(&self, module: &[String]) -> Option<usize> {
        let Some(name) = module.first() else { return Some(0) };
        self.layers.iter().position(|layer| layer.contains(name)).map(|index| index + 1)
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
