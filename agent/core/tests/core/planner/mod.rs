//! What single passes decide and report.

mod by_certificate;
mod by_ssm;

use crate::certificates::issue;
use crate::fake_host::*;
use crate::input::*;
use hybrid_core::bottlerocket::kubelet::Process;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::cluster::Described;
use hybrid_core::finding::Finding;
use hybrid_core::plan::{Answer, Plan, Step};
use hybrid_core::provider::aws_files::{Issued, Keys};
use hybrid_core::provider::ssm::CONTROL_ROOT;
use hybrid_core::text::to_base64;
use jiff::SignedDuration;
use serde_json::json;
use std::ops::Range;

const CERTIFICATE: &str = "/etc/iam/pki/server.pem";
const KEY: &str = "/etc/iam/pki/server.key";
const OWN_KEY: &str = "/local/host-containers/hybrid-setup/pki/node.key";
const YEAR: Range<i64> = -10..365 * 24 * 3600;

/// The state, the codes of its reasons, and after a `+` those of the warnings.
fn verdict(plan: &Plan) -> String {
    let status = &plan.status;
    let code = |line: &str| format!(" {}", line.split(':').next().unwrap());
    let reasons: String = status
        .reason
        .lines()
        .filter(|line| line.contains(':'))
        .map(code)
        .collect();
    let warnings: String = status
        .warnings
        .iter()
        .map(|line| code(line).replace(' ', " +"))
        .collect();
    format!("{}{reasons}{warnings}", status.state)
}

fn joined() -> FakeHost {
    let mut host = FakeHost::ssm();
    assert_eq!(verdict(&host.settle()), "configured");
    host
}

fn rotate(host: &mut FakeHost, id: &str, serial: usize, at_second: i64) {
    for (path, content) in rotation(id, serial, START + SignedDuration::from_secs(at_second)) {
        host.disk.put(&path, content, START);
    }
}

fn node_config(
    name: &str,
    pair: Option<(String, String)>,
    pod_identity: bool,
) -> hybrid_core::spec::Spec {
    let sample = case("nodeconfig-iamra-multidoc.yaml")
        .replace("nodeName: node-01", &format!("nodeName: {name}"));
    let entries = pair
        .into_iter()
        .flat_map(|(certificate, key)| [(CERTIFICATE, certificate), (KEY, key)]);
    let files =
        Vec::from_iter(entries.map(|(path, content)| json!({"path": path, "content": content})));
    let native = json!({"write_files": files, "agent": {"pod_identity": pod_identity}});
    accepted(format!(
        "{}{native}",
        &sample[..sample.find("write_files").unwrap()]
    ))
}

fn by_certificate(life: Range<i64>, pod_identity: bool) -> FakeHost {
    FakeHost {
        spec: node_config("node-01", Some(issue(life, |_| {})), pod_identity),
        ..FakeHost::ssm()
    }
}

fn grant(host: &mut FakeHost, seconds: i64) {
    let keys = Keys::new("id", &host.second.to_string(), "token").unwrap();
    let issued = Issued {
        keys,
        retrieved_at: host.wall(),
        expires_at: host.wall() + SignedDuration::from_secs(seconds),
    };
    host.answer(Answer::Session(Ok(issued)));
}

fn failure<T>(code: &'static str) -> Result<T, Finding> {
    Err(Finding::new(code, "", "", ""))
}
