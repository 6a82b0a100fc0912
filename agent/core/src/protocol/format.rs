//! The envelope of every JSON file that the agent stores, and of an offer and an outline.
//!
//! Every later release must open these: add fields with defaults, and change nothing else without
//! raising [`FORMAT`] and migrating.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    let format = FORMAT;
    serde_json::to_vec_pretty(&Versioned { format, content }).unwrap_or_default()
}

/// The same on one line, with its keys in order.
pub fn line(content: &impl Serialize) -> String {
    let format = FORMAT;
    serde_json::json!(Versioned { format, content }).to_string()
}

/// `None` if the file is damaged or of a later format.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let file: Versioned<T> = serde_json::from_slice(bytes).ok()?;
    (file.format == FORMAT).then_some(file.content)
}
