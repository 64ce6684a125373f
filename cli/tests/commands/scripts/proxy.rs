//! The manual's sample for nginx, with the real nginx.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::{Port, find_program};
use rustix::process::Signal;
use serde_json::json;

use super::observer::Observer;
use crate::{Case, Shell, cases, manual::blocks, shell::eventually};

pub const CASES: &[Case] = cases![the_manuals_sample_keeps_the_upstreams_of_nginx_current];

const PAGE: &str = include_str!("../../../../docs/scripts.md");

/// The page's block that has this text, with the test's folder in place of nginx's.
fn sample(shell: &Shell, text: &str) -> Result<String> {
    let block = blocks(PAGE).into_iter().find(|block| block.text.contains(text));
    let folder = shell.path("conf.d").display().to_string();
    Ok(block.context(text.to_owned())?.text.replace("/etc/nginx/conf.d", &folder))
}

/// Sets nginx up in the shell's folder. It is the proxy, and also the two servers behind it.
fn set_up_nginx(shell: &Shell, [front, one, two]: [SocketAddr; 3]) -> Result<()> {
    let site = sample(shell, "proxy_pass")?;
    ensure!(site.contains("listen 80;"));
    fs::create_dir(shell.path("conf.d"))?;
    fs::write(
        shell.path("conf.d/site.conf"),
        site.replace("listen 80;", &format!("listen {front};")),
    )?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path temporary;"));
    let main = format!(
        "pid nginx.pid; events {{}}
         http {{
             access_log off; {}
             server {{ listen {one}; return 200 one; }}
             server {{ listen {two}; return 200 two; }}
             include conf.d/*.conf;
         }}",
        temporary.join(" ")
    );
    fs::write(shell.path("nginx.conf"), main)?;
    let (nginx, folder) = (find_program("nginx")?, shell.path(""));
    let (nginx, folder) = (nginx.display(), folder.display());
    let wrapper =
        format!("#!/bin/sh\nexec '{nginx}' -p '{folder}' -c nginx.conf -e stderr \"$@\"\n");
    shell.write_program("nginx", &wrapper)?;
    shell.write_program("update-upstreams", &sample(shell, "#!/bin/sh")?)
}

/// Who answers a request through the proxy: `one`, `two`, or else the status.
fn request(front: SocketAddr) -> Result<String> {
    let mut stream = TcpStream::connect(front)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("no response")?;
    let status = head.split(' ').nth(1).context("no status")?;
    Ok(if status == "200" { body } else { status }.to_owned())
}

fn answers_come_from(front: SocketAddr, expected: &[&str]) -> Result<()> {
    eventually(&format!("answers from {expected:?}"), || {
        let answers: Result<BTreeSet<_>> = (0..6).map(|_| request(front)).collect();
        Ok(answers.is_ok_and(|answers| answers.iter().eq(expected)))
    })
}

fn the_manuals_sample_keeps_the_upstreams_of_nginx_current(shell: &Shell) -> Result<()> {
    let ports = [Port::free()?, Port::free()?, Port::free()?];
    let addresses @ [front, one, two] = ports.each_ref().map(Port::address);
    set_up_nginx(shell, addresses)?;
    let line = sample(shell, "--exec ./update-upstreams")?;
    let watch = shell.start(&format!("env PATH=\"$PWD:$PATH\" {line}"))?;
    // nginx does not start without the list, and the first reload fails without nginx.
    watch.says("will run again")?;
    let mut nginx = shell.start("./nginx -g 'daemon off;'")?;
    answers_come_from(front, &["502"])?;

    let join = |name: &str, address: SocketAddr| {
        let metadata = json!({"host": address.ip(), "port": address.port()});
        shell.start(&format!("rollkeep group join /web {name} --metadata '{metadata}'"))
    };
    let first = join("one", one)?;
    answers_come_from(front, &["one"])?;

    let (observer, host, port) = (Observer::start(shell)?, one.ip().to_string(), one.port());
    let unusable = [
        json!({"host": format!("{one}; }} upstream other {{ server {host}"), "port": port}),
        json!({"host": format!("{host}\n"), "port": port}),
        json!({"host": format!("{host}$(touch injected)"), "port": port}),
        json!({"host": "127.0.0.999", "port": port}),
        json!({"host": host, "port": format!("{port} down")}),
        json!({"host": host, "port": 65536}),
        json!({"host": host, "port": 80.5}),
        json!({"host": [host], "port": port}),
        json!("text"),
        json!(null),
    ];
    let join_unusable = |(number, metadata)| {
        observer.run(observer.group.join(&format!("{number}; $(touch injected)"), metadata))
    };
    let _members = unusable.iter().enumerate().map(join_unusable).collect::<Result<Vec<_>>>()?;
    let second = join("two", two)?;
    answers_come_from(front, &["one", "two"])?;
    let written = shell.read("conf.d/web-upstream.conf");
    ensure!(
        written == format!("upstream web {{\n    server {one};\n    server {two};\n}}\n"),
        written
    );
    ensure!(!shell.path("injected").exists());

    first.signal(Signal::TERM)?;
    answers_come_from(front, &["two"])?;
    second.signal(Signal::TERM)?;
    answers_come_from(front, &["502"])?;
    nginx.signal(Signal::TERM)?;
    nginx.ends_with(0)
}
