//! Works out which file of the crate each path refers to.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::modules::{Modules, Segments};

/// How many `use` items are followed for one path. Without a limit, `use serde;` would never end,
/// because it looks like a `use` of itself.
const MAX_DEPTH: usize = 8;

/// One file's import of another. Both files are identified by their module.
pub struct Import {
    pub from: Segments,
    pub to: Segments,
    /// Whether the item is imported by the name under which the root file makes it public.
    pub is_public: bool,
    /// The file, the line and the path, for messages.
    pub description: String,
}

/// What a path refers to.
enum Target<'m> {
    Module(&'m Segments),
    ItemIn(&'m Segments),
    /// An item that was reached through a `pub use` in the root file.
    PublicItemIn(&'m Segments),
}

/// For each pair of files where the first mentions the second, returns one import of a public item
/// and one of any other item, if there are such imports.
pub fn resolve_all(modules: &Modules) -> Result<Vec<Import>> {
    let mut imports = BTreeMap::new();
    for (id, module) in modules {
        let from = &module.file_module;
        // A re-export in the root file counts as an import by the modules that use it.
        for mention in module.mentions.iter().filter(|it| !(it.is_reexport && from.is_empty())) {
            let Some(target) = resolve(modules, id, &mention.path, 0) else { continue };
            let is_public = matches!(target, Target::PublicItemIn(_));
            let (Target::Module(to) | Target::ItemIn(to) | Target::PublicItemIn(to)) = target;
            let to = &modules[to].file_module;
            let path = mention.path.join("::");
            let description = format!("{}:{}: `{path}`", module.file.display(), mention.line);
            if from != to {
                ensure!(
                    !(to.is_empty() && path.ends_with('*')),
                    "{description} hides which modules are imported: name the items instead"
                );
                imports.entry((from.clone(), to.clone(), is_public)).or_insert(description);
            }
        }
    }
    Ok(imports
        .into_iter()
        .map(|((from, to, is_public), description)| Import { from, to, is_public, description })
        .collect())
}

/// Resolves a path that is written in the module `origin`. Returns `None` if it leads out of the
/// crate.
fn resolve<'m>(
    modules: &'m Modules,
    origin: &'m Segments,
    path: &[String],
    depth: usize,
) -> Option<Target<'m>> {
    let module = |id: &[String]| modules.get_key_value(id).map(|(id, _)| Target::Module(id));
    let mut target = Target::Module(origin);
    for (index, name) in path.iter().enumerate() {
        let Target::Module(current) = target else { break };
        target = match name.as_str() {
            "crate" => module(&[])?,
            "super" => module(current.split_last()?.1)?,
            "self" | "*" => Target::Module(current),
            _ => match module(&[current, std::slice::from_ref(name)].concat()) {
                Some(child) => child,
                // A `use` is followed only in the module of the path and in the root file.
                None if index == 0 || modules[current].file_module.is_empty() => {
                    look_up(modules, current, name, depth)?
                }
                None => Target::ItemIn(current),
            },
        };
    }
    Some(target)
}

/// Finds a name that a module defines, or imports with `use`.
fn look_up<'m>(
    modules: &'m Modules,
    id: &'m Segments,
    name: &String,
    depth: usize,
) -> Option<Target<'m>> {
    let module = &modules[id];
    if module.items.contains(name) {
        return Some(Target::ItemIn(id));
    }
    if depth == MAX_DEPTH {
        return None;
    }
    if let Some((_, path)) = module.uses.iter().find(|(bound, _)| bound == name) {
        return match resolve(modules, id, path, depth + 1)? {
            Target::ItemIn(owner) if id.is_empty() && module.public_uses.contains(name) => {
                Some(Target::PublicItemIn(owner))
            }
            target => Some(target),
        };
    }
    module.uses.iter().filter(|(bound, _)| bound == "*").find_map(|(_, glob)| {
        let Target::Module(source) = resolve(modules, id, glob, depth + 1)? else { return None };
        resolve(modules, source, std::slice::from_ref(name), depth + 1)
    })
}
