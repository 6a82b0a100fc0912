//! What `apply` last gave each node, of the things that the node cannot report. It is kept in a
//! Secret, since a guess at a secret could be tested against it.

use crate::file::Size;
use hybrid_core::protocol::item::Item;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Later releases must read these: add fields with defaults, and change nothing else.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub node_name: String,
    /// A Node that is made anew has only what kubelet's flags give it.
    pub node_uid: String,
    /// Each as `key=value:Effect`.
    pub taints: BTreeSet<String>,
    /// The node had not said with which taints it registers, so they were taken to be the file's.
    pub assumes_taints: bool,
    /// The keys of the labels.
    pub labels: BTreeSet<String>,
    /// For each secret, the fleet file's hash and the node's at a time when the two had the same value.
    #[serde(rename = "seals")]
    pub secret_hashes: BTreeMap<Item, [String; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Made>,
}

/// How the `command` driver made a node's VM, which nothing else could tell.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Made {
    /// The node's, in the fleet file.
    pub name: String,
    pub site: Option<String>,
    pub pool: String,
    pub command: Vec<String>,
    pub size: Size,
    /// The command may have destroyed it.
    pub is_going: bool,
}

/// By the names of their Nodes.
pub type Records = BTreeMap<String, Record>;
