//! Settings that Bottlerocket's API takes, and on which kubelet then exits.

use crate::bottlerocket::settings::{self, Settings, comparable};
use crate::finding::{Code, Finding};
use jiff::SignedDuration;

/// The least number that kubelet takes for each of these.
const LEAST: [(&str, i64); 9] = [
    ("container-log-max-files", 2),
    ("container-log-max-workers", 1),
    ("event-burst", 0),
    ("event-qps", 0),
    ("kube-api-burst", 0),
    ("kube-api-qps", 0),
    ("max-parallel-image-pulls", 1),
    ("registry-burst", 0),
    ("registry-qps", 0),
];

pub struct Objection {
    /// The settings and tables that take part in it.
    keys: Vec<String>,
    pub finding: Finding,
}

impl Objection {
    pub fn concerns(&self, key: &str) -> bool {
        let is_it = |own: &String| {
            key.strip_prefix(own)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.keys.iter().any(is_it)
    }
}

struct Rules<'a> {
    known: &'a Settings,
    broken: Vec<Objection>,
}

impl Rules<'_> {
    fn words(&self, name: &str) -> Vec<String> {
        let value = self.known.get(&format!("kubernetes.{name}"));
        value.map(comparable).unwrap_or_default()
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.words(name).pop()?.parse().ok()
    }

    fn time(&self, name: &str) -> Option<SignedDuration> {
        self.parsed(name)
    }

    /// The finding is placed at the first of `names`.
    fn require(&mut self, holds: bool, names: &[&str], remedy: &str) {
        if let (false, [first, others @ ..]) = (holds, names) {
            let cause = match others {
                [] => "kubelet exits on this value",
                _ => "it contradicts another setting, and kubelet exits on that",
            };
            self.broken.push(Objection {
                keys: names
                    .iter()
                    .map(|name| format!("kubernetes.{name}"))
                    .collect(),
                finding: Code::KubeletConflict.at(
                    format!("settings.kubernetes.{first}"),
                    cause,
                    remedy,
                ),
            });
        }
    }
}

pub fn objections(known: &Settings) -> Vec<Objection> {
    let mut rules = Rules {
        known,
        broken: Vec::new(),
    };
    for (name, least) in LEAST {
        let holds = rules.parsed(name).is_none_or(|number: i64| number >= least);
        rules.require(holds, &[name], &format!("give {least} or more"));
    }
    image_collection(&mut rules);
    times(&mut rules);
    spellings(&mut rules);
    let has_grace = |signal| {
        known.has(&settings::key(
            "kubernetes.eviction-soft-grace-period",
            signal,
        ))
    };
    rules.require(
        known
            .table("kubernetes.eviction-soft")
            .all(|(signal, _)| has_grace(signal)),
        &["eviction-soft", "eviction-soft-grace-period"],
        "give each signal a grace period too",
    );
    rules.broken
}

fn image_collection(rules: &mut Rules) {
    let thresholds @ [low, high] = [
        "image-gc-low-threshold-percent",
        "image-gc-high-threshold-percent",
    ];
    rules.require(
        rules.parsed(low).unwrap_or(80) < rules.parsed(high).unwrap_or(85),
        &thresholds,
        "set it below the high threshold; their defaults are 80 and 85",
    );
    let ages @ [maximum, minimum] = ["image-maximum-gc-age", "image-minimum-gc-age"];
    // Kubelet reads a zero as unset.
    let age = |name| rules.time(name).filter(|age| !age.is_zero());
    let least = age(minimum).unwrap_or(SignedDuration::from_mins(2));
    rules.require(
        age(maximum).is_none_or(|most| most > least),
        &ages,
        "make it longer than image-minimum-gc-age, whose default is 2m",
    );
}

fn times(rules: &mut Rules) {
    let interval = "container-log-monitor-interval";
    rules.require(
        rules.time(interval).is_none_or(|time| time.as_secs() >= 3),
        &[interval],
        "give 3s or more",
    );
    let periods = [
        "shutdown-grace-period-for-critical-pods",
        "shutdown-grace-period",
    ];
    let [critical, all] = periods.map(|name| rules.time(name).unwrap_or_default());
    rules.require(
        critical <= all,
        &periods,
        "make it no longer than shutdown-grace-period",
    );
    for (name, period) in periods.into_iter().zip([critical, all]) {
        rules.require(
            period.is_zero() || period.as_secs() >= 1,
            &[name],
            "give 0s, or 1s or more",
        );
    }
}

fn spellings(rules: &mut Rules) {
    // The template writes these without quotes, so kubelet finds a number where it wants text.
    for (name, remedy) in [
        (
            "reserved-cpus",
            "write a single CPU as a range, such as 0-0",
        ),
        ("container-log-max-size", "give it a unit, such as 10Mi"),
    ] {
        rules.require(rules.parsed::<f64>(name).is_none(), &[name], remedy);
    }
    let ascends = |range: &str| {
        range
            .split('-')
            .map(str::parse::<u32>)
            .map(Result::ok)
            .is_sorted()
    };
    let cpus = rules.words("reserved-cpus").concat();
    rules.require(
        cpus.split(',').all(ascends),
        &["reserved-cpus"],
        "write each range from its lower end",
    );
    let sysctls = "allowed-unsafe-sysctls";
    rules.require(
        !rules.words(sysctls).contains(&"*".into()),
        &[sysctls],
        "name a group, such as net.*, in place of *",
    );
}
