//! Settings that are the operator's to choose, but will hurt as they are.

use crate::bottlerocket::host::{Os, Version};
use crate::bottlerocket::settings::{self, Settings, comparable};
use crate::finding::{Code, Finding};
use crate::spec::{Provider, Spec};
use jiff::SignedDuration;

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

/// Values that are each valid, and together make kubelet exit.
pub fn on_kubelet(known: &Settings) -> Vec<Finding> {
    let word = |name: &str| {
        known
            .get(&format!("kubernetes.{name}"))
            .and_then(|value| comparable(value).pop())
    };
    let percent = |name, default| {
        word(name)
            .and_then(|text| text.parse().ok())
            .unwrap_or(default)
    };
    let time = |name| {
        word(name)
            .and_then(|text| text.parse::<SignedDuration>().ok())
            .unwrap_or_default()
    };
    let has_grace = |signal| {
        known.has(&settings::key(
            "kubernetes.eviction-soft-grace-period",
            signal,
        ))
    };
    let rules = [
        (
            percent("image-gc-low-threshold-percent", 80)
                < percent("image-gc-high-threshold-percent", 85),
            "image-gc-low-threshold-percent",
            "set it below the high threshold; their defaults are 80 and 85",
        ),
        (
            known
                .table("kubernetes.eviction-soft")
                .all(|(signal, _)| has_grace(signal)),
            "eviction-soft",
            "give each signal a grace period too",
        ),
        (
            time("shutdown-grace-period-for-critical-pods") <= time("shutdown-grace-period"),
            "shutdown-grace-period-for-critical-pods",
            "make it no longer than shutdown-grace-period",
        ),
    ];
    let broken = rules.into_iter().filter(|(holds, ..)| !holds);
    let cause = "it contradicts another setting, and kubelet will exit";
    broken
        .map(|(_, key, remedy)| {
            Code::KubeletConflict.at(format!("settings.kubernetes.{key}"), cause, remedy)
        })
        .collect()
}

pub fn control_disabled() -> Finding {
    let cause = "the control container is disabled, and it is what talks to SSM";
    Code::ControlDisabled.at(
        format!("settings.{}", settings::CONTROL_ENABLED),
        cause,
        "set it to true",
    )
}
