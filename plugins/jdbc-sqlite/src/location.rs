//! The file that a URL names, and what its parameters ask of it.
//!
//! The parameters are read from the URL and from the driver's properties. As keys, their short
//! names would also be read from variables such as `REGISTRY_MODE`, which other programs use.

use std::path::{Path, PathBuf};

use rollkeep_api::{Error, ErrorKind, Result, Setting, Settings, StoreUrl, sql_url::normalized};

const A_FILE: &str = "a file, as in sqlite:registry.db; for a store in memory, use memory:";
const NEEDS_WRITES: &str = "this client writes its session to the database. Only a read-only \
                            client, such as rollkeep get or ls, can use this URL";
const IN_MEMORY: &str = "for a store in memory, use the URL memory:";

pub(crate) struct FileLocation {
    /// An absolute path.
    pub path: PathBuf,
    /// Whether the file is made if it does not exist.
    pub creates: bool,
    /// Whether the URL forbids every write.
    pub is_read_only: bool,
    /// Whether the URL asks for SQLite's shared cache, which is not used.
    pub asks_for_shared_cache: bool,
}

impl FileLocation {
    /// Refuses a URL that forbids writes, unless the session only reads.
    pub fn read(settings: &Settings, url: &StoreUrl, only_reads: bool) -> Result<Self> {
        let path = path(settings, url)?;
        let mut location =
            Self { path, creates: true, is_read_only: false, asks_for_shared_cache: false };
        let mut apply = |subject: &str, name: &str, value: &str| {
            let reason = match location.apply(name, value) {
                Ok(()) if only_reads || !location.is_read_only => return Ok(()),
                Ok(()) => NEEDS_WRITES,
                Err(reason) => reason,
            };
            Err(Error::new(ErrorKind::Config, format!("{subject} cannot be honoured: {reason}")))
        };
        for (subject, name, value) in settings.driver_properties() {
            apply(subject, name, value)?;
        }
        for (name, value) in url.parameters() {
            apply(&format!("the URL parameter {name:?}"), name, value)?;
        }
        Ok(location)
    }

    /// Honours one of SQLite's or its Java driver's parameters, or says why that is impossible.
    fn apply(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let name = normalized(name);
        let value = value.to_ascii_lowercase();
        let is_off = ["0", "no", "false", "off"].contains(&value.as_str());
        match (name.as_str(), value.as_str()) {
            ("openmode", flags) => return self.apply_open_flags(flags),
            ("mode", "rwc") => {}
            ("mode", "rw") => self.creates = false,
            ("mode", "ro") => self.is_read_only = true,
            ("mode", "memory") | ("vfs", "memdb") => return Err(IN_MEMORY),
            ("mode", _) => return Err("write mode=rw or mode=rwc"),
            ("immutable" | "queryonly" | "readonly", _) if !is_off => self.is_read_only = true,
            ("nolock", _) if !is_off => return Err("the processes that share the file need locks"),
            ("psow", _) if is_off => return Err("the driver always uses powersafe overwrite"),
            ("vfs", vfs) if vfs != if cfg!(windows) { "win32" } else { "unix" } => {
                return Err("every process must reach the file through SQLite's default VFS");
            }
            ("modeof", _) => {
                return Err("create the file yourself, with the permissions that it should have");
            }
            ("cache", "private") => {}
            ("cache", "shared") => self.asks_for_shared_cache = true,
            ("cache", _) => return Err("write cache=private"),
            _ => {}
        }
        Ok(())
    }

    /// `open_mode` is a sum of the flags of `sqlite3_open_v2`.
    fn apply_open_flags(&mut self, text: &str) -> Result<(), &'static str> {
        const READ_ONLY: u32 = 0x1;
        const READ_WRITE: u32 = 0x2;
        const CREATE: u32 = 0x4;
        const MEMORY: u32 = 0x80;
        const SHARED_CACHE: u32 = 0x2_0000;

        let flags: u32 = text.parse().map_err(|_| "write a number, or mode=rw or mode=rwc")?;
        let has = |flag| flags & flag != 0;
        if has(MEMORY) {
            return Err(IN_MEMORY);
        }
        self.is_read_only |= has(READ_ONLY) || !has(READ_WRITE);
        self.creates &= has(CREATE);
        self.asks_for_shared_cache |= has(SHARED_CACHE);
        Ok(())
    }
}

fn path(settings: &Settings, url: &StoreUrl) -> Result<PathBuf> {
    let invalid = |expected| settings.invalid(&Setting::URL, expected);
    let absolute = |path: &str| {
        let absolute = std::path::absolute(path).ok().filter(|_| !path.contains(":memory:"));
        absolute.ok_or_else(|| invalid(A_FILE))
    };
    // `sqlite://folder/file` is a common way to write a relative path.
    let start = url.hosts().iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let name = start + url.path();
    let Some(uri) = name.strip_prefix("file:") else { return absolute(&name) };

    // SQLite would ignore a fragment, and with it any parameter that follows.
    if settings.text(&Setting::URL).is_some_and(|text| text.contains('#')) {
        return Err(invalid("a file: URI with no fragment; in a name, write # as %23"));
    }
    let path = match uri.strip_prefix("//") {
        None => uri,
        Some(rest) => Some(rest.strip_prefix("localhost").unwrap_or(rest))
            .filter(|path| path.starts_with('/'))
            .ok_or_else(|| invalid("a file on this host, as in sqlite:file:///var/registry.db"))?,
    };
    let (path, literal) = (absolute(path)?, absolute(&name)?);
    if literal.is_file() {
        return Err(two_meanings(&path, &literal));
    }
    Ok(path)
}

/// Release 0.1.0 took `file:` for a part of the name, so that file may have a cluster's data.
fn two_meanings(path: &Path, literal: &Path) -> Error {
    let message = format!(
        "the URL names the file {path:?}, but {literal:?} exists, which Rollkeep 0.1.0 used for \
         this URL. To go on using that file, write ./ before file: in the URL. To move, stop every \
         client, and rename it together with its -wal file, or remove it"
    );
    Error::new(ErrorKind::Config, message)
}
