//! A `rollkeep` inside another one uses that one's store and settings.

use std::fs;

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::{PASSWORD, USER};
use serde_json::Value;

use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![a_fenced_write_goes_to_the_store_and_namespace_of_its_lock];
pub const WITH_A_PASSWORD: &[Case] = cases![
    a_password_file_is_found_from_another_directory_and_is_not_copied,
    an_inherited_password_is_on_no_command_line_and_in_no_message,
];
pub const ANY_STORE: &[Case] = cases![
    every_command_that_runs_another_passes_its_store_on,
    relative_paths_mean_the_same_files_in_another_directory,
    a_configuration_in_a_named_pipe_is_read_only_once,
    a_child_that_names_a_store_inherits_nothing,
    the_childs_own_settings_win_at_every_depth,
    a_child_keeps_its_own_client_name,
    the_variable_keeps_its_format_and_no_other_is_changed,
];

/// The value of a setting in the output of a line that ends in `rollkeep config`.
fn setting(shell: &Shell, line: &str, key: &str) -> Result<Value> {
    let rows = shell.json(line)?;
    let row = rows.as_array().context("no rows")?.iter().find(|row| row["key"] == key);
    Ok(row.map_or(Value::Null, |row| row["value"].clone()))
}

fn a_fenced_write_goes_to_the_store_and_namespace_of_its_lock(shell: &Shell) -> Result<()> {
    let options =
        format!("--url '{}' --set namespace={}/prod", shell.server.url(), shell.namespace());
    let line =
        format!("unset REGISTRY_URL; rollkeep {options} lock /l -- rollkeep put --fence /k v");
    shell.prints(&line, "")?;
    shell.prints("rollkeep get /prod/k", "v")
}

fn every_command_that_runs_another_passes_its_store_on(shell: &Shell) -> Result<()> {
    let parent = "rollkeep --url sqlite:own.db --set namespace=prod";
    for command in ["register /r v", "once /job --every 1d", "group join /web a"] {
        let name = command.split(' ').next().unwrap_or_default();
        shell.prints(&format!("{parent} {command} -- rollkeep put /from/{name} v"), "")?;
    }
    let check = "--check 'rollkeep put /from/check v' --check-every 1h";
    let _member = shell.start(&format!("{parent} group join /web a {check}"))?;
    let _watch =
        shell.start(&format!("{parent} group watch /web --exec 'rollkeep put /from/exec v'"))?;
    shell.until(&format!("[ \"$({parent} ls /from | xargs)\" = 'check exec group once register' ]"))
}

fn relative_paths_mean_the_same_files_in_another_directory(shell: &Shell) -> Result<()> {
    let folder = shell.path("a b?c%d#e@f");
    fs::create_dir_all(folder.join("below"))?;
    // The variable `REGISTRY_NAMESPACE` wins over this parameter, in the parent and in the child.
    let file = "registry:\n  url: sqlite:own.db?namespace=loses\n  next: sqlite:next.db\n";
    fs::write(folder.join("app.yml"), file)?;
    for parent in [
        "rollkeep --config app.yml",
        "rollkeep --url 'sqlite:own.db?namespace=wins'",
        "rollkeep --url sqlite:file:own.db",
        "REGISTRY_URL=sqlite:own.db rollkeep",
    ] {
        let child = "cd below; rollkeep put --fence /k v && ls";
        let line = format!("unset REGISTRY_URL; cd a\\ b*; {parent} lock /l -- sh -c '{child}'");
        shell.prints(&line, "")?;
    }
    let line = "unset REGISTRY_URL; cd a\\ b*
        rollkeep --config app.yml lock /l -- sh -c 'cd below; rollkeep config --json'";
    let next = setting(shell, line, "next.effective.database")?;
    ensure!(next.as_str().is_some_and(|path| path.ends_with("@f/next.db")), "{next}");
    Ok(())
}

fn a_configuration_in_a_named_pipe_is_read_only_once(shell: &Shell) -> Result<()> {
    let line = "unset REGISTRY_URL; mkfifo app.properties
        echo registry.url=sqlite:own.db > app.properties &
        rollkeep --config app.properties lock /l -- ls own.db";
    shell.prints(line, "own.db\n")?;
    for command in [
        "once /job --every 1d -- true",
        "register /r v -- true",
        "group join /web a -- true",
        "import exported",
    ] {
        let line = format!(
            "unset REGISTRY_URL; rollkeep --url sqlite:own.db export > exported
            echo registry.url=sqlite:own.db > app.properties &
            rollkeep --config app.properties {command}"
        );
        shell.run(0, &line)?;
    }
    shell.fails(2, "rollkeep --config absent.yml lock /l -- echo ran", &["absent.yml"])
}

fn a_child_that_names_a_store_inherits_nothing(shell: &Shell) -> Result<()> {
    fs::write(shell.path("child.yml"), "registry.url: sqlite:child.db")?;
    let parent = "unset REGISTRY_URL; rollkeep --url sqlite:parent.db --set namespace=prod lock /l";
    for (number, child) in [
        "rollkeep --url sqlite:child.db",
        "rollkeep --config child.yml",
        "rollkeep --set url=sqlite:child.db",
        "env REGISTRY_URL=sqlite:child.db rollkeep",
    ]
    .into_iter()
    .enumerate()
    {
        shell.prints(&format!("{parent} -- {child} put /{number} v"), "")?;
    }
    shell.prints("rollkeep --url sqlite:child.db ls", "0\n1\n2\n3\n")
}

fn the_childs_own_settings_win_at_every_depth(shell: &Shell) -> Result<()> {
    let parent = "rollkeep --url 'sqlite:own.db?namespace=outer' --set request-timeout=77s \
                  --set hikari-config.maximum-pool-size=7 lock /l --";
    for (child, key, expected) in [
        ("rollkeep --set namespace=own", "namespace", "own"),
        ("rollkeep --set namespace=own", "request-timeout", "77s"),
        ("rollkeep --set maximum-pool-size=3", "maximum-pool-size", "3"),
        ("env REGISTRY_NAMESPACE=script REGISTRY_TLS_OF_OTHERS=1 rollkeep", "namespace", "script"),
        ("env REGISTRY_NAMESPACE=script rollkeep --set namespace=own", "namespace", "own"),
        ("rollkeep --set namespace=middle register /r v -- rollkeep", "namespace", "middle"),
        ("env REGISTRY_NAMESPACE=script rollkeep lock /l -- rollkeep", "namespace", "script"),
        ("rollkeep lock /m -- rollkeep lock /n -- rollkeep", "request-timeout", "77s"),
    ] {
        let value = setting(shell, &format!("{parent} {child} config --json"), key)?;
        ensure!(value == expected, "`{child}` has the {key} {value}");
    }
    Ok(())
}

fn a_child_keeps_its_own_client_name(shell: &Shell) -> Result<()> {
    for options in ["--set client-name=outer", "--url 'sqlite:own.db?clientName=outer'"] {
        let line = format!("rollkeep {options} lock /l -- rollkeep lock /m -- rollkeep clients");
        let clients = shell.run(0, &line)?.stdout();
        ensure!(clients.lines().count() == 3 && clients.matches("outer").count() == 1, clients);
    }
    Ok(())
}

fn the_variable_keeps_its_format_and_no_other_is_changed(shell: &Shell) -> Result<()> {
    let written = r#"{"file":null,"settings":[["url","memory:"],["namespace","prod"]],"variables":{"user":3826002220}}"#;
    let line = "unset REGISTRY_URL REGISTRY_NAMESPACE; export REGISTRY_USER=a; env | sort > before
        rollkeep --url memory: --set namespace=prod register /r v -- env | sort | comm -3 before -";
    shell.prints(line, &format!("\tROLLKEEP_PARENT={written}\n"))?;

    let later_release = written.replacen('{', r#"{"more":1,"#, 1);
    let line = format!(
        "unset REGISTRY_URL REGISTRY_NAMESPACE; ROLLKEEP_PARENT='{later_release}' rollkeep config --json"
    );
    ensure!(setting(shell, &line, "namespace")? == "prod");
    shell.fails(2, "ROLLKEEP_PARENT=nonsense rollkeep ls", &["ROLLKEEP_PARENT", "unset"])
}

fn a_password_file_is_found_from_another_directory_and_is_not_copied(shell: &Shell) -> Result<()> {
    let url = shell.server.url().replace(&format!("{USER}:{PASSWORD}@"), &format!("{USER}@"));
    let file = format!("registry.url={url}\nregistry.password-file=password\n");
    fs::write(shell.path("app.properties"), file)?;
    fs::write(shell.path("password"), PASSWORD)?;
    let parent = "unset REGISTRY_URL; rollkeep --config app.properties lock /l --";
    let job = shell.run(0, &format!("{parent} sh -c 'cd /; rollkeep put --fence /k v && env'"))?;
    ensure!(job.stdout().contains("ROLLKEEP_PARENT") && !job.stdout().contains(PASSWORD));
    // The child's own password wins over the parent's file.
    shell.fails(2, &format!("{parent} env REGISTRY_PASSWORD=wrong rollkeep ls"), &["password"])
}

fn an_inherited_password_is_on_no_command_line_and_in_no_message(shell: &Shell) -> Result<()> {
    let child = r#"
        ps -ww -o args= -p $PPID -p $$
        rollkeep -vv put --fence /k v && rollkeep config || exit
        ROLLKEEP_PARENT=$(echo "$ROLLKEEP_PARENT" | sed 's/\["url",\([^]]*\)\]/\1/') rollkeep ls
        [ $? = 2 ]"#;
    fs::write(shell.path("child.sh"), child)?;
    let line =
        "url=$REGISTRY_URL; unset REGISTRY_URL; rollkeep -vv --url $url lock /l -- sh child.sh";
    let job = shell.run(0, line)?;
    let shown = job.stdout() + &job.stderr();
    ensure!(shown.contains("supervisor") && shown.contains("ROLLKEEP_PARENT"), shown);
    ensure!(!shown.contains(PASSWORD), shown);
    Ok(())
}
