//! The agent's own form of user-data.

use super::Draft;
use crate::tree::Node;

const KEYS: [&str; 2] = ["iamra", "write_files"];

pub fn read(document: &Node, draft: &mut Draft) {
    let findings = &mut draft.findings;
    document.allow_keys(&KEYS, findings);
    draft.iamra = document.flag("iamra", findings).or(draft.iamra);
    if let Some(list) = document.get("write_files") {
        draft.files.read(list, findings);
    }
}
