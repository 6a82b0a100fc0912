//! A PersistentVolume, and which nodes can reach it.

use std::collections::BTreeMap;
use std::fmt;

/// A Node's labels, and its name under [`NAME_FIELD`].
pub type Labels = BTreeMap<String, String>;

/// The one field of a Node that an affinity can select by.
pub const NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Debug, Default)]
pub struct Volume {
    pub name: String,
    /// As `NAMESPACE/NAME`.
    pub claim: Option<String>,
    /// Its name in a Node's `status.volumesAttached`.
    pub handle: Option<String>,
    /// It is a path on the machine: `local` or `hostPath`.
    pub is_host_path: bool,
    /// A Node must meet every requirement of one of these terms.
    pub affinity: Vec<Vec<Requirement>>,
}

#[derive(Clone, Debug)]
pub struct Requirement {
    pub key: String,
    /// As Kubernetes spells it.
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    fn is_met_by(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first()));
        match &*self.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }

    /// A zone's storage outlives the last node in it.
    fn is_about_a_zone(&self) -> bool {
        self.key.starts_with("topology.csi.vmware.com/")
            || self.key.ends_with("zone")
            || self.key.ends_with("region")
    }
}

impl Volume {
    fn selects(&self, node: &Labels) -> bool {
        let is_met = |term: &Vec<Requirement>| {
            !term.is_empty() && term.iter().all(|requirement| requirement.is_met_by(node))
        };
        self.affinity.iter().any(is_met)
    }

    /// Drivers of local storage each have their own label for a node, so no key is looked for.
    pub(super) fn is_only_on(&self, node: &Labels, staying: &[Labels]) -> bool {
        let mut requirements = self.affinity.iter().flatten();
        let is_zonal = !self.is_host_path && requirements.all(Requirement::is_about_a_zone);
        !is_zonal && self.selects(node) && !staying.iter().any(|other| self.selects(other))
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let claim = self.claim.iter().map(|claim| format!("claim {claim}"));
        match &*Vec::from_iter(claim.chain(self.handle.clone())).join(", ") {
            "" => f.write_str(&self.name),
            details => write!(f, "{} ({details})", self.name),
        }
    }
}
