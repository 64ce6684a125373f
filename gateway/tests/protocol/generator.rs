//! Random requests of every type and form. They use few paths, so that they meet each other.

use fastrand::Rng;

use crate::{
    client::{
        Acl, Body, Code, Create, Op, Reply, Request, WatchLists, flags, permissions, watch_mode,
        watch_type,
    },
    users::{ALICE, BOB, ROOT, log_in},
};

/// Above this number of nodes, most creates become deletes.
const CROWDED: usize = 40;
const LONGEST_TTL: i64 = (1 << 40) - 1;

const SYSTEM_PATHS: &[&str] =
    &["/", "/", "/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota", "/zookeeper/a"];
/// Paths near the edge of the rules, on both sides of it.
const ODD_PATHS: &[&str] = &[
    "",
    "a",
    "a/b",
    "//",
    "//a",
    "/a/",
    "/a//b",
    "/.",
    "/..",
    "/a/.",
    "/a/../b",
    "/a/./b",
    "/...",
    "/a/.b",
    "/a/b..",
    "/ ",
    "/a b",
    "/a-",
    "/ab",
    "/a\0",
    "/a\0/b",
    "/a\u{1}",
    "/a\u{1f}",
    "/a\u{7e}",
    "/a\u{7f}",
    "/a\u{9f}",
    "/a\u{a0}",
    "/a/\u{e9}\u{4e16}",
    "/a\u{d7ff}",
    "/a\u{e000}",
    "/a\u{f8ff}",
    "/a\u{f900}",
    "/a\u{ffef}",
    "/a\u{fff0}",
    "/a\u{1f600}",
];
const VALID_IDS: &[(&str, &str)] = &[
    ("world", "anyone"),
    ("world", "anyone"),
    ("auth", ""),
    ("auth", "ignored"),
    ("digest", ALICE.digest),
    ("digest", BOB.digest),
    ("digest", "rollkeep-directory:none"),
    ("ip", "127.0.0.1"),
    ("ip", "127.0.0.0/8"),
    ("ip", "127.0.0.2"),
    ("ip", "127.0.0.2/30"),
    ("ip", "127.0.0.2/31"),
    ("ip", "0.0.0.0/0"),
];
const ODD_IDS: &[(&str, &str)] = &[
    ("world", "someone"),
    ("world", ""),
    ("digest", "alice"),
    ("digest", "alice:"),
    ("digest", ":hash"),
    ("digest", "a:b:c"),
    ("digest", "a:b:"),
    ("digest", ""),
    ("ip", "localhost"),
    ("ip", "127.0.0"),
    ("ip", "127.0.0.256"),
    ("ip", "127.0.0.1/33"),
    ("ip", "127.0.0.1/"),
    ("ip", "127.000.0.01"),
    ("super", ""),
    ("unknown", "x"),
    ("", ""),
];

pub struct Generator {
    pub random: Rng,
    /// Nodes that were created and are not known to be gone.
    nodes: Vec<String>,
}

impl Generator {
    pub fn new(random: Rng) -> Self {
        Self { random, nodes: Vec::new() }
    }

    /// A well-formed request that is answered in its turn and leaves the connection open.
    pub fn request(&mut self) -> Request {
        match self.random.u8(..100) {
            0..34 => self.write(),
            34..44 => Request::Multi(self.several(5, Self::part_of_multi)),
            44..48 => Request::MultiRead(self.several(5, Self::part_of_multi_read)),
            48..53 => {
                Request::SetAcl { path: self.path(), acl: self.acl(), version: self.version() }
            }
            53..76 => self.read(&[Op::Exists, Op::GetData, Op::GetChildren, Op::GetChildren2]),
            76..81 => Request::GetAcl(self.path()),
            81..83 => Request::GetAllChildrenNumber(self.path()),
            83..85 => Request::GetEphemerals(self.prefix()),
            85 => Request::Sync(self.path()),
            86 => Request::WhoAmI,
            87..91 => {
                let mode = self.pick(&[watch_mode::PERSISTENT, watch_mode::RECURSIVE]);
                Request::AddWatch { path: self.path(), mode }
            }
            91..95 => Request::CheckWatches { path: self.path(), watch_type: self.watch_type() },
            _ => Request::RemoveWatches { path: self.path(), watch_type: self.watch_type() },
        }
    }

    /// An `auth` that succeeds.
    pub fn auth(&mut self) -> Request {
        match self.random.u8(..12) {
            0..4 => ALICE.log_in(),
            4..7 => BOB.log_in(),
            7..9 => ROOT.log_in(),
            9 => log_in(ALICE.name, "wrong"),
            10 => Request::Auth { scheme: "digest".into(), credentials: b"no-colon".into() },
            _ => Request::Auth { scheme: "ip".into(), credentials: b"127.0.0.2".into() },
        }
    }

    pub fn set_watches(&mut self, seen_zxid: i64) -> Request {
        let op = self.pick(&[Op::SetWatches, Op::SetWatches2]);
        let [data, exist, children, persistent, recursive] =
            [8, 8, 8, 3, 2].map(|most| self.several(most, Self::path));
        let lists = WatchLists { data, exist, children, persistent, recursive };
        Request::SetWatches { op, seen_zxid, lists }
    }

    /// A request that no client should send. A server refuses it, and may close the connection.
    pub fn nonsense(&mut self) -> Request {
        match self.random.u8(..20) {
            0 => Request::Raw(Op::Unknown, Vec::new()),
            1 => Request::Auth { scheme: "unknown".into(), credentials: Vec::new() },
            2 => Request::Check { path: self.path(), version: -1 },
            3 => Request::AddWatch { path: self.path(), mode: self.pick(&[-1, 2]) },
            4 => Request::CheckWatches { path: self.path(), watch_type: self.pick(&[0, 6]) },
            5 => Request::RemoveWatches { path: self.path(), watch_type: self.pick(&[0, 6]) },
            6 => Request::Multi(vec![self.write(), self.part_of_multi_read()]),
            7 => Request::MultiRead(vec![self.part_of_multi_read(), self.write()]),
            8 => Request::Multi(vec![self.write(), Request::Sync(self.path())]),
            9 => {
                let flags = self.pick(&[-1, 7, flags::TTL]);
                let create = Create { op: Op::Create, ..Create::new(&self.path(), flags) };
                Request::Multi(vec![Request::Create(create)])
            }
            10 | 11 => {
                let request = Request::Sync(self.path());
                self.truncated(&request)
            }
            12..15 => {
                let request = self.set_watches(0);
                self.truncated(&request)
            }
            15 | 16 => {
                let request = Request::GetEphemerals(self.prefix());
                self.truncated(&request)
            }
            _ => match self.request() {
                Request::WhoAmI => self.nonsense(),
                request => self.truncated(&request),
            },
        }
    }

    /// Notes which nodes exist, so that later requests name them.
    pub fn learn(&mut self, request: &Request, reply: &Reply) {
        self.learn_from(request, reply.code, &reply.body);
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn learn_from(&mut self, request: &Request, code: Code, body: &Body) {
        match (request, code, body) {
            (Request::Create(_), _, Body::Path(path) | Body::Created(path, _))
                if !self.nodes.contains(path) =>
            {
                self.nodes.push(path.clone());
            }
            (Request::Delete { path, .. }, Code::Ok, Body::Empty)
            | (Request::Delete { path, .. } | Request::Read { path, .. }, Code::NoNode, _) => {
                self.nodes.retain(|node| node != path);
            }
            (Request::Multi(parts), _, Body::Results(results)) => {
                for (part, (_, result)) in parts.iter().zip(results) {
                    self.learn_from(part, code, result);
                }
            }
            _ => {}
        }
    }

    fn write(&mut self) -> Request {
        let creates = if self.nodes.len() > CROWDED { 15 } else { 45 };
        match self.random.u8(..100) {
            roll if roll < creates => Request::Create(self.create()),
            ..75 => Request::Delete { path: self.path(), version: self.version() },
            _ => Request::SetData { path: self.path(), data: self.data(), version: self.version() },
        }
    }

    fn create(&mut self) -> Create {
        use flags::*;
        let path = match self.random.u8(..100) {
            0..45 => self.plain_path(),
            45..75 => self.known_path() + "/a",
            _ => self.path(),
        };
        let flags = match self.chance(40) {
            true => PERSISTENT,
            false => self.random.i32(EPHEMERAL..=TTL_SEQUENTIAL),
        };
        let mut create = Create { data: self.data(), acl: self.acl(), ..Create::new(&path, flags) };
        if create.op == Op::Create2 && self.chance(50) {
            create.op = Op::Create;
        }
        create.ttl = match self.chance(85) {
            true => self.pick(&[1, 60_000, LONGEST_TTL]),
            false => self.pick(&[0, -1, LONGEST_TTL + 1]),
        };
        // Flags that do not suit the request's type. Two such cases are left out, because ZooKeeper
        // accepts them and then fails: an ephemeral container, and a negative TTL without its flag.
        if self.chance(5) {
            create.flags = self.pick(&[-1, 7, PERSISTENT, SEQUENTIAL, CONTAINER, TTL]);
            create.ttl = create.ttl.abs();
        }
        create
    }

    fn part_of_multi(&mut self) -> Request {
        if self.chance(20) {
            return Request::Check { path: self.path(), version: self.version() };
        }
        match self.write() {
            Request::Create(create) if create.has_malformed_flags_for_multi() => {
                self.part_of_multi()
            }
            part => part,
        }
    }

    fn part_of_multi_read(&mut self) -> Request {
        self.read(&[Op::GetData, Op::GetChildren])
    }

    fn read(&mut self, ops: &[Op]) -> Request {
        Request::Read { op: self.pick(ops), path: self.path(), watch: self.chance(60) }
    }

    fn truncated(&mut self, request: &Request) -> Request {
        let mut body = request.body();
        body.truncate(self.random.usize(..body.len()));
        Request::Raw(request.op(), body)
    }

    fn path(&mut self) -> String {
        match self.random.u8(..100) {
            0..5 => self.pick(ODD_PATHS).into(),
            5..11 => self.pick(SYSTEM_PATHS).into(),
            11..70 => self.known_path(),
            _ => self.plain_path(),
        }
    }

    fn known_path(&mut self) -> String {
        self.random.choice(&self.nodes).cloned().unwrap_or_else(|| self.plain_path())
    }

    fn plain_path(&mut self) -> String {
        (0..self.pick(&[1, 1, 2, 2, 2, 3])).map(|_| self.pick(&["/a", "/b", "/c"])).collect()
    }

    fn prefix(&mut self) -> Option<String> {
        match self.chance(50) {
            true => Some(self.path()),
            false => {
                self.pick(&[None, Some(""), Some(" "), Some(" / "), Some("/a")]).map(Into::into)
            }
        }
    }

    fn data(&mut self) -> Option<Vec<u8>> {
        let length = match self.random.u8(..100) {
            0..15 => return None,
            15..30 => 0,
            30..99 => self.random.usize(1..12),
            _ => self.random.usize(..3000),
        };
        Some((0..length).map(|_| self.random.u8(..)).collect())
    }

    fn version(&mut self) -> i32 {
        if self.chance(70) { -1 } else { self.pick(&[0, 0, 0, 1, 1, 2, 3, -2, i32::MAX]) }
    }

    fn watch_type(&mut self) -> i32 {
        self.random.i32(watch_type::CHILDREN..=watch_type::RECURSIVE)
    }

    fn acl(&mut self) -> Option<Vec<Acl>> {
        Some(match self.random.u8(..100) {
            0 => return None,
            1 => vec![Acl { id: None, ..Acl::new(permissions::ALL, "auth", "") }],
            2 => vec![self.acl_entry(); 2],
            3..35 => self.several(4, Self::acl_entry),
            _ => vec![Acl::anyone(permissions::ALL)],
        })
    }

    fn acl_entry(&mut self) -> Acl {
        let ids = if self.chance(92) { VALID_IDS } else { ODD_IDS };
        let (scheme, id) = self.pick(ids);
        let permissions = if self.chance(40) { permissions::ALL } else { self.random.i32(-1..34) };
        Acl::new(permissions, scheme, id)
    }

    /// Up to `most` items, and now and then none.
    fn several<T>(&mut self, most: usize, item: fn(&mut Self) -> T) -> Vec<T> {
        let count = if self.chance(3) { 0 } else { self.random.usize(1..=most) };
        (0..count).map(|_| item(self)).collect()
    }
}
