//! What makes the real kubelet exit as it starts. A test holds this to a recording of one.

use crate::cloud::Node;
use jiff::SignedDuration;

/// The simulated machine's.
const CPUS: u32 = 8;

struct Config<'a>(&'a str);

impl Config<'_> {
    fn text(&self, option: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(option)?.strip_prefix(": "))
    }

    fn number(&self, option: &str, default: i64) -> i64 {
        self.text(option)
            .and_then(|text| text.parse().ok())
            .unwrap_or(default)
    }

    /// Zero stands for the default.
    fn seconds(&self, option: &str) -> f64 {
        let time = self.text(option).and_then(|text| text.parse().ok());
        time.map_or(0.0, |time: SignedDuration| time.as_secs_f64())
    }

    /// YAML reads it as a number or a switch, where kubelet wants text.
    fn is_mistyped(&self, option: &str) -> bool {
        let is_typed = |text: &str| text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok();
        self.text(option).is_some_and(is_typed)
    }
}

/// Kubelet's complaint about its config file, its Node or its `--cloud-provider`, if it has one.
pub fn complaint(config: &str, node: &Node, cloud_provider: &str) -> Option<&'static str> {
    let config = Config(config);
    let rates = [
        "eventBurst",
        "eventRecordQPS",
        "kubeAPIBurst",
        "kubeAPIQPS",
        "registryBurst",
        "registryPullQPS",
    ];
    let texts = ["clusterDomain", "containerLogMaxSize", "reservedSystemCPUs"];
    let [grace, critical] = ["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"]
        .map(|option| config.seconds(option));
    let [oldest, youngest] =
        ["imageMaximumGCAge", "imageMinimumGCAge"].map(|option| config.seconds(option));
    let youngest = if youngest == 0.0 { 120.0 } else { youngest };
    let interval = "containerLogMonitorInterval";
    let effects = [":NoSchedule", ":PreferNoSchedule", ":NoExecute"];
    let is_bad_taint = |taint: &String| !effects.iter().any(|effect| taint.ends_with(effect));
    let is_bad_label = |name: &String| {
        let domain = name.split_once('/').map_or("", |(domain, _)| domain);
        domain == "node-role.kubernetes.io" || domain != domain.to_lowercase()
    };
    let faults = [
        (
            texts.iter().any(|option| config.is_mistyped(option)),
            "cannot unmarshal into a string",
        ),
        (
            rates.iter().any(|option| config.number(option, 0) < 0),
            "must not be a negative number",
        ),
        (
            config.number("maxParallelImagePulls", 1) < 1,
            "must be a positive number",
        ),
        (
            config.number("containerLogMaxFiles", 5) < 2,
            "containerLogMaxFiles must be greater than 1",
        ),
        (
            config.number("containerLogMaxWorkers", 1) < 1,
            "containerLogMaxWorkers must be at least 1",
        ),
        (
            config.text(interval).is_some() && config.seconds(interval) < 3.0,
            "the monitor interval must be at least 3s",
        ),
        (
            config.number("imageGCLowThresholdPercent", 80)
                >= config.number("imageGCHighThresholdPercent", 85),
            "the low threshold must be less than the high one",
        ),
        (
            oldest > 0.0 && oldest <= youngest,
            "the maximum age must be greater than the minimum",
        ),
        (
            critical > grace
                || [grace, critical]
                    .iter()
                    .any(|time| *time > 0.0 && *time < 1.0),
            "invalid shutdown grace period",
        ),
        (
            config
                .text("allowedUnsafeSysctls")
                .is_some_and(|list| list.split(['[', ' ', ',', ']']).any(|item| item == "*")),
            "the sysctls are not known to be namespaced",
        ),
        (
            config
                .text("reservedSystemCPUs")
                .is_some_and(|list| !list.split(',').all(are_online)),
            "reserved-cpus is not a subset of online-cpus",
        ),
        (
            !["", "external"].contains(&cloud_provider),
            "the cloud provider is not supported",
        ),
        (node.taints.iter().any(is_bad_taint), "invalid taint effect"),
        (node.labels.keys().any(is_bad_label), "invalid node labels"),
    ];
    faults
        .into_iter()
        .find_map(|(applies, complaint)| applies.then_some(complaint))
}

fn are_online(range: &str) -> bool {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    matches!([first, last].map(str::parse::<u32>), [Ok(first), Ok(last)] if first <= last && last < CPUS)
}
