//! What agents and gates print: one capped file for each item.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
};

use codeybox_model::ItemId;

/// A log that grows past `MAX_BYTES` is cut down to its last `KEPT_BYTES`.
const MAX_BYTES: u64 = 16 << 20;
const KEPT_BYTES: u64 = 1 << 20;
/// The first line of a log that was cut: these two with the number of bytes dropped between them.
const CUT_NOTICE: (&str, &str) = ("[log capped at 16 MiB; ", " earlier bytes were dropped]\n");

#[derive(Clone)]
pub struct Logs(PathBuf);

/// Part of a log.
#[derive(Debug, Default, PartialEq)]
pub struct Piece {
    pub text: String,
    /// Where the next piece starts. Offsets count all that was ever written, so they stay valid across a cut.
    pub next_offset: u64,
}

/// One worker's handle. A log is never worth failing an item for, so errors in writing are dropped.
pub struct Log {
    path: PathBuf,
    file: Option<(File, u64)>,
}

impl Logs {
    pub(crate) fn new(directory: PathBuf) -> Self {
        Self(directory)
    }

    pub(crate) fn writer(&self, item: ItemId) -> Log {
        Log { path: self.path(item), file: None }
    }

    /// Up to about `limit` bytes from `offset` on.
    pub fn read(&self, item: ItemId, offset: u64, limit: u64) -> io::Result<Piece> {
        Snapshot::open(&self.path(item))?.map_or(Ok(Piece::default()), |log| log.piece(offset, limit))
    }

    /// The last `limit` bytes. They begin with the notice if the log was cut.
    pub fn tail(&self, item: ItemId, limit: u64) -> io::Result<String> {
        let Some(log) = Snapshot::open(&self.path(item))? else { return Ok(String::new()) };
        let room = limit.saturating_sub(log.notice.len() as u64);
        let text = log.piece(log.end().saturating_sub(room).max(log.dropped), room)?.text;
        Ok(log.notice + text.trim_start_matches(char::REPLACEMENT_CHARACTER))
    }

    /// The items whose logs were last written longer ago than `age`.
    pub(crate) fn older_than(&self, age: std::time::Duration) -> impl Iterator<Item = ItemId> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(move |file| {
            file.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|since| *since > age)?;
            file.path().file_stem()?.to_str()?.parse().ok()
        })
    }

    pub(crate) fn remove(&self, item: ItemId) {
        let _ = fs::remove_file(self.path(item));
    }

    fn path(&self, item: ItemId) -> PathBuf {
        self.0.join(format!("{item}.log"))
    }
}

impl Log {
    pub fn write(&mut self, text: &str) {
        if self.append(text).is_err() {
            self.file = None;
        }
    }

    fn append(&mut self, text: &str) -> io::Result<()> {
        let (file, size) = match &mut self.file {
            Some(open) => open,
            None => {
                fs::DirBuilder::new().recursive(true).mode(0o700).create(self.path.parent().unwrap_or(&self.path))?;
                let file = File::options().create(true).append(true).open(&self.path)?;
                let size = file.metadata()?.len();
                self.file.insert((file, size))
            }
        };
        file.write_all(text.as_bytes())?;
        *size += text.len() as u64;
        if *size > MAX_BYTES {
            self.file = None;
            self.cut()?;
        }
        Ok(())
    }

    fn cut(&self) -> io::Result<()> {
        let Some(log) = Snapshot::open(&self.path)? else { return Ok(()) };
        let kept = log.bytes(log.end().saturating_sub(KEPT_BYTES), KEPT_BYTES)?;
        let kept = kept.splitn(2, |byte| *byte == b'\n').last().unwrap_or_default();
        let notice = format!("{}{}{}", CUT_NOTICE.0, log.end() - kept.len() as u64, CUT_NOTICE.1);
        let draft = self.path.with_extension("new");
        fs::write(&draft, [notice.as_bytes(), kept].concat())?;
        fs::rename(draft, &self.path)
    }
}

struct Snapshot {
    file: File,
    size: u64,
    notice: String,
    dropped: u64,
}

impl Snapshot {
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut head = [0; 96];
        let read = file.read_at(&mut head, 0)?;
        let head = String::from_utf8_lossy(&head[..read]);
        // An agent cannot forge the notice, because the first line of a log is always a heading of ours.
        let notice = head.split_inclusive('\n').next().unwrap_or_default();
        let dropped = notice.strip_prefix(CUT_NOTICE.0).and_then(|rest| rest.strip_suffix(CUT_NOTICE.1)?.parse().ok());
        let (notice, dropped) = dropped.map_or((String::new(), 0), |dropped| (notice.into(), dropped));
        Ok(Some(Self { size: file.metadata()?.len(), file, notice, dropped }))
    }

    fn end(&self) -> u64 {
        self.dropped + self.size - self.notice.len() as u64
    }

    fn bytes(&self, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        let offset = offset.clamp(self.dropped, self.end());
        let mut bytes = vec![0; limit.min(self.end() - offset) as usize];
        self.file.read_exact_at(&mut bytes, offset - self.dropped + self.notice.len() as u64)?;
        Ok(bytes)
    }

    fn piece(&self, offset: u64, limit: u64) -> io::Result<Piece> {
        let mut bytes = self.bytes(offset, limit)?;
        // A character that the limit splits goes whole into the next piece.
        let split = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        bytes.truncate(bytes.len() - split);
        let notice = if offset < self.dropped { &self.notice } else { "" };
        let next_offset = offset.clamp(self.dropped, self.end()) + bytes.len() as u64;
        Ok(Piece { text: format!("{notice}{}", String::from_utf8_lossy(&bytes)), next_offset })
    }
}
