//! Keys, values, directories and namespaces.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{
    ErrorKind, Scope, Transaction,
    api::{Depth, limits},
};

use crate::{
    Case,
    case::case,
    check::{mentions, refused, same},
    context::Context,
    view::{Events, content, fill, keys, value},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!("keys", spellings_mean_one_key, "`a/b`, `/a//b` and `/a/b/` all mean `/a/b`."),
        case!(
            "keys",
            keys_are_compared_byte_for_byte,
            "Keys are compared byte for byte: case, accents and trailing spaces count."
        ),
        case!(
            "keys",
            matching_is_by_segment,
            "Matching is by segment: `/ab` is not under `/a`, and no character is a wildcard."
        ),
        case!(
            "keys",
            values_are_bytes,
            "A value is any bytes, and a key any allowed text: both come back as they went in."
        ),
        case!(
            "keys",
            an_empty_value_is_a_value,
            "An empty value is a value, whether or not its key has, or had, descendants."
        ),
        case!(
            "keys",
            directories_are_implicit,
            "`children` gives the sorted, distinct next segments; `get` knows only what was put."
        ),
        case!(
            "keys",
            what_passes_a_limit_is_refused,
            "Every store refuses input that exceeds a limit, names the cause, and changes nothing."
        ),
        case!(
            "keys",
            what_meets_a_limit_is_stored,
            "Keys, values and transactions right at the limits are stored, listed and followed."
        ),
        case!(
            "keys",
            a_long_listing_is_whole,
            "A listing of many keys has each key once, in order."
        ),
        case!(
            "keys",
            a_heavy_listing_is_whole,
            "A listing or a snapshot may be larger than any one reply of the store."
        ),
        case!("keys", namespaces_are_separate, "Namespaces separate clusters that share a store."),
        case!(
            "keys",
            reserved_keys_are_hidden,
            "`/.registry` and `/zookeeper` are reserved, and hidden from listings and subscriptions."
        ),
    ]
}

async fn spellings_mean_one_key(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    for spelling in ["a/b", "/a//b", "/a/b/"] {
        client.put(spelling, spelling).await?;
        same("the content", content(&client, "/").await?, [format!("/a/b={spelling}")])?;
    }
    Ok(())
}

async fn keys_are_compared_byte_for_byte(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let names = ["E", "e", "e ", "e  ", "e\u{301}", "ss", "ß", "é", "ｅ"];
    for name in names {
        client.put(name, name).await?;
    }
    for name in names {
        same(
            &format!("the value of {name:?}"),
            value(&client, name).await?.as_deref(),
            Some(name),
        )?;
    }
    same("the children", client.children("/").await?, names)
}

async fn matching_is_by_segment(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let parents = ["/%", "/*", "/A", "/\\", "/_", "/a", "/a ", "/a.", "/a0", "/ab"];
    for parent in parents {
        client.put(format!("{parent}/x"), "").await?;
    }
    for parent in parents {
        same(&format!("below {parent:?}"), keys(&client, parent).await?, [format!("{parent}/x")])?;
        same(&format!("the children of {parent:?}"), client.children(parent).await?, ["x"])?;
    }
    for parent in parents {
        same(&format!("the keys deleted at {parent:?}"), client.delete_tree(parent).await?, 1)?;
    }
    Ok(())
}

async fn values_are_bytes(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let every_byte: Vec<u8> = (0..=255).collect();
    let samples: [(&str, &[u8]); 5] = [
        ("/every byte", &every_byte),
        ("/it's \"quoted\"; -- `x` $1 ?", b"'); -- \\' \\0"),
        ("/back\\slash\\", b"\0trailing \0\0  "),
        ("/节点/узел", "🙂\r\n".as_bytes()),
        ("/.../%2F", b"\xff\xfe"),
    ];
    for (key, bytes) in samples {
        client.put(key, bytes).await?;
        let read =
            client.get(key).await?.map(|entry| (entry.key.to_string(), entry.value.to_vec()));
        same("the entry", read, Some((key.to_owned(), bytes.to_vec())))?;
    }
    same("the number of keys", keys(&client, "/").await?.len(), samples.len())
}

async fn an_empty_value_is_a_value(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    for key in ["/first", "/first/child", "/last/child", "/last", "/leaf"] {
        client.put(key, "").await?;
    }
    let all = ["/first=", "/first/child=", "/last=", "/last/child=", "/leaf="];
    same("the content", content(&client, "/").await?, all)?;
    client.delete("/first/child").await?;
    client.delete("/last/child").await?;
    same("without the children", content(&client, "/").await?, ["/first=", "/last=", "/leaf="])?;
    same("the value of /first", value(&client, "/first").await?.as_deref(), Some(""))
}

async fn directories_are_implicit(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    for key in ["/a/c/d", "/a/c/e/f", "/a/c-", "/a/b", "/a/b/x"] {
        client.put(key, "1").await?;
    }
    same("the children of /a", client.children("/a").await?, ["b", "c", "c-"])?;
    same("the value of /a", value(&client, "/a").await?, None)?;
    same("/a/c exists", client.exists("/a/c").await?, false)?;
    same("the children of a leaf", client.children("/a/c-").await?, [""; 0])?;
    same("the children of nothing", client.children("/nothing").await?, [""; 0])?;
    client.create("/a", "1").await?;
    same("/a exists once it is put", client.exists("/a").await?, true)?;
    client.delete("/a/c/d").await?;
    client.delete("/a/c/e/f").await?;
    same("the children once /a/c is empty", client.children("/a").await?, ["b", "c-"])
}

async fn what_passes_a_limit_is_refused(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let (long, deep) = ("k".repeat(limits::KEY_BYTES), "/k".repeat(limits::KEY_SEGMENTS + 1));
    let illegal = [
        ("/a/../b", ".."),
        ("/./a", "."),
        ("/a\0", "U+0000"),
        ("/🙂", "U+1F642"),
        (&long, "1024"),
        (&deep, "32"),
    ];
    for (key, cause) in illegal {
        let error = refused("an illegal key", client.put(key, "").await, ErrorKind::InvalidInput)?;
        mentions(&error, cause)?;
    }
    let half = vec![0; limits::TRANSACTION_BYTES / 2];
    let many = (0..=limits::TRANSACTION_SIZE).map(|index| format!("/{index}"));
    let oversized = [
        (Transaction::new().put("/a", vec![0; limits::VALUE_BYTES + 1]), "512"),
        (Transaction::new().put("/a", &half).put("/b", &half), "768"),
        (many.fold(Transaction::new(), |all, key| all.put(key, "")), "120"),
    ];
    for (transaction, limit) in oversized {
        let result = client.commit(transaction).await;
        mentions(&refused("an oversized write", result, ErrorKind::InvalidInput)?, limit)?;
    }
    same("the keys", keys(&client, "/").await?, [""; 0])
}

async fn what_meets_a_limit_is_stored(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let longest = format!("/{}", "k".repeat(limits::KEY_BYTES - 1));
    let segment = format!("/{}", "d".repeat(limits::KEY_BYTES / limits::KEY_SEGMENTS - 1));
    let deepest = segment.repeat(limits::KEY_SEGMENTS);
    let largest = vec![b'v'; limits::VALUE_BYTES];
    let rest = &largest[..limits::TRANSACTION_BYTES - limits::VALUE_BYTES - 2 * limits::KEY_BYTES];
    client.commit(Transaction::new().put(&longest, &largest).put(&deepest, rest)).await?;
    let read = client.get(&longest).await?.map(|entry| entry.value);
    same("the largest value is intact", read.as_deref() == Some(&largest), true)?;

    let many: Vec<_> = (0..limits::TRANSACTION_SIZE).map(|index| format!("/{index}")).collect();
    client.commit(many.iter().fold(Transaction::new(), |all, key| all.put(key, ""))).await?;
    client
        .commit(many.iter().fold(Transaction::new(), |all, key| all.put_ephemeral(key, "")))
        .await?;
    client.commit(many.iter().fold(Transaction::new(), |all, key| all.if_owned(key))).await?;
    client.commit(many.iter().fold(Transaction::new(), |all, key| all.delete(key))).await?;
    same("the keys", keys(&client, "/").await?, [deepest, longest])?;
    same("the entries of a snapshot", Events::of(&client, "/", Scope::Tree).await?.present.len(), 2)
}

async fn a_long_listing_is_whole(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let all: Vec<String> = (0..2100).map(|index| format!("/many/{index:04}")).collect();
    fill(&client, &all).await?;
    same("the listing", keys(&client, "/many").await?, &all[..])?;
    same("the number of children", client.children("/many").await?.len(), all.len())?;
    let snapshot = Events::of(&client, "/many", Scope::Descendants).await?.present;
    same("the entries of a snapshot", snapshot.len(), all.len())
}

async fn a_heavy_listing_is_whole(cx: Context) -> Result<()> {
    const KEYS: usize = 10;
    let (client, largest) = (cx.client().await?, vec![0; limits::VALUE_BYTES]);
    let put = |index| client.put(format!("/heavy/{index}"), &largest);
    stream::iter(0..KEYS).then(put).try_collect::<Vec<_>>().await?;
    let sizes: Vec<_> = client.list("/heavy").await?.iter().map(|it| it.value.len()).collect();
    same("the sizes of the values", sizes, [largest.len(); KEYS])?;
    let snapshot = Events::of(&client, "/heavy", Scope::Descendants).await?.present;
    same("the entries of a snapshot", snapshot.len(), KEYS)
}

async fn namespaces_are_separate(cx: Context) -> Result<()> {
    let inside = |name| cx.steady_config().set("namespace", format!("{}/{name}", cx.namespace()));
    let (prod, production) =
        (cx.connect(inside("prod")).await?, cx.connect(inside("production")).await?);
    let mut events = Events::of(&prod, "/", Scope::Tree).await?;
    production.put("/key", "theirs").await?;
    production.put("/other", "theirs").await?;
    prod.create("/key", "ours").await?;
    events.expect("added /key=ours").await?;
    same("the content", content(&prod, "/").await?, ["/key=ours"])?;
    same("the number of clients", prod.clients().await?.len(), 1)?;
    let _theirs = production.lock("/lock").acquire().await?;
    same("the same lock is free", prod.lock("/lock").try_acquire().await?.is_some(), true)?;
    let whole = cx.client().await?;
    same("the key's whole path", value(&whole, "/prod/key").await?.as_deref(), Some("ours"))
}

async fn reserved_keys_are_hidden(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let mut events = Events::of(&client, "/", Scope::Tree).await?;
    same("the snapshot", &events.present[..], [""; 0])?;
    cx.client().await?.close().await?;
    for key in ["/.registry", "/.registry/clients/x", "/zookeeper", "/zookeeper/x"] {
        refused(&format!("a put of {key}"), client.put(key, "").await, ErrorKind::InvalidInput)?;
    }
    client.put("/zookeepers", "1").await?;
    events.expect("added /zookeepers=1").await?;
    same("the children", client.children("/").await?, ["zookeepers"])?;
    same("the number of keys deleted", client.delete_tree("/").await?, 1)?;
    let (raw, records) = (cx.raw().await?, cx.stored("/.registry/clients")?);
    same("the client's records", raw.list(&records, Depth::All).try_concat().await?.len(), 1)
}
