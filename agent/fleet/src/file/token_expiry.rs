//! A note beside a `tokenFile` that says until when its token is of use. It holds no secret, so it goes into git.

use super::sources::Secrets;
use super::sources::Sources;
use hybrid_core::document::layers;
use hybrid_core::document::tree::Element;
use hybrid_core::secret::{Secret, fingerprint};
use hybrid_core::text;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct TokenExpiry {
    /// Of the token, which someone may since have replaced by hand.
    fingerprint: String,
    /// When the token ends, or when its node was found to have enrolled.
    pub at: Timestamp,
    /// It was minted whether or not its node had enrolled.
    #[serde(default)]
    pub is_forced: bool,
}

impl TokenExpiry {
    pub fn new(token: &Secret, at: Timestamp, is_forced: bool) -> Self {
        Self {
            fingerprint: fingerprint(token.expose()),
            at,
            is_forced,
        }
    }

    pub fn file_of(token_file: &str) -> String {
        format!("{token_file}.expiry")
    }

    pub fn read(content: &[u8]) -> Option<Self> {
        serde_json::from_str(&text::decode(content)?).ok()
    }

    pub fn text(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    /// Whether it speaks for a file with this token. Another checkout has the note alone.
    pub fn covers(&self, token: &str) -> bool {
        token.is_empty() || fingerprint(token) == self.fingerprint
    }
}

/// Takes `tokenFile` out of a node's layer, if its token is known to be spent or to have ended.
pub(super) fn drop_dead_token(
    layer: &mut Element,
    sources: &Sources,
    secrets: Secrets,
    now: Timestamp,
) {
    let Some(enroll) = layer.at_mut(&super::secrets::ENROLL) else {
        return;
    };
    let is_dead = |name: &Element| {
        let note = name.derived(&TokenExpiry::file_of(name.text().ok()?));
        let expiry = TokenExpiry::read(&sources.bytes(&note, layers::MAX_BYTES).ok()?.0)?;
        let covers = |file: Element| file.text().is_ok_and(|token| expiry.covers(token.trim()));
        Some(
            expiry.at <= now
                && (sources.lacks(name, secrets) || sources.text(name).is_ok_and(covers)),
        )
    };
    if enroll.get("tokenFile").and_then(is_dead) == Some(true) {
        enroll.take("tokenFile");
    }
}
