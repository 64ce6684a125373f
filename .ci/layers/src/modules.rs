//! Parses a crate, and lists the names that each module defines and the paths that it mentions.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{
    Attribute, Item, UseTree, Visibility,
    visit::{self, Visit},
};

/// The segments of a path. A module is identified by its path from the crate root, which is empty
/// for the root itself.
pub type Segments = Vec<String>;
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The module that the whole file is. It differs from this module for `mod name { ... }`.
    pub file_module: Segments,
    /// The names of the items that are defined here.
    pub items: Vec<String>,
    /// The name and the path of each `use`. The name of a glob import is `*`.
    pub uses: Vec<(String, Segments)>,
    /// The names that the module re-exports with a plain `pub use`.
    pub public_uses: Vec<String>,
    pub mentions: Vec<Mention>,
    /// The name and the line of each field that the code uses, such as `b` in `a.b`.
    pub fields: Vec<(String, usize)>,
}

/// A path in a `use` or in code. The last segment of a glob import is `*`.
pub struct Mention {
    pub path: Segments,
    pub line: usize,
    pub is_reexport: bool,
}

/// Reads the crate whose root is this file. Items marked `#[cfg(test)]` are left out.
pub fn read(root: &Path) -> Result<Modules> {
    let mut modules = Modules::new();
    read_file(&mut modules, &[], root, root.parent().context("the root has no folder")?)?;
    Ok(modules)
}

/// `folder` is where the files of the module's children are.
fn read_file(modules: &mut Modules, id: &[String], file: &Path, folder: &Path) -> Result<()> {
    let name = || file.display().to_string();
    let syntax =
        syn::parse_file(&fs::read_to_string(file).with_context(name)?).with_context(name)?;
    let module = Module { file: file.to_owned(), file_module: id.to_vec(), ..Module::default() };
    read_items(modules, id, module, &syntax.items, folder)
}

fn read_items(
    modules: &mut Modules,
    id: &[String],
    mut module: Module,
    items: &[Item],
    folder: &Path,
) -> Result<()> {
    for item in items {
        let (attributes, name) = attributes_and_name(item);
        if attributes.iter().any(is_cfg_test) {
            continue;
        }
        let Item::Mod(child) = item else {
            module.items.extend(name.map(ToString::to_string));
            module.visit_item(item);
            continue;
        };
        let name = child.ident.to_string();
        let folder = folder.join(&name);
        let id = [id, &[name]].concat();
        if let Some((_, items)) = &child.content {
            let (file, file_module) = (module.file.clone(), module.file_module.clone());
            let inline = Module { file, file_module, ..Module::default() };
            read_items(modules, &id, inline, items, &folder)?;
        } else {
            let file = Some(folder.join("mod.rs")).filter(|file| file.is_file());
            read_file(modules, &id, &file.unwrap_or(folder.with_extension("rs")), &folder)?;
        }
    }
    modules.insert(id.to_vec(), module);
    Ok(())
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, Some(&item.ident)),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (last, rename) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.add_use(path, &tree.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_reexport);
                }
                return;
            }
            UseTree::Name(tree) => (tree.ident.to_string(), None),
            UseTree::Rename(tree) => (tree.ident.to_string(), Some(tree.rename.to_string())),
            UseTree::Glob(_) => ("*".to_owned(), None),
        };
        if last != "self" {
            path.push(last);
        }
        self.uses.extend(rename.or(path.last().cloned()).map(|name| (name, path.clone())));
        let line = syn::spanned::Spanned::span(tree).start().line;
        self.mentions.push(Mention { path, line, is_reexport });
    }

    /// A path of one segment is skipped: it is a local name, or its `use` is already listed.
    fn add_path(&mut self, path: Segments, line: usize) {
        if path.len() > 1 {
            self.mentions.push(Mention { path, line, is_reexport: false });
        }
    }

    /// Finds paths such as `a::b::c` in the arguments of a macro or an attribute, which `syn` does
    /// not parse. Some attributes hold a path in a string: `#[serde(with = "crate::a")]`.
    fn add_tokens(&mut self, tokens: TokenStream, is_attribute: bool) {
        let (mut path, mut line, mut follows_colons) = (Segments::new(), 0, false);
        let tokens = Vec::from_iter(tokens);
        self.add_fields(&tokens);
        for token in tokens {
            match &token {
                TokenTree::Punct(colon) if colon.as_char() == ':' => {
                    follows_colons |= colon.spacing() == Spacing::Joint;
                    continue;
                }
                TokenTree::Ident(_) if follows_colons => {}
                _ => self.add_path(std::mem::take(&mut path), line),
            }
            (line, follows_colons) = (token.span().start().line, false);
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream(), is_attribute),
                TokenTree::Literal(text) if is_attribute => {
                    let text = text.to_string();
                    self.add_path(
                        text.trim_matches('"').split("::").map(Into::into).collect(),
                        line,
                    );
                }
                _ => {}
            }
        }
        self.add_path(path, line);
    }

    /// Finds each name that follows a dot in the arguments of a macro.
    fn add_fields(&mut self, tokens: &[TokenTree]) {
        for pair in tokens.windows(2) {
            if let [TokenTree::Punct(dot), TokenTree::Ident(name)] = pair
                && dot.as_char() == '.'
            {
                self.add_field(name);
            }
        }
    }

    fn add_field(&mut self, name: &syn::Ident) {
        self.fields.push((name.to_string(), name.span().start().line));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let first = self.uses.len();
        self.add_use(Segments::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
        if matches!(item.vis, Visibility::Public(_)) {
            self.public_uses.extend(self.uses[first..].iter().map(|(name, _)| name.clone()));
        }
    }

    fn visit_member(&mut self, member: &syn::Member) {
        if let syn::Member::Named(name) = member {
            self.add_field(name);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let (None, Some(first)) = (path.leading_colon, path.segments.first()) {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string());
            self.add_path(segments.collect(), first.ident.span().start().line);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone(), false);
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.add_tokens(attribute.tokens.clone(), true);
    }

    /// `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
