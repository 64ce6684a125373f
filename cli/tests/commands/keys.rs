//! `put`, `get`, `ls`, `rm` and `raise-revision`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![
    a_value_comes_back_byte_for_byte,
    a_failed_condition_is_a_no,
    keys_are_listed_and_removed,
    a_raised_revision_lifts_versions_and_tokens,
    a_key_with_a_time_to_live_outlives_its_writer_and_expires,
];

fn a_value_comes_back_byte_for_byte(shell: &Shell) -> Result<()> {
    shell.prints("rollkeep put a//b/ -1 && rollkeep get /a/b", "-1")?;
    shell.prints("rollkeep put /empty '' && rollkeep get /empty", "")?;
    shell.fails(1, "rollkeep get /a", &["/a does not exist"])?;
    shell.prints(
        "head -c 524288 /dev/urandom > big; rollkeep put /big - < big && rollkeep get /big | cmp - big",
        "",
    )?;
    let put = shell.json(r"printf '\377\n' | rollkeep --json put /binary -")?;
    let version = &put["version"];
    let expected = json!({
        "key": "/binary", "value_base64": "/wo=", "version": version, "created": version, "owner": null
    });
    ensure!(shell.json("rollkeep get /binary --json")? == expected);
    Ok(())
}

fn a_failed_condition_is_a_no(shell: &Shell) -> Result<()> {
    let version = &shell.json("rollkeep put --json --if-absent /k first")?["version"];
    shell.fails(1, "rollkeep put --if-absent /k again", &["/k", "exists"])?;
    shell.prints(&format!("rollkeep put --if-version {version} /k second"), "")?;
    shell.fails(1, &format!("rollkeep put --if-version {version} /k third"), &["/k", "version"])?;
    shell.prints("rollkeep get /k", "second")
}

fn keys_are_listed_and_removed(shell: &Shell) -> Result<()> {
    shell.prints("for key in a/b/c a/d a/b-x ab; do rollkeep put $key 123; done", "")?;
    shell.prints("rollkeep ls", "a\nab\n")?;
    shell.prints("rollkeep ls --json /a", "[\"b\",\"b-x\",\"d\"]\n")?;
    shell.prints("rollkeep ls -r /a", "/a/b-x\n/a/b/c\n/a/d\n")?;
    let tree = "/\n├── a\n│   ├── b\n│   │   └── c\n│   ├── b-x\n│   └── d\n└── ab\n";
    shell.prints("rollkeep ls --tree", tree)?;
    shell
        .prints("rollkeep ls -l | awk '{ print $1, $3, $4 }'", "OWNER SIZE KEY\n- - a\n- 3 ab\n")?;

    shell.run(0, r"printf '1\n\033\377' | rollkeep put /a/d -")?;
    let escaped = r"1\n\u{1b}\xff";
    shell.prints("rollkeep ls --values /a", &format!("b\nb-x 123\nd {escaped}\n"))?;
    shell.prints("rollkeep ls --tree --values /a/b", "/a/b\n└── c 123\n")?;
    shell.prints(
        "rollkeep ls -rl --values /a | awk '{ print $3, $4, $5 }'",
        &format!("SIZE KEY VALUE\n3 /a/b-x 123\n3 /a/b/c 123\n4 /a/d {escaped}\n"),
    )?;
    let rows = shell.json("rollkeep ls --json --values /a")?;
    ensure!(rows[0] == json!({"key": "/a/b", "owner": null, "version": null, "size": null}));
    ensure!(rows[1]["value"] == "123" && rows[2]["value_base64"] == "MQob/w==", "{rows}");

    shell.fails(2, "rollkeep rm /a", &["descendants", "-r"])?;
    shell.fails(2, "rollkeep rm -r \"$UNSET\"", &["empty"])?;
    shell.prints("rollkeep rm /a/d && rollkeep rm /a/d", "")?;
    ensure!(shell.json("rollkeep rm -r --json /a")?["deleted"] == 2);
    shell.prints("rollkeep ls -r", "/ab\n")
}

fn a_raised_revision_lifts_versions_and_tokens(shell: &Shell) -> Result<()> {
    shell.run(0, "rollkeep raise-revision 9000000000000")?;
    let version = shell.json("rollkeep put --json /k v")?["version"].as_u64();
    let token = shell.json("rollkeep lock /lock -- printenv ROLLKEEP_FENCING_TOKEN")?.as_u64();
    ensure!(version.min(token) > Some(9_000_000_000_000), "{version:?} {token:?}");
    Ok(())
}

fn a_key_with_a_time_to_live_outlives_its_writer_and_expires(shell: &Shell) -> Result<()> {
    let watch = shell.start("rollkeep watch --json /flag")?;
    watch.shows("synced")?;
    let version = &shell.json("rollkeep --json put /flag on --ttl 1h --if-absent")?["version"];
    watch.shows(r#""owner":"ffffffffffffffff","has_ttl":true}"#)?;
    for entry in
        [shell.json("rollkeep get --json /flag")?, shell.json("rollkeep ls -l --json")?[0].take()]
    {
        let is_nearly_an_hour = |left| (3_000_000..=3_600_000).contains(&left);
        ensure!(entry["has_ttl"] == true && entry["version"] == *version, "{entry}");
        ensure!(entry["ttl_ms"].as_u64().is_some_and(is_nearly_an_hour), "{entry}");
    }
    shell.run(0, "rollkeep ls -l | grep -E '^ttl:(1h|5[0-9]m[0-9s]*) .* flag$'")?;
    shell.run(0, "rollkeep export > exported && ! grep flag exported")?;

    shell.fails(1, "rollkeep put /flag again --ttl 1h --if-absent", &["exists"])?;
    shell.fails(2, "rollkeep put /flag/below x", &["ephemeral"])?;
    shell.fails(2, "rollkeep put /flag x --ttl 0", &["time to live"])?;
    shell.prints(
        &format!(
            "rollkeep lock /lock -- sh -c 'echo $ROLLKEEP_FENCE > fence
                rollkeep put /flag fenced --ttl 1h --fence --if-version {version}'"
        ),
        "",
    )?;
    let late = "ROLLKEEP_FENCE=$(cat fence) rollkeep put /flag late --ttl 1h --fence";
    shell.fails(3, late, &["no longer held"])?;
    shell.prints("rollkeep get /flag", "fenced")?;

    shell.prints("rollkeep put /flag brief --ttl 1s", "")?;
    watch.shows(r#"{"event":"removed","key":"/flag""#)?;
    shell.fails(1, "rollkeep get /flag", &["does not exist"])
}
