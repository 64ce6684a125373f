//! The ways in which a URL names a server, a database and a schema.

use anyhow::{Result, ensure};
use rollkeep::Client;
use rollkeep_test_servers::{Kind, PASSWORD, Port, Setup, Trial, USER};

use crate::{
    POSTGRES, SERVERS,
    checks::works,
    site::{Site, config},
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        every_way_to_name_a_schema_leads_to_the_same_locks: POSTGRES,
        parameters_win_over_the_host_port_and_database: SERVERS,
        a_unix_socket_reaches_the_server: SERVERS,
        connections_show_the_applications_or_the_clients_name: POSTGRES,
    ]
}

async fn every_way_to_name_a_schema_leads_to_the_same_locks(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.sql(&format!(
        "CREATE SCHEMA tenant AUTHORIZATION {USER}; CREATE SCHEMA other AUTHORIZATION {USER}"
    ))
    .await?;
    let connect = |query: &str| Client::connect(config(format!("{}?{query}", site.url())));
    let holder = connect("options=-c%20search_path%3Dtenant").await?;
    let _guard = holder.lock("/lock").acquire().await?;
    for (query, is_same) in [
        ("currentSchema=tenant", true),
        ("schema=tenant", true),
        ("search_path=tenant,public", true),
        ("options=--search_path%3Dother", false),
    ] {
        let rival = connect(query).await?;
        ensure!(rival.lock("/lock").try_acquire().await?.is_none() == is_same, "{query}");
        rival.close().await?;
    }
    let schemas = "SELECT schemaname FROM pg_tables WHERE tablename = 'registry_data' ORDER BY 1";
    ensure!(site.sql(schemas).await?.concat() == ["other", "tenant"]);
    Ok(())
}

async fn parameters_win_over_the_host_port_and_database(kind: Kind) -> Result<()> {
    let (site, nobody) = (Site::new(kind).await?, Port::free()?);
    let (port, closed) = (site.server.setup().address().port(), nobody.address().port());
    let at = |address: String| site.in_database(site.server.url_at(address));
    let driver = if site.is_postgres() { "ql+psycopg://" } else { "+pymysql://" };
    let mut urls = vec![
        format!("{}_absent?dbname={}", site.url(), site.database),
        format!("{}?port={port}", at(format!("127.0.0.1:{closed}"))),
        format!("{}?host=127.0.0.1", at(format!("127.0.0.2:{port}"))),
        format!("{}?host=127.0.0.1:{closed}&host=127.0.0.1:{port}", at(String::new())),
        site.url().replace("://", driver),
    ];
    if site.is_postgres() {
        urls.push(format!("{}?hostaddr=127.0.0.1", at(format!("127.0.0.2:{port}"))));
    }
    let plain = site.client().await?;
    for (number, url) in urls.iter().enumerate() {
        let (client, key) = (Client::connect(config(url)).await?, format!("/{number}"));
        client.put(&key, "here").await?;
        ensure!(plain.exists(&key).await?, "{url} leads elsewhere");
        client.close().await?;
    }
    Ok(())
}

async fn a_unix_socket_reaches_the_server(kind: Kind) -> Result<()> {
    let (mut setup, nobody) = (Setup::new(kind)?, Port::free()?);
    let (folder, port) = (setup.data().display().to_string(), setup.address().port());
    if kind == Kind::Postgres {
        let access =
            setup.sandbox().write("hba.conf", "local all all md5\nhost all all 127.0.0.0/8 md5")?;
        setup =
            setup.option("unix_socket_directories", &folder).option("hba_file", access.display());
    }
    let site = Site::on(setup)?;
    let (query, other_form) = if site.is_postgres() {
        let encoded = format!("{}:{port}", folder.replace('/', "%2F"));
        (format!("host={folder}&port={port}"), site.server.url_at(encoded) + "?sslmode=require")
    } else {
        let other = format!(
            "mariadb://{USER}:{PASSWORD}@/{}?unix_socket={folder}/server.sock",
            site.database
        );
        (format!("socket={folder}/server.sock"), other)
    };
    works(config(format!("{}?{query}", site.server.url_at("")))).await?;
    works(config(other_form)).await?;
    // Prisma's form has a host that is not used.
    works(config(format!("{}?{query}", site.server.url_at(nobody.address())))).await?;

    // A session that came through the port is in the same tables, so it is no reason to refuse.
    let _through_port = site.client().await?;
    works(config(format!("{}?{query}", site.url()))).await
}

async fn connections_show_the_applications_or_the_clients_name(kind: Kind) -> Result<()> {
    for (query, expected) in [
        ("client-name=worker-7", "worker-7"),
        ("client-name=worker-7&application_name=billing", "billing"),
        ("ApplicationName=a%00options%00-c", "aoptions-c"),
    ] {
        let site = Site::new(kind).await?;
        let client = Client::connect(config(format!("{}?{query}", site.url()))).await?;
        let query = format!(
            "SELECT DISTINCT application_name FROM pg_stat_activity \
             WHERE datname = current_database() AND usename = '{USER}' AND application_name <> ''"
        );
        let names = site.sql(&query).await?.concat();
        ensure!(names == [expected], "{names:?}");
        client.close().await?;
    }
    Ok(())
}
