//! Settings that are the operator's to choose, but will hurt as they are.

use crate::bottlerocket::host::{Os, Version};
use crate::bottlerocket::settings::{self, Settings, comparable};
use crate::bottlerocket::{kubelet, kubelet_rules};
use crate::finding::{Code, Finding};
use crate::spec::{Provider, Spec};

pub fn unsupported_os(os: &Os) -> Option<Finding> {
    (!os.has_authenticator()).then(|| {
        Code::OsTooOld.at(
            format!("Bottlerocket {} ({})", os.version_id, os.variant_id),
            "it has no aws-iam-authenticator, so it cannot join by either provider",
            format!("update it to {} or later", Version::FIRST_HYBRID),
        )
    })
}

pub fn on_settings(spec: &Spec, live: &Settings) -> Vec<Finding> {
    let discovers = spec.settings.is_some();
    let mut advice = Vec::new();
    let mut advise = |hurts: bool, code: Code, key: &str, cause: &str, remedy: &str| {
        if hurts {
            advice.push(code.at(format!("settings.{key}"), cause, remedy));
        }
    };
    for key in [settings::API_SERVER, settings::CLUSTER_CERTIFICATE] {
        advise(
            !live.has(key) && !discovers,
            Code::ClusterIncomplete,
            key,
            "it is not set, so kubelet cannot reach the cluster",
            "take it from `aws eks describe-cluster`",
        );
    }
    advise(
        live.text(settings::AUTHENTICATION_MODE) == Some("tls"),
        Code::AuthenticationMode,
        settings::AUTHENTICATION_MODE,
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
        live.get(settings::CLOUD_PROVIDER)
            .is_some_and(|value| comparable(value) != [""]),
        Code::CloudProvider,
        settings::CLOUD_PROVIDER,
        "the Node will stay tainted as uninitialised, waiting for a cloud controller",
        "set it to \"\"",
    );
    advise(
        !live.has(settings::CLUSTER_DNS) && !discovers,
        Code::NoClusterDns,
        settings::CLUSTER_DNS,
        "it is not set, so pods get no cluster DNS",
        "set it to address 10 of the service CIDR, such as 172.16.0.10",
    );
    advise(
        live.get(settings::SERVER_TLS_BOOTSTRAP) == Some(&false.into())
            && !live.has("kubernetes.server-certificate"),
        Code::NoServingCertificate,
        settings::SERVER_TLS_BOOTSTRAP,
        "kubelet gets no serving certificate from the cluster, so `kubectl logs` and `exec` fail",
        "set it to true",
    );
    let garbled = live
        .text(settings::PROVIDER_ID)
        .is_some_and(|id| kubelet::escaped(id) != id);
    advise(
        garbled && spec.provider == Provider::RolesAnywhere,
        Code::ProviderId,
        settings::PROVIDER_ID,
        "Bottlerocket escapes some of its characters as if for HTML, and the Node gets that form for good",
        "choose one without `=`, `&`, quotes and angle brackets",
    );
    advice.extend(on_kubelet(live));
    // With an activation, the agent enables it.
    if spec.provider == Provider::Ssm
        && spec.activation.is_none()
        && !live.is_true(settings::CONTROL_ENABLED)
    {
        advice.push(control_disabled());
    }
    advice
}

/// Values that the API takes, and on which kubelet exits.
pub fn on_kubelet(known: &Settings) -> Vec<Finding> {
    let objections = kubelet_rules::objections(known).into_iter();
    objections.map(|objection| objection.finding).collect()
}

pub fn control_disabled() -> Finding {
    let cause = "the control container is disabled, and it is what talks to SSM";
    Code::ControlDisabled.at(
        format!("settings.{}", settings::CONTROL_ENABLED),
        cause,
        "set it to true",
    )
}
