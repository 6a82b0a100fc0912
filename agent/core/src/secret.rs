//! Values that must never be shown.

/// Has no `Display` and a blank `Debug`, so each use is a visible call to [`Secret::expose`].
#[derive(Clone, Default, PartialEq, Eq, derive_more::Debug, derive_more::Constructor)]
#[debug("[secret]")]
pub struct Secret<T = String>(T);

impl<T> Secret<T> {
    pub fn expose(&self) -> &T {
        &self.0
    }

    pub fn into_exposed(self) -> T {
        self.0
    }
}

/// 32 random bytes, in hex. `None` if the system has no source of them.
pub fn random() -> Option<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).ok()?;
    Some(hex::encode(bytes))
}

/// Hex SHA-256, for recognising a value later without keeping it.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    use aws_lc_rs::digest::{SHA256, digest};
    hex::encode(digest(&SHA256, bytes.as_ref()))
}
