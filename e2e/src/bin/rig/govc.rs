//! Looks into vcsim, and changes it, as its administrator.

use crate::programs::run as sh;
use regex_lite::Regex;
use serde_json::Value;

pub const VCSIM: &str = "127.0.0.1:8989";
/// What `govc` needs besides its URL.
pub const PLACE: &str = "GOVC_DATACENTER=DC0 GOVC_DATASTORE=LocalDS_0 GOVC_RESOURCE_POOL=/DC0/host/DC0_C0/Resources GOVC_NETWORK=DC0_DVPG0";

/// As vCenter's administrator, past the front.
#[track_caller]
pub fn govc(line: &str) -> String {
    sh(&format!("{} govc {line}", environment(VCSIM)))
}

/// One property of an object.
pub fn property(object: &str, path: &str) -> Value {
    govc(&format!("object.collect -json {object} {path}"))
        .parse::<Value>()
        .unwrap()[0]["Val"]
        .take()
}

/// A value of its extraConfig. vcsim appends where vCenter replaces.
pub fn option(config: &Value, key: &str) -> String {
    let last = config["ExtraConfig"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|option| option["Key"] == key);
    last.and_then(|option| option["Value"].as_str())
        .unwrap_or_default()
        .into()
}

pub fn captured(pattern: &str, text: &str) -> Option<String> {
    Some(Regex::new(pattern).unwrap().captures(text)?[1].into())
}

/// The start of a command line, with what `govc` needs to reach this server.
pub fn environment(server: &str) -> String {
    format!("env GOVC_TLS_CA_CERTS=vcenter.pem GOVC_URL=https://user:pass@{server}/sdk {PLACE}")
}
