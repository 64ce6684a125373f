//! Runs the check on a small crate, to which each test adds some code.

use std::{fs, io::Write, process::Command};

const VALID: &[(&str, &str)] = &[
    (
        ".ci/layers.toml",
        "[app]\nlayers = [['commands'], ['high'], ['low']]\nindependent = ['commands']\n",
    ),
    ("app/Cargo.toml", ""),
    (
        "app/src/lib.rs",
        "mod commands; mod high; mod low;
         pub use high::{High, High as Renamed, globbed::*};
         pub use {low::Low, std::fs::File};
         pub mod facade { pub use crate::high::High; }
         pub struct InRoot;",
    ),
    ("app/src/commands/mod.rs", "pub mod get; pub mod put;"),
    ("app/src/commands/get.rs", "use crate::{High, Low};"),
    ("app/src/commands/put.rs", "use crate::low::Low;"),
    ("app/src/high.rs", "pub struct High; pub mod globbed { pub struct Globbed; }"),
    ("app/src/low.rs", "pub struct Low;\n"),
    ("plain/Cargo.toml", ""),
    ("plain/src/main.rs", "mod a; mod b; mod folder; use folder::x::X;"),
    ("plain/src/a.rs", ""),
    ("plain/src/b.rs", ""),
    ("plain/src/folder/mod.rs", "pub mod x; pub mod y; pub mod inner;"),
    ("plain/src/folder/x.rs", ""),
    ("plain/src/folder/y.rs", ""),
    ("plain/src/folder/inner/mod.rs", ""),
];

/// Appends each text to its file, and returns whether the check passed and what it printed.
fn check(additions: &[(&str, &str)]) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in VALID.iter().chain(additions) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }
    let output =
        Command::new(env!("CARGO_BIN_EXE_check-layers")).current_dir(&folder).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_passes(additions: &[(&str, &str)]) {
    assert_eq!(check(additions), (true, String::new()), "{additions:?}");
}

#[track_caller]
fn assert_fails(additions: &[(&str, &str)], message: &str) {
    let (passed, printed) = check(additions);
    assert!(!passed && printed.contains(message), "{additions:?} gave {printed:?}");
}

#[test]
fn imports_from_lower_layers_pass() {
    assert_passes(&[]);
}

#[test]
fn an_import_from_a_higher_layer_fails_in_every_form() {
    for code in [
        "use crate::high::High;",
        "use crate::{low::Low as Own, high::{self}};",
        "use crate::high::*;",
        "use super::high::High;",
        "mod inline { use super::super::high::High; }",
        "use crate::High;",
        "use crate::Renamed;",
        "use crate::Globbed;",
        "use crate::facade::High;",
        "fn f() { use crate::High; }",
        "fn f() { crate::high::High::new(); }",
        "fn f(_: Vec<super::High>) {}",
        "impl crate::High {}",
        "fn f() { select! { x = S { field: crate::High::new() } => {} } }",
        "macro_rules! m { () => { $crate::High }; }",
        "#[arg(value_parser = crate::high::parse)] struct S;",
        "#[serde(with = \"crate::high\")] struct S;",
        "#[cfg(not(test))] use crate::High;",
    ] {
        assert_fails(&[("app/src/low.rs", code)], "imports app/src/high.rs from a higher layer");
    }
}

#[test]
fn a_violation_names_its_file_line_and_path() {
    assert_fails(&[("app/src/low.rs", "use crate::High;")], "app/src/low.rs:2: `crate::High`");
}

#[test]
fn the_root_file_is_above_all_layers() {
    assert_fails(&[("app/src/low.rs", "use crate::InRoot;")], "lib.rs from a higher layer");
    assert_fails(&[("app/src/low.rs", "use crate::*;")], "name the items instead");
}

#[test]
fn docs_strings_tests_and_other_crates_are_ignored() {
    for code in [
        "/// See [`crate::High`] and [this](crate::high::High).\nstruct S;",
        "fn f() { println!(\"crate::High\"); } // crate::High",
        "#[cfg(test)] mod tests { use crate::High; }",
        "use crate::File;",
        "use serde; use other::high::High; fn f(high: u8) { high::g(); serde::h(); }",
    ] {
        assert_passes(&[("app/src/low.rs", code)]);
    }
}

#[test]
fn an_import_between_commands_fails() {
    for code in ["use super::put::Put;", "use crate::commands::{put};", "use super::Reexported;"] {
        assert_fails(&[("app/src/commands/get.rs", code)], "must be independent");
    }
}

/// Hides the internals of `high` from the commands, and adds `code` to one of the commands.
fn with_hidden_module(code: &str) -> [(&str, &str); 4] {
    [
        (
            ".ci/layers.toml",
            "[[app.hidden]]\nmodule = 'high'\nfields = ['inner']\nfrom = ['commands']\n",
        ),
        ("app/src/lib.rs", "pub(crate) use high::InCrate;"),
        ("app/src/high.rs", "fn f(high: High) { high.inner; }"),
        ("app/src/commands/get.rs", code),
    ]
}

#[test]
fn the_internals_of_a_hidden_module_are_refused_in_every_form() {
    for code in [
        "use crate::high::Internal;",
        "use crate::high;",
        "use crate::InCrate;",
        "#[serde(with = \"crate::high::f\")] struct S;",
        "fn f(high: High) { high.inner.call(); }",
        "fn f(High { inner, .. }: High) {}",
        "fn f(high: High) { select! { () = run(high.inner) => {} } }",
    ] {
        assert_fails(&with_hidden_module(code), "uses the internals of `high`");
    }
}

#[test]
fn the_public_items_of_a_hidden_module_may_be_used() {
    for code in ["use crate::Renamed;", "fn f() { High::new().outer; }", "fn f(inner: u8) {}"] {
        assert_passes(&with_hidden_module(code));
    }
}

#[test]
fn a_hidden_module_and_its_fields_must_exist() {
    for rule in [
        "module = 'gone'\nfrom = ['commands']",
        "module = 'high'\nfrom = ['gone']",
        "module = 'high'\nfrom = ['commands']\nfields = ['gone']",
    ] {
        let table = format!("[[app.hidden]]\n{rule}");
        assert_fails(&[(".ci/layers.toml", &table)], "`gone` is in the layers file");
    }
}

#[test]
fn the_layers_must_list_exactly_the_top_level_modules() {
    assert_fails(&[("app/src/lib.rs", "mod new;"), ("app/src/new.rs", "")], "`new` has no layer");
    assert_fails(&[(".ci/layers.toml", "[plain]\nlayers = [['gone']]")], "`gone` is in the layers");
    assert_fails(&[(".ci/layers.toml", "[gone]\nlayers = []")], "folders with no crate");
}

#[test]
fn a_cycle_that_crosses_a_folder_fails_in_a_crate_without_layers() {
    let cycles: [&[_]; 3] = [
        &[
            ("plain/src/a.rs", "use crate::b::B;"),
            ("plain/src/b.rs", "use crate::folder::x::X;"),
            ("plain/src/folder/x.rs", "use crate::a::A;"),
        ],
        // The cycle enters the folder at one file and leaves it at another.
        &[("plain/src/a.rs", "use crate::X;"), ("plain/src/folder/y.rs", "use crate::a::A;")],
        &[
            ("plain/src/folder/mod.rs", "use inner::Inner;"),
            ("plain/src/folder/inner/mod.rs", "use super::Outer;"),
        ],
    ];
    for cycle in cycles {
        assert_fails(cycle, "an import cycle crosses a folder");
    }
}

#[test]
fn a_cycle_among_the_files_of_one_folder_passes() {
    assert_passes(&[
        ("plain/src/a.rs", "use crate::{b::B, folder::x::X};"),
        ("plain/src/b.rs", "use crate::a::A;"),
        ("plain/src/folder/mod.rs", "use x::X;"),
        ("plain/src/folder/x.rs", "use super::{Outer, y::Y};"),
        ("plain/src/folder/y.rs", "use super::x::X;"),
    ]);
}
