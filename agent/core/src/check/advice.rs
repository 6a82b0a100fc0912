//! Settings that are the operator's to choose, but will hurt as they are.

use crate::bottlerocket::host::{Os, Version};
use crate::bottlerocket::settings::{
    API_SERVER, AUTHENTICATION_MODE, CLOUD_PROVIDER, CLUSTER_CERTIFICATE, CLUSTER_DNS,
    CONTROL_ENABLED, PROVIDER_ID, SERVER_TLS_BOOTSTRAP, Settings,
};
use crate::bottlerocket::variant::Build;
use crate::bottlerocket::{kubelet, objections};
use crate::finding::{Code, Finding};
use crate::spec::{Provider, Spec};
use crate::userdata;

pub fn unsupported_os(os: &Os) -> Option<Finding> {
    (!os.has_authenticator()).then(|| {
        Code::OsTooOld.at(
            format!("Bottlerocket {} ({})", os.version_id, os.variant_id),
            "it has no aws-iam-authenticator, so it cannot join by either provider",
            format!("update it to {} or later", Version::FIRST_HYBRID),
        )
    })
}

/// `check`, `render`, the agent and `doctor` all ask here.
pub fn on_machine(spec: &Spec, live: &Settings, build: Build) -> Vec<Finding> {
    let mut advice = on_joining(spec, live);
    let is_garbled = |id| kubelet::escaped(id) != id;
    if spec.provider == Provider::RolesAnywhere && live.text(PROVIDER_ID).is_some_and(is_garbled) {
        let cause = "Bottlerocket escapes some of its characters as if for HTML, and the Node gets that form for good";
        let remedy = "choose one without `=`, `&`, quotes and angle brackets";
        advice.push(Code::ProviderId.at(format!("settings.{PROVIDER_ID}"), cause, remedy));
    }
    advice.extend(in_users_words(spec, objections::to_whole(live, build)));
    // With an activation, the agent enables it.
    if spec.provider == Provider::Ssm && spec.activation.is_none() && !live.is_true(CONTROL_ENABLED)
    {
        advice.push(control_disabled());
    }
    advice
}

fn on_joining(spec: &Spec, live: &Settings) -> Vec<Finding> {
    let discovers = spec.settings.is_some();
    let mut advice = Vec::new();
    let mut advise = |hurts: bool, code: Code, key: &str, cause: &str, remedy: &str| {
        if hurts {
            advice.push(code.at(format!("settings.{key}"), cause, remedy));
        }
    };
    for key in [API_SERVER, CLUSTER_CERTIFICATE] {
        advise(
            !live.has(key) && !discovers,
            Code::ClusterIncomplete,
            key,
            "it is not set, so kubelet cannot reach the cluster",
            "take it from `aws eks describe-cluster`",
        );
    }
    advise(
        live.text(AUTHENTICATION_MODE) == Some("tls"),
        Code::AuthenticationMode,
        AUTHENTICATION_MODE,
        "kubelet will not use AWS credentials",
        "set it to \"aws\"",
    );
    advise(
        live.is_true("kubernetes.standalone-mode"),
        Code::StandaloneMode,
        "kubernetes.standalone-mode",
        "kubelet will not join any cluster",
        "set it to false",
    );
    advise(
        live.text(CLOUD_PROVIDER) == Some("external"),
        Code::CloudProvider,
        CLOUD_PROVIDER,
        "the Node will stay tainted as uninitialised, waiting for a cloud controller",
        "set it to \"\"",
    );
    advise(
        !live.has(CLUSTER_DNS) && !discovers,
        Code::NoClusterDns,
        CLUSTER_DNS,
        "it is not set, so pods get no cluster DNS",
        "set it to address 10 of the service CIDR, such as 172.16.0.10",
    );
    advise(
        live.get(SERVER_TLS_BOOTSTRAP) == Some(&false.into())
            && !live.has("kubernetes.server-certificate"),
        Code::NoServingCertificate,
        SERVER_TLS_BOOTSTRAP,
        "kubelet gets no serving certificate from the cluster, so `kubectl logs` and `exec` fail",
        "set it to true",
    );

    advice
}

/// For user-data whose machine's other settings are not known.
pub fn on_user_data(spec: &Spec, given: &Settings, build: Build) -> Vec<Finding> {
    in_users_words(spec, objections::to_values(&spec.over(given), build))
}

/// Adds the NodeConfig's own name for a setting that comes from it.
fn in_users_words(spec: &Spec, objections: Vec<objections::Objection>) -> Vec<Finding> {
    let reword = |objection: objections::Objection| {
        let mut mapped = spec.settings.iter().flat_map(Settings::keys);
        let key = mapped.find(|key| objection.concerns(key));
        let mut finding = objection.finding;
        if let Some(option) = key.and_then(userdata::kubelet::option_of) {
            finding.cause += &format!(" (see {option} in the NodeConfig)");
        }
        finding
    };
    objections.into_iter().map(reword).collect()
}

pub fn control_disabled() -> Finding {
    let cause = "the control container is disabled, and it is what talks to SSM";
    Code::ControlDisabled.at(
        format!("settings.{}", CONTROL_ENABLED),
        cause,
        "set it to true",
    )
}
