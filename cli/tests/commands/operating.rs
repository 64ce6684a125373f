//! `locks`, `unlock`, `top`, `export`, `import` and `migrate`.

use std::io::Write;

use anyhow::{Result, ensure};
use rollkeep::{Client, Config};
use rustix::process::Signal;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{Case, cases, shell::Shell};

pub const CASES: &[Case] = cases![
    a_forced_unlock_deposes_the_holder_for_the_waiter,
    an_export_comes_back_whole_with_higher_versions,
    migrate_takes_a_running_registration_along,
    a_dry_run_of_an_import_tells_what_the_import_then_does,
];
pub const ANY_STORE: &[Case] = cases![
    a_forced_unlock_frees_one_permit_of_a_semaphore,
    import_checks_everything_before_it_writes,
    import_refuses_a_line_of_a_pipe_as_it_arrives,
    a_killed_import_leaves_no_file,
    slips_that_would_cost_data_are_caught
];
pub const ON_A_TERMINAL: &[Case] =
    cases![top_shows_the_cluster_until_q, top_ends_with_its_terminal_although_hang_ups_are_ignored];

fn a_forced_unlock_deposes_the_holder_for_the_waiter(shell: &Shell) -> Result<()> {
    let mut holder = shell.start("rollkeep --set client-name=first lock /a/l -- sleep 600")?;
    shell.until("rollkeep locks | grep -q holds")?;
    let mut waiter = shell.start("rollkeep --set client-name=second lock /a/l -- true")?;
    shell.until("rollkeep locks /a | grep -q waits")?;
    let rows = shell.json("rollkeep --json locks /a/l")?;
    let seen =
        [0, 1].map(|index| json!([rows[index]["lock"], rows[index]["state"], rows[index]["who"]]));
    ensure!(
        seen == [json!(["/a/l", "holds", "first"]), json!(["/a/l", "waits", "second"])],
        "{rows}"
    );
    shell.prints("rollkeep --json locks /b", "[]\n")?;
    shell.run(2, "rollkeep unlock /a/l")?;
    shell.run(0, "rollkeep unlock /a/l --force | grep 'deposed.*first'")?;
    holder.ends_with(3)?;
    waiter.ends_with(0)?;
    shell.fails(1, "rollkeep unlock /a/l --force", &["nobody holds"])
}

fn a_forced_unlock_frees_one_permit_of_a_semaphore(shell: &Shell) -> Result<()> {
    let config = Config::from(shell.server.url()).without_environment();
    let runtime = Runtime::new()?;
    let (client, permits) = runtime.block_on(async {
        let client = Client::connect(config.set("namespace", shell.namespace())).await?;
        let semaphore = client.semaphore("/exports", 2);
        let permits = [semaphore.acquire().await?, semaphore.acquire().await?];
        anyhow::Ok((client, permits))
    })?;
    shell.prints("rollkeep locks /exports | grep -c holds", "2\n")?;
    shell.run(0, "rollkeep unlock /exports --force")?;
    let left = runtime.block_on(client.lock("/exports").queue())?;
    ensure!(left.iter().map(|it| it.token).eq([permits[1].token()]), "{left:?}");
    Ok(runtime.block_on(client.close())?)
}

fn an_export_comes_back_whole_with_higher_versions(shell: &Shell) -> Result<()> {
    shell.run(
        0,
        r"rollkeep raise-revision 9000000000 && rollkeep put /a 负载 && rollkeep put /a/empty ''",
    )?;
    shell.run(0, r"printf '\377\000\n' | tee bytes | rollkeep put /b/bytes -")?;
    shell.run(0, "rollkeep register /alive x -- rollkeep export > all.jsonl")?;
    shell.run(0, r#"grep -Fx '{"key":"/a","value":"负载"}' all.jsonl"#)?;
    let copy = r#"rollkeep --set "namespace=${REGISTRY_NAMESPACE}_copy""#;
    let first = shell.json(&format!("{copy} --json import all.jsonl"))?;
    ensure!(first == json!({"entries": 3, "unchanged": 0, "written": 3}), "{first}");
    shell.prints(&format!("{copy} ls -r"), "/a\n/a/empty\n/b/bytes\n")?;
    shell.run(0, &format!("{copy} get /b/bytes | cmp - bytes"))?;
    let versions = [copy, "rollkeep"].map(|it| shell.json(&format!("{it} --json get /b/bytes")));
    let [copied, original] = versions.map(|entry| entry.ok().and_then(|it| it["version"].as_u64()));
    ensure!(copied > original && original.is_some(), "{copied:?} after {original:?}");

    shell.run(0, &format!("{copy} put /a changed && {copy} rm /b/bytes"))?;
    shell.fails(1, &format!("{copy} import all.jsonl"), &["/a has another value"])?;
    let again = shell.json(&format!("cat all.jsonl | {copy} --json import --overwrite"))?;
    ensure!(again == json!({"entries": 3, "unchanged": 1, "written": 2}), "{again}");
    shell.prints(&format!("{copy} get /a"), "负载")
}

fn a_dry_run_of_an_import_tells_what_the_import_then_does(shell: &Shell) -> Result<()> {
    let lines = [
        r#"{"rollkeep_export":1}"#,
        r#"{"key":"/new","value":"1"}"#,
        r#"{"key":"/other","value":"2"}"#,
        r#"{"key":"/same","value":"3"}"#,
        r#"{"end_revision":9000000000000}"#,
    ];
    std::fs::write(shell.path("in"), lines.join("\n"))?;
    shell.run(0, "rollkeep put /other old && rollkeep put /same 3")?;
    let holder = shell.start("rollkeep lock /lock -- sh -c 'echo held; exec sleep 600'")?;
    holder.shows("held")?;
    let session = shell.json("rollkeep locks --json")?[0]["session"].take();
    let holder_is_listed = format!("rollkeep clients | grep {session}");
    let before = shell.run(0, "rollkeep ls -rl")?.stdout();

    let refused = shell.run(1, "rollkeep import --dry-run in")?;
    ensure!(refused.stdout().starts_with("create /new\nrefuse /other\n"), refused.stdout());
    ensure!(refused.stderr() == shell.run(1, "rollkeep import in")?.stderr(), refused.stderr());
    shell.prints(
        "rollkeep import --dry-run --overwrite < in",
        "create /new\nupdate /other\n1 to create, 1 to update, 0 refused, 1 already there\n\
         the store's clients would lose their locks, because its versions must be raised\n",
    )?;
    shell.prints("rollkeep ls -rl", &before)?;
    shell.run(0, &holder_is_listed)?;

    let done = shell.json("rollkeep --json import --overwrite in")?;
    ensure!(done == json!({"entries": 3, "unchanged": 1, "written": 2}), "{done}");
    // Its record is gone at once. An idle client takes up to a session timeout to notice that.
    shell.run(1, &holder_is_listed)?;
    let plan = shell.json("rollkeep --json import --dry-run in")?;
    let nothing = json!({"created": [], "updated": [], "refused": [], "unchanged": 3, "ends_sessions": false});
    ensure!(plan == nothing, "{plan}");
    Ok(())
}

fn import_checks_everything_before_it_writes(shell: &Shell) -> Result<()> {
    let (header, entry, end) =
        (r#"{"rollkeep_export":1}"#, r#"{"key":"/a","value":"é"}"#, r#"{"end_revision":7}"#);
    let faulty: [(&[&str], &[&str]); 8] = [
        (&[], &["empty"]),
        (&[entry, end], &["line 1", "rollkeep_export"]),
        (&[header, entry], &["cut short"]),
        (&[header, entry, r#"{"key":"/b","val"#], &["line 3"]),
        (&[header, entry, r#"{"key":"/b"}"#, end], &["line 3", "value"]),
        (&[header, entry, r#"{"key":"/b/..","value":""}"#, end], &["line 3", ".."]),
        (&[header, entry, "", entry, end], &["line 4", "line 2"]),
        (&[header, entry, end, header, end], &["line 4", "after"]),
    ];
    for (lines, words) in faulty {
        std::fs::write(shell.path("in"), lines.join("\n"))?;
        shell.fails(2, "rollkeep import in", words)?;
    }
    shell.fails(3, r#"echo '{"rollkeep_export":2}' | rollkeep import"#, &["format 2"])?;
    shell.fails(2, "rollkeep import missing", &["missing"])?;
    shell.prints("rollkeep ls", "")?;

    let as_windows_saves_it = format!("\u{feff}{header}\r\n{entry}\r\n{end}\r\n\r\n");
    let utf_16 = as_windows_saves_it.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf_16, as_windows_saves_it.into_bytes()] {
        std::fs::write(shell.path("in"), bytes)?;
        shell.run(0, "rollkeep import in")?;
        shell.prints("rollkeep get /a && rollkeep rm /a", "é")?;
    }
    Ok(())
}

fn import_refuses_a_line_of_a_pipe_as_it_arrives(shell: &Shell) -> Result<()> {
    const LIMIT: usize = 4 << 20;
    let start = "{\"rollkeep_export\":1}\n{\"key\":\"/a\",\"value\":\"1\"}\n";
    for file in ["-", "/dev/stdin"] {
        for (line, problem) in [
            ("x".repeat(LIMIT + 1), "4 MiB"),
            (" ".repeat(LIMIT) + "\n", "blank lines"),
            ("{}\n".into(), "a key"),
        ] {
            // The pipe stays open, so the command cannot wait for its end.
            let mut import = shell.start(&format!("rollkeep import {file}"))?;
            import.stdin()?.write_all(format!("{start}{line}").as_bytes())?;
            import.ends_with(2)?;
            let message = import.stderr();
            ensure!(message.contains("line 3") && message.contains(problem), message);
        }
    }
    let end = r#"{"end_revision":7}"#;
    std::fs::write(shell.path("in"), format!("{start}{end}{}\n", " ".repeat(LIMIT - end.len())))?;
    shell.run(0, "cat in | rollkeep import")?;
    shell.prints("rollkeep get /a", "1")
}

fn a_killed_import_leaves_no_file(shell: &Shell) -> Result<()> {
    std::fs::create_dir(shell.path("temporary"))?;
    let mut import = shell.start("env TMPDIR=temporary rollkeep import")?;
    // More than a pipe holds, so the command has copied most of it when this write ends.
    let entries: String =
        (0..20_000).map(|n| format!("{{\"key\":\"/{n}\",\"value\":\"\"}}\n")).collect();
    import.stdin()?.write_all(format!("{{\"rollkeep_export\":1}}\n{entries}").as_bytes())?;
    import.signal(Signal::KILL)?;
    ensure!(import.status()?.is_none());
    shell.prints("ls -A temporary", "")
}

fn slips_that_would_cost_data_are_caught(shell: &Shell) -> Result<()> {
    shell.fails(2, "rollkeep migrate --to memory:", &["memory"])?;
    shell.fails(2, "rollkeep migrate", &["--to", "registry.next"])?;
    shell.run(2, "rollkeep lock /lock --timeout 5 -- true 2> said")?;
    shell.run(0, "grep '5s or 5ms' said")?;
    shell.run(0, "rollkeep export 2>&1 >/dev/null | grep 'no persistent entry'")?;
    shell.run(0, "rollkeep --set namespace=prod put --set request-timeout=30s /a x")?;
    shell.prints("rollkeep get --set namespace=prod /a && rollkeep ls", "x")?;
    shell.fails(2, "rollkeep --url memory: ls --config app.yml", &["--url", "--config"])
}

fn migrate_takes_a_running_registration_along(shell: &Shell) -> Result<()> {
    let (migrate, target) = (
        "rollkeep migrate --to sqlite:new.db",
        "env -u REGISTRY_NAMESPACE rollkeep --url sqlite:new.db",
    );
    shell.run(0, "rollkeep put /setting kept")?;
    let refused = format!("rollkeep --set client-name=unaware register /old x -- {migrate}");
    shell.fails(1, &refused, &["unaware", "registry.next"])?;
    let _node = shell.start("env REGISTRY_NEXT=sqlite:new.db rollkeep register /node alive")?;
    shell.until("rollkeep get /node")?;
    shell.run(0, &format!("{migrate} --dry-run | grep checked && rollkeep get /setting"))?;
    shell.run(0, "REGISTRY_NEXT=sqlite:new.db rollkeep migrate | grep completed")?;
    shell.until(&format!("{target} get /node"))?;
    shell.prints(&format!("{target} get /setting"), "kept")?;
    shell.fails(2, "rollkeep put /setting late", &["has moved"])
}

fn top_shows_the_cluster_until_q(shell: &Shell) -> Result<()> {
    use std::io::Write;

    shell.fails(2, "rollkeep top", &["terminal"])?;
    let _holder = shell.start("rollkeep --set client-name=Zorro lock /l -- sleep 600")?;
    let mut top = shell.start("script -qec 'stty cols 120 rows 40; rollkeep top' /dev/null")?;
    top.shows("holds")?;
    top.shows("Zorro")?;
    shell.run(0, "rollkeep put /k WXYZ")?;
    top.shows("WXYZ")?;
    top.stdin()?.write_all(b"q")?;
    top.ends_with(0)
}

fn top_ends_with_its_terminal_although_hang_ups_are_ignored(shell: &Shell) -> Result<()> {
    let session = "trap '' HUP; stty cols 120 rows 40; rollkeep top; touch ended";
    let terminal = shell.start(&format!("script -qec \"{session}\" /dev/null"))?;
    terminal.shows("Keys")?;
    drop(terminal);
    shell.until("test -e ended")
}
