//! The variables and the password file that PostgreSQL's own tools read.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Authority, DATABASE, Kind, PASSWORD, Port, Setup, USER};

use crate::{Case, Shell, cases, offline::effective};

pub const CASES: &[Case] = cases![
    variables_never_change_the_place_that_a_url_names,
    variables_fill_in_a_url_without_a_host,
    a_variable_that_asks_for_safety_is_honoured_or_refused,
    the_password_comes_from_pgpass,
    pgpass_is_used_on_a_socket,
    the_systems_authorities_are_trusted_on_request,
    files_with_no_end_are_refused,
];

fn variables_never_change_the_place_that_a_url_names(shell: &Shell) -> Result<()> {
    let nobody = Port::free()?;
    let stray = format!(
        "PGHOST=$PWD PGHOSTADDR=127.0.0.2 PGPORT={} PGDATABASE=other PGOPTIONS=-csearch_path=other",
        nobody.address().port()
    );
    let named = format!("{stray} rollkeep --url \"$REGISTRY_URL?schema=public\"");
    shell.run(0, &format!("{named} put /k v"))?;
    ensure!(shell.run(0, "rollkeep get /k")?.stdout().trim() == "v");

    let place = format!("{} {DATABASE}", shell.server.setup().address());
    ensure!(effective(shell, &named)? == format!("{place} public"));
    ensure!(
        effective(shell, "PGOPTIONS=-csearch_path=Foo,bar rollkeep")? == format!("{place} foo")
    );
    // With no schema named, the server goes by PGOPTIONS.
    ensure!(effective(shell, &format!("{stray} rollkeep"))? == format!("{place} other"));
    for (command, cause) in [("put /k v", "no schema"), ("get /k", "\"other\" does not exist")] {
        let said = shell.run(0, &format!("{stray} rollkeep {command} 2>&1; true"))?.stdout();
        ensure!(said.contains(cause), "{command}: {said}");
    }
    Ok(())
}

fn variables_fill_in_a_url_without_a_host(shell: &Shell) -> Result<()> {
    let (port, url) = (shell.server.setup().address().port(), shell.server.url_at(""));
    shell.run(0, &format!("PGHOST=127.0.0.1 PGPORT={port} rollkeep --url {url} put /k v"))?;
    ensure!(shell.run(0, "rollkeep get /k")?.stdout().trim() == "v");
    Ok(())
}

fn a_variable_that_asks_for_safety_is_honoured_or_refused(shell: &Shell) -> Result<()> {
    let said = shell.run(0, "PGSSLMODE=require rollkeep ls 2>&1; true")?.stdout();
    ensure!(said.contains("does not support TLS"), "{said}");
    for (query, demands_tls) in [
        ("ssl", true),
        ("ssl=1", true),
        ("requiressl=1", true),
        ("ssl=0", false),
        ("requiressl=0", false),
        ("ssl=", false),
    ] {
        let line =
            format!("rollkeep --url \"$REGISTRY_URL?{query}\" put /k v 2>&1 && echo done; true");
        let said = shell.run(0, &line)?.stdout();
        ensure!(
            said.contains(if demands_tls { "does not support TLS" } else { "done" }),
            "{query}: {said}"
        );
    }
    shell.fails(2, "PGSSLMODE=requier rollkeep ls", &["PGSSLMODE", "verify-full"])?;
    shell.fails(2, "PGCHANNELBINDING=require rollkeep ls", &["PGCHANNELBINDING", "verify-full"])?;
    let overridden = "rollkeep --url \"$REGISTRY_URL?channel_binding=prefer\" put /k v";
    shell.run(0, &format!("PGCHANNELBINDING=require {overridden}")).map(drop)
}

fn the_password_comes_from_pgpass(shell: &Shell) -> Result<()> {
    let url = shell.server.url().replace(&format!(":{PASSWORD}"), "");
    let port = shell.server.setup().address().port();
    let lines = format!(
        "# hosts\r\n*:*:other:*:wrong\r\n127.0.0.1:{port}:*:{USER}:{PASSWORD}\r\n*:*:*:*:wrong\r\n"
    );
    let file = shell.path(".pgpass");
    fs::write(&file, lines)?;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600))?;
    let said = |variables: &str, query: &str| {
        let line =
            format!("{variables} rollkeep --url '{url}{query}' put /k v 2>&1 && echo done; true");
        anyhow::Ok(shell.run(0, &line)?.stdout())
    };
    for (variables, query) in [
        ("HOME=$PWD", ""),
        ("HOME=$PWD/none PGPASSFILE=.pgpass", ""),
        ("HOME=$PWD/none PGPASSFILE=none", "?passfile=.pgpass"),
    ] {
        let said = said(variables, query)?;
        ensure!(said.ends_with("done\n"), "{variables} {query}: {said}");
    }
    ensure!(said("HOME=$PWD PGPASSWORD=wrong", "")?.contains("authentication failed"));
    ensure!(said("HOME=$PWD", "?password=wrong")?.contains("authentication failed"));
    ensure!(said("HOME=$PWD/none", "")?.contains("the password file was searched"));
    ensure!(said("HOME=$PWD", "?passfile=none")?.contains("password file none"));

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
    let open_to_all = said("HOME=$PWD", "")?;
    ensure!(open_to_all.contains("chmod 600") && !open_to_all.contains("done"), "{open_to_all}");
    Ok(())
}

fn pgpass_is_used_on_a_socket(_: &Shell) -> Result<()> {
    let setup = Setup::new(Kind::Postgres)?;
    let (folder, port) = (setup.data().display().to_string(), setup.address().port());
    let access =
        setup.sandbox().write("hba.conf", "local all all md5\nhost all all 127.0.0.0/8 md5")?;
    let setup =
        setup.option("unix_socket_directories", &folder).option("hba_file", access.display());
    let shell = Shell::on(Arc::new(setup.start()?), "")?;
    let file = shell.path(".pgpass");
    fs::write(&file, format!("127.0.0.1:*:*:*:wrong\n{folder}:{port}:*:{USER}:{PASSWORD}\n"))?;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600))?;
    let url = shell.server.url_at("").replace(&format!(":{PASSWORD}"), "");
    shell
        .run(0, &format!("HOME=$PWD rollkeep --url '{url}?host={folder}&port={port}' ls"))
        .map(drop)
}

fn the_systems_authorities_are_trusted_on_request(_: &Shell) -> Result<()> {
    let (authority, setup) = (Authority::new("ours")?, Setup::new(Kind::Postgres)?);
    let identity = authority.issue("db", &["localhost"])?;
    let certificate = setup.sandbox().write("db.pem", &identity.certificate)?;
    let key = setup.sandbox().write("db.key", &identity.key)?;
    let setup = setup.option("ssl", "on").option("ssl_cert_file", certificate.display());
    let shell = Shell::on(Arc::new(setup.option("ssl_key_file", key.display()).start()?), "")?;
    fs::write(shell.path("ours.pem"), authority.certificate())?;
    fs::write(shell.path("theirs.pem"), Authority::new("theirs")?.certificate())?;

    let port = shell.server.setup().address().port();
    for (variables, host, query, outcome) in [
        ("SSL_CERT_FILE=ours.pem", "localhost", "?sslrootcert=system", "done"),
        ("SSL_CERT_FILE=ours.pem PGSSLROOTCERT=system", "localhost", "", "done"),
        ("SSL_CERT_FILE=theirs.pem PGSSLROOTCERT=system", "localhost", "", "UnknownIssuer"),
        ("PGSSLROOTCERT=ours.pem", "localhost", "?sslmode=require", "done"),
        ("PGSSLROOTCERT=theirs.pem", "localhost", "?sslmode=require", "UnknownIssuer"),
        ("PGSSLROOTCERT=theirs.pem PGSSLMODE=require", "localhost", "", "UnknownIssuer"),
        ("PGSSLROOTCERT=absent.pem", "localhost", "?sslmode=require", "done"),
        ("PGSSLROOTCERT=theirs.pem", "localhost", "", "done"),
        (
            "SSL_CERT_FILE=ours.pem",
            "127.0.0.1",
            "?sslrootcert=system&sslmode=require",
            "not valid for name",
        ),
    ] {
        let url = shell.server.url_at(format!("{host}:{port}"));
        let line =
            format!("{variables} rollkeep --url '{url}{query}' put /k v 2>&1 && echo done; true");
        let said = shell.run(0, &line)?.stdout();
        ensure!(said.contains(outcome), "{line}: {said}");
    }
    Ok(())
}

fn files_with_no_end_are_refused(shell: &Shell) -> Result<()> {
    shell.fails(2, "rollkeep --set password-file=/dev/zero ls", &["password-file", "1 MiB"])?;
    shell.fails(2, "PGSSLROOTCERT=/dev/zero rollkeep ls", &["PGSSLROOTCERT", "1 MiB"])?;
    fs::write(shell.path("large"), vec![b'#'; 1024 * 1024 + 1])?;
    fs::set_permissions(shell.path("large"), fs::Permissions::from_mode(0o600))?;
    let url = shell.server.url().replace(&format!(":{PASSWORD}"), "");
    shell.fails(2, &format!("rollkeep --url '{url}?passfile=large' ls"), &["large", "1 MiB"])
}
