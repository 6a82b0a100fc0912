//! What the machine decides and reports, pass by pass.

mod address;
mod budget;
mod by_certificate;
mod by_ssm;
mod changes;
mod checkups;
mod clones;
mod cluster_ca;
mod copied_by_hand;
mod discovery;
mod enrollment;
mod first_boot;
mod kubelet;
mod leftovers;
mod outage;
mod publishing;
mod reports;
mod sessions;
mod stored_files;
mod timers;
mod tpm;

use crate::certificates::issue;
use crate::disk::*;
use crate::fake_host::*;
use crate::fake_node::FakeNode;
use crate::input::*;
use hybrid_core::bottlerocket::host::Process;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::finding::Code;
use hybrid_core::http::CallError;
use hybrid_core::identity::ssm::CONTROL_ROOT;
use hybrid_core::pki::certificates;
use hybrid_core::protocol::status::State;
use hybrid_core::text::to_base64;
use hybrid_engine::action::Action;
use hybrid_engine::calls::{Call, Response};
use jiff::SignedDuration;
use serde_json::json;
use std::{ops::Range, time::Duration};

const CERTIFICATE: &str = "/etc/iam/pki/server.pem";
const KEY: &str = "/etc/iam/pki/server.key";
const OWN_CERTIFICATE: &str = "/local/host-containers/hybrid-setup/pki/node.crt";
const OWN_KEY: &str = "/local/host-containers/hybrid-setup/pki/node.key";
const POD_IDENTITY: &str = "/var/eks-hybrid/.aws/credentials";
const MAX_PODS: &str = "kubernetes.max-pods";
const YEAR: Range<i64> = -10..365 * 24 * 3600;
const DAY: u64 = 24 * 3600;

type PemPair = (String, String);

#[track_caller]
fn joined_with(user_data: &str) -> FakeHost {
    let mut host = FakeHost::new(user_data);
    assert_eq!(host.settle().verdict(), "configured");
    host
}

#[track_caller]
fn joined() -> FakeHost {
    joined_with("")
}

/// A NodeConfig for a machine whose control container has registered already.
fn ssm_config(kubelet: &str) -> String {
    format!(
        "{HEAD}  hybrid: {{ssm: {{activationId: 0a1b2c3d-1111-4222-8333-444455556666, \
         activationCode: Example/Code+0123456}}}}\n  kubelet: {{{kubelet}}}\n"
    )
}

fn rotate(host: &mut FakeHost, id: &str, serial: usize, at_second: i64) {
    for (path, content) in rotation(id, serial, START + SignedDuration::from_secs(at_second)) {
        host.disk.put(&path, content, START);
    }
}

/// Moves the clock on, and has SSM keep up.
fn at_second(host: &mut FakeHost, second: u64) {
    host.second = second;
    rotate(host, INSTANCE, second as usize + 2, second as i64);
}

fn pair(life: Range<i64>) -> PemPair {
    issue(life, |_| {})
}

fn role_config(name: &str, pair: Option<&PemPair>, pod_identity: bool) -> String {
    let role = role(name);
    let entries = pair
        .into_iter()
        .flat_map(|(certificate, key)| [(CERTIFICATE, certificate), (KEY, key)]);
    let files =
        Vec::from_iter(entries.map(|(path, content)| json!({"path": path, "content": content})));
    let native = json!({"write_files": files, "agent": {"pod_identity": pod_identity}});
    format!("{HEAD}  hybrid: {{iamRolesAnywhere: {role}}}\n---\n{native}")
}

fn refuse(host: &mut FakeHost, (certificate, _): &PemPair) {
    let leaf = certificates(certificate.as_bytes(), "").unwrap().remove(0);
    host.answer(move |call| {
        matches!(call, Call::CreateSession(request) if request.pair.leaf == leaf).then(refused)
    });
}

fn with_pair(pair: &PemPair) -> String {
    role_config("node-01", Some(pair), false)
}

fn by_certificate(life: Range<i64>, pod_identity: bool) -> FakeHost {
    FakeHost::new(&role_config("node-01", Some(&pair(life)), pod_identity))
}

fn refused<T>() -> Result<T, CallError> {
    Err(CallError::Refused(finding(Code::AwsRefused)))
}

fn unreachable<T>() -> Result<T, CallError> {
    Err(CallError::Unreachable(finding(Code::Unreachable)))
}

fn is_session(call: &Call) -> bool {
    matches!(call, Call::CreateSession(_))
}

fn is_lookup(call: &Call) -> bool {
    matches!(call, Call::DescribeCluster { .. })
}

fn blanking() -> Action {
    Action::Commit(Settings::of(CREDENTIALS, ""))
}

/// A Node that kubelet has just made, and on which the agent has reported.
fn reported_on(host: &mut FakeHost) -> FakeNode {
    let mut node = FakeNode::default();
    node.register(json!({}));
    host.meet(Ok(&mut node));
    node
}

/// The user-data of [`role_config`], with its pair at other paths.
fn with_paths(user_data: &str, certificate: &str, key: &str) -> String {
    let paths = format!(r#""certificatePath":"{certificate}","privateKeyPath":"{key}","nodeName""#);
    user_data
        .replace(CERTIFICATE, certificate)
        .replace(KEY, key)
        .replace(r#""nodeName""#, &paths)
}
