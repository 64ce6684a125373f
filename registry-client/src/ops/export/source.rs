//! Where an import reads its lines from. It reads them more than once: to check them, and to
//! write them.

use std::{
    fmt,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    panic::{RefUnwindSafe, UnwindSafe},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;

#[derive(Debug, Clone)]
pub(super) enum Source {
    File(PathBuf),
    /// A temporary file without a name.
    Copy(Arc<Mutex<File>>),
}

// `Import` has these traits in the stable API. A panic cannot harm the copy: it is complete before
// an import has it, and each read sets the file's position first.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}

impl Source {
    /// An empty copy, and a reader of the input that adds to the copy all that it reads.
    pub(super) fn copy_of<R: Read>(input: R) -> io::Result<(Self, Copying<R>)> {
        let copy = Arc::new(Mutex::new(tempfile::tempfile()?));
        Ok((Self::Copy(copy.clone()), Copying { input, copy }))
    }

    pub(super) fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::File(path) => Box::new(File::open(path)?),
            Self::Copy(file) => Box::new(CopyReader { file: file.clone(), position: 0 }),
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Copy(_) => f.write_str("the temporary copy of the input"),
        }
    }
}

pub(super) struct Copying<R> {
    input: R,
    copy: Arc<Mutex<File>>,
}

impl<R: Read> Read for Copying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.copy.lock().write_all(&buffer[..count]).map_err(|cause| {
            io::Error::other(format!("cannot copy it to a temporary file: {cause}"))
        })?;
        Ok(count)
    }
}

/// Has a position of its own, since clones of an import share the file.
struct CopyReader {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl Read for CopyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
