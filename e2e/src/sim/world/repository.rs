//! The update repository. Some of its releases are bad.

pub const KUBELET_EXITS: &str = "1.56.1";
pub const LACKS_CONTROL: &str = "1.56.2";
pub const FAILS_TO_MIGRATE: &str = "1.56.3";

pub struct Repository {
    /// The newest first.
    pub releases: Vec<&'static str>,
    /// A release in a wave that has not begun.
    pub early: Option<&'static str>,
    /// It is gone for this command: `refresh`, `prepare` or `activate`.
    pub is_gone_for: Option<&'static str>,
}

impl Default for Repository {
    fn default() -> Self {
        Self {
            releases: vec![
                FAILS_TO_MIGRATE,
                LACKS_CONTROL,
                KUBELET_EXITS,
                "1.55.0",
                "1.54.0",
                "1.53.0",
                "1.52.0",
                "1.50.0",
            ],
            early: None,
            is_gone_for: None,
        }
    }
}
