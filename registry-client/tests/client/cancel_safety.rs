//! Every public call that can be cancelled says in its documentation what that does.

use std::{fs, path::Path};

/// The first lines of the public functions that are async or return a future, and that have no
/// section on cancel safety.
fn undocumented_calls(source: &str) -> Vec<&str> {
    let lines: Vec<&str> = source.lines().map(str::trim).collect();
    let lacks_the_section = |&(index, line): &(usize, &&str)| {
        let returns_a_future = || {
            let signature = lines[index..].iter().find(|line| line.ends_with('{'));
            signature.is_some_and(|end| end.contains("-> impl Future"))
        };
        let above = lines[..index].iter().rev();
        let mut docs = above.take_while(|line| line.starts_with("///") || line.starts_with("#["));
        (line.starts_with("pub async fn ") || line.starts_with("pub fn ") && returns_a_future())
            && !docs.any(|line| *line == "/// # Cancel safety")
    };
    lines.iter().enumerate().filter(lacks_the_section).map(|(_, line)| *line).collect()
}

fn undocumented_calls_below(path: &Path) -> Vec<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| undocumented_calls_below(&entry.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    undocumented_calls(&source).iter().map(|call| format!("{}: {call}", path.display())).collect()
}

#[test]
fn every_public_async_call_documents_its_cancel_safety() {
    let missing = undocumented_calls_below(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(missing.is_empty(), "no `# Cancel safety` section:\n{}", missing.join("\n"));
}

#[test]
fn a_missing_section_is_found() {
    let source = "
        /// # Cancel safety
        pub async fn documented() {}
        /// Reads.
        pub async fn get() {
        }
        pub fn lost(
        ) -> impl Future<Output = ()> {
        }
        pub fn key() -> Key {
        }
    ";
    assert_eq!(undocumented_calls(source), ["pub async fn get() {", "pub fn lost("]);
}
