//! Methods that release 0.1.0 had under other names. Nothing in this project calls them.

use crate::document::tree::Element;
use crate::finding::Finding;
use crate::pki::Pair;
use crate::provider::roles_anywhere::Setup;

impl Element {
    /// [`Code::at`](crate::finding::Code::at), for a code that is given as text.
    #[expect(clippy::disallowed_methods, reason = "the caller's code is text")]
    pub fn finding(
        &self,
        code: &'static str,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding::new(code, &self.place, cause, remedy)
    }
}

impl Pair {
    /// What may make AWS refuse the pair.
    pub fn doubts(&self, node_name: &str, place: &str) -> Vec<Finding> {
        self.warnings(node_name, place)
    }
}

impl Setup {
    /// What may make AWS or EKS refuse the helper's sessions.
    pub fn doubts(&self, node_name: &str) -> Vec<Finding> {
        self.warnings(node_name)
    }
}
