//! Reads parts of a file that may be anything: a FIFO, a device, huge, or cut.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use memchr::memmem::Finder;
use rustix::fs::{Mode, OFlags};

/// No table that is read whole is as large as this in a sound file.
const READ_LIMIT: u64 = 4 << 20;
const PIECE: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Span {
    pub offset: u64,
    pub size: u64,
}

pub struct Input {
    file: File,
    size: u64,
    mode: u32,
}

impl Input {
    /// Opens only a regular file: merely opening a device or a FIFO can have effects.
    pub fn open(path: &Path) -> Option<Self> {
        if !path.is_file() {
            return None;
        }
        // It may have been replaced meanwhile.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let metadata = file.metadata().ok()?;
        if !metadata.is_file() {
            return None;
        }
        Some(Self { file, size: metadata.len(), mode: metadata.mode() })
    }

    pub fn changes_identity(&self) -> bool {
        const SET_UID_OR_GID: u32 = 0o6000;
        self.mode & SET_UID_OR_GID != 0
    }

    /// Fewer bytes, or none, where the file ends or cannot be read.
    pub fn read(&self, offset: u64, size: u64) -> Vec<u8> {
        let size = size.min(self.size.saturating_sub(offset)).min(READ_LIMIT);
        let mut bytes = vec![0; size as usize];
        if self.file.read_exact_at(&mut bytes, offset).is_err() {
            bytes.clear();
        }
        bytes
    }

    /// Where `text` begins, counted from the start of `span`. It stops after `most` places.
    pub fn find(&self, span: Span, text: &[u8], most: usize) -> Vec<u64> {
        let finder = Finder::new(text);
        let overlap = text.len() as u64 - 1;
        let mut places = Vec::new();
        for start in (0..span.size).step_by(PIECE as usize) {
            let size = (PIECE + overlap).min(span.size - start);
            let piece = self.read(span.offset.saturating_add(start), size);
            if piece.is_empty() {
                break;
            }
            for place in finder.find_iter(&piece) {
                places.push(start + place as u64);
                if places.len() == most {
                    return places;
                }
            }
        }
        places
    }
}

/// The start of a script. Bytes that are not UTF-8 are replaced.
pub fn start_of_text(path: &Path) -> Option<String> {
    let bytes = Input::open(path)?.read(0, PIECE);
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The C string at the start of `bytes`, if it ends there.
pub fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    let end = memchr::memchr(0, bytes)?;
    Some(&bytes[..end])
}
