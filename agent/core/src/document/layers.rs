//! The base64 and gzip that tools wrap user-data in.

use crate::finding::{Code, Finding};
use crate::text;
use std::{borrow::Cow, fmt, io::Read};

pub const MAX_BYTES: usize = 2 << 20;
pub const MAX_EXPANDED_BYTES: usize = 16 << 20;
const MAX_LAYERS: usize = 4;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub fn check_size(bytes: &[u8], origin: &str) -> Result<(), Finding> {
    if bytes.len() > MAX_BYTES {
        let cause = "this is past the limit of 2 MiB";
        return Err(Code::Limit.at(origin, cause, "make it smaller"));
    }
    Ok(())
}

pub fn too_large(place: impl fmt::Display) -> Finding {
    let cause = "in all, the input is past the limit of 16 MiB after decompression";
    Code::Limit.at(place, cause, "make it smaller")
}

/// Counts what it decompresses, so that many small bombs fare no better than one large.
#[derive(Default)]
pub struct Unpacker {
    produced: usize,
}

impl Unpacker {
    pub fn gunzip(&mut self, bytes: &[u8], place: impl fmt::Display) -> Result<Vec<u8>, Finding> {
        let room = (MAX_EXPANDED_BYTES + 1).saturating_sub(self.produced);
        let mut content = Vec::new();
        let read = flate2::read::MultiGzDecoder::new(bytes)
            .take(room as u64)
            .read_to_end(&mut content);
        self.produced += content.len();
        if self.produced > MAX_EXPANDED_BYTES {
            return Err(too_large(place));
        }
        read.map(|_| content).map_err(|_| {
            let cause = "this is not gzip, or is damaged or cut short";
            Code::BadEncoding.at(place, cause, "compress and encode it again")
        })
    }

    /// What Bottlerocket makes of guestinfo: at most one base64, and then one gzip.
    pub fn open_guestinfo(&mut self, bytes: &[u8], origin: &str) -> Result<Vec<u8>, Finding> {
        let content = inside_base64(bytes).unwrap_or_else(|| bytes.into());
        if content.starts_with(GZIP_MAGIC) {
            self.gunzip(&content, origin)
        } else {
            Ok(content)
        }
    }

    /// What is inside any base64 and gzip.
    pub fn peel<'a>(&mut self, bytes: &'a [u8], origin: &str) -> Result<Cow<'a, [u8]>, Finding> {
        let mut content = Cow::Borrowed(bytes);
        for _ in 0..=MAX_LAYERS {
            content = Cow::Owned(if content.starts_with(GZIP_MAGIC) {
                self.gunzip(&content, origin)?
            } else if let Some(inner) = inside_base64(&content) {
                inner
            } else {
                return Ok(content);
            });
        }
        let cause = format!("this is past the limit of {MAX_LAYERS} layers of base64 and gzip");
        Err(Code::Limit.at(origin, cause, "encode it once"))
    }
}

/// No document is base64 by chance: each needs a `:`, a `#` or a `-`.
pub fn inside_base64(bytes: &[u8]) -> Option<Vec<u8>> {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"+/= \t\r\n".contains(&byte);
    let text = text::decode(bytes).filter(|text| text.bytes().all(fits))?;
    let inner = text::from_base64(&text).filter(|inner| !inner.is_empty())?;
    (inner.starts_with(GZIP_MAGIC) || text::decode(&inner).is_some()).then_some(inner)
}
