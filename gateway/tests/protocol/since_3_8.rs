//! What ZooKeeper 3.9.3 does and 3.8 does not, so that a comparison with 3.8 cannot show it.

use anyhow::Result;

use crate::{
    client::{
        Acl, Body, Change, Code, Create, Op, Request, flags, permissions, watch_mode, watch_type,
    },
    running::{Running, config},
};

trials![
    exists_without_read_is_refused_and_sets_no_watch,
    watches_of_every_mode_share_a_path_and_an_event,
    each_type_of_watch_is_checked_and_removed_alone,
    create2_in_a_multi_gives_a_stat,
    bad_flags_make_a_multi_malformed,
    a_check_outside_a_multi_is_unimplemented,
];

fn exists_without_read_is_refused_and_sets_no_watch() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    session.ok(Request::create_with_acl("/hidden", Acl::anyone(permissions::WRITE)))?;
    assert_eq!(session.code(Request::watch(Op::Exists, "/hidden"))?, Code::NoAuth);
    let check = Request::CheckWatches { path: "/hidden".into(), watch_type: watch_type::ANY };
    assert_eq!(session.code(check)?, Code::NoWatcher);
    Ok(())
}

fn watches_of_every_mode_share_a_path_and_an_event() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    for (_, watch) in watches_on_root() {
        session.ok(watch)?;
    }
    for child in ["/first", "/second"] {
        session.ok(Request::set("/", "x"))?;
        session.ok(Request::create(child, flags::PERSISTENT))?;
        let expected = [(Change::Data, "/"), (Change::Created, child), (Change::Children, "/")];
        assert_eq!(session.events()?, expected.map(|(change, path)| (change, path.into())));
    }
    Ok(())
}

fn each_type_of_watch_is_checked_and_removed_alone() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    for (removed, _) in watches_on_root() {
        for (_, watch) in watches_on_root() {
            session.ok(watch)?;
        }
        session.ok(Request::RemoveWatches { path: "/".into(), watch_type: removed })?;
        for (watch_type, _) in watches_on_root() {
            let expected = if watch_type == removed { Code::NoWatcher } else { Code::Ok };
            let check = Request::CheckWatches { path: "/".into(), watch_type };
            assert_eq!(session.code(check)?, expected, "type {watch_type} without {removed}");
        }
    }
    Ok(())
}

fn create2_in_a_multi_gives_a_stat() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let results = session.ok(Request::Multi(vec![Request::create("/a", flags::EPHEMERAL)]))?;
    let created = session.stat("/a")?.map(|stat| (Op::Create2, Body::Created("/a".into(), stat)));
    assert_eq!(results, Body::Results(created.into_iter().collect()));
    Ok(())
}

fn bad_flags_make_a_multi_malformed() -> Result<()> {
    let gateway = Running::start(config())?;
    for flags in [7, flags::TTL] {
        let create = Request::Create(Create { op: Op::Create, ..Create::new("/a", flags) });
        assert_eq!(gateway.session()?.code(Request::Multi(vec![create]))?, Code::MarshallingError);
    }
    Ok(())
}

fn a_check_outside_a_multi_is_unimplemented() -> Result<()> {
    let gateway = Running::start(config())?;
    let check = Request::Check { path: "/".into(), version: -1 };
    assert_eq!(gateway.session()?.code(check)?, Code::Unimplemented);
    Ok(())
}

fn watches_on_root() -> [(i32, Request); 4] {
    [
        (watch_type::PERSISTENT, Request::add_watch("/", watch_mode::PERSISTENT)),
        (watch_type::RECURSIVE, Request::add_watch("/", watch_mode::RECURSIVE)),
        (watch_type::DATA, Request::watch(Op::GetData, "/")),
        (watch_type::CHILDREN, Request::watch(Op::GetChildren, "/")),
    ]
}
