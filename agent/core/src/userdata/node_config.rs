//! nodeadm's NodeConfig.

use super::draft::Fields;
use super::mapper::Mapper;
use super::{Context, Draft, containerd, kubelet};
use crate::bottlerocket::model::Reader;
use crate::bottlerocket::path::{AWS_CONFIG, HostPath};
use crate::bottlerocket::settings::{self, Settings};
use crate::document::tree::{Element, Value};
use crate::finding::{Code, Finding, Findings};
use crate::identity::{helper, roles_anywhere};
use crate::spec::activation::{Activation, control_user_data};
use crate::spec::{PairPaths, Provider, Role};
use crate::userdata::node_config::settings::{
    API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS, CLUSTER_NAME, REGION,
};
use crate::{cluster, names};
use std::collections::{BTreeMap, BTreeSet};

pub const API_VERSION: &str = "node.eks.aws/v1alpha1";
pub const DEFAULT_PAIR_PATHS: [(&str, &str); 2] = [
    ("certificatePath", "/etc/iam/pki/server.pem"),
    ("privateKeyPath", "/etc/iam/pki/server.key"),
];
const DEFAULT_AWS_CONFIG: &str = "/etc/aws/hybrid/config";
const LOCAL_STORAGE: &str =
    "set it in first-boot settings, as `hybridctl render` does: it is unsafe once kubelet runs";

const FIELDS: [&str; 18] = [
    "cluster.name",
    "cluster.region",
    "cluster.apiServerEndpoint",
    "cluster.certificateAuthority",
    "cluster.cidr",
    "containerd.config",
    "kubelet.config",
    "kubelet.flags",
    "hybrid.enableCredentialsFile",
    "hybrid.ssm.activationId",
    "hybrid.ssm.activationCode",
    "hybrid.iamRolesAnywhere.nodeName",
    "hybrid.iamRolesAnywhere.trustAnchorArn",
    "hybrid.iamRolesAnywhere.profileArn",
    "hybrid.iamRolesAnywhere.roleArn",
    "hybrid.iamRolesAnywhere.certificatePath",
    "hybrid.iamRolesAnywhere.privateKeyPath",
    "hybrid.iamRolesAnywhere.awsConfigPath",
];

/// Each with its way out. All but the first three are only in nodeadm for EC2.
const UNSUPPORTED: [(&str, &str); 10] = [
    (
        "cluster.enableOutpost",
        "remove it: hybrid nodes cannot join a cluster on Outposts",
    ),
    ("cluster.id", "remove it: only Outposts use it"),
    ("instance.localStorage.strategy", LOCAL_STORAGE),
    ("instance.localStorage.mountPath", LOCAL_STORAGE),
    ("instance.localStorage.disabledMounts", LOCAL_STORAGE),
    (
        "instance.environment",
        "for a proxy, set settings.network.https-proxy at first boot",
    ),
    (
        "instance.network",
        "set settings.dns or settings.network at first boot",
    ),
    ("featureGates", "remove it"),
    ("kubelet.maxPodsExpression", "give kubelet.config.maxPods"),
    (
        "containerd.baseRuntimeSpec",
        "set settings.oci-defaults at first boot",
    ),
];

pub fn is_one(document: &Element) -> bool {
    let is_marker = |key: &str| ["apiversion", "kind", "spec"].contains(&&*key.to_lowercase());
    matches!(&document.value, Value::Map(entries) if entries.iter().any(|(key, _)| is_marker(key)))
}

pub fn gather(document: &Element, draft: &mut Draft) {
    let findings = &mut draft.findings;
    let fields = draft.node_config.get_or_insert_with(|| Fields {
        place: document.place.clone(),
        values: BTreeMap::new(),
    });
    for (key, element) in document.entries(findings) {
        match &*key.to_lowercase() {
            "apiversion" => drop(findings.keep(element.checked(API_VERSION, |v| v == API_VERSION))),
            "kind" => drop(findings.keep(element.checked("NodeConfig", |v| v == "NodeConfig"))),
            "metadata" => {}
            "spec" => fields.merge("", element, findings),
            "iamra" | "write_files" | "agent" => {
                let remedy = "put a `---` line before it, to start another document";
                findings.error(Code::UnknownKey.at(
                    &element.place,
                    "this is no part of a NodeConfig",
                    remedy,
                ));
            }
            _ => findings
                .error(element.unknown_key(key, &["apiVersion", "kind", "metadata", "spec"])),
        }
    }
}

fn all_fields() -> impl Iterator<Item = &'static str> {
    FIELDS.into_iter().chain(UNSUPPORTED.map(|(name, _)| name))
}

fn names_under(prefix: &str) -> Vec<&'static str> {
    let names = all_fields().filter_map(|name| name.strip_prefix(prefix)?.split('.').next());
    BTreeSet::from_iter(names).into_iter().collect()
}

/// Gives each key of a NodeConfig's table its usual case, which nodeadm does not insist on.
pub fn respell_keys(prefix: &str, table: &mut Element) {
    let (names, Value::Map(entries)) = (names_under(prefix), &mut table.value) else {
        return;
    };
    if names.is_empty() {
        return;
    }
    // Two spellings of one key merge.
    for (key, mut element) in std::mem::take(entries) {
        let key = names
            .iter()
            .find(|name| name.eq_ignore_ascii_case(&key))
            .map_or(&*key, |name| name);
        respell_keys(&format!("{prefix}{key}."), &mut element);
        table.merge(&table.map([(key, element)]));
    }
}

impl Fields {
    /// As in nodeadm, the case of a key does not matter.
    fn merge(&mut self, prefix: &str, table: &Element, findings: &mut Findings) {
        let names = names_under(prefix);
        for (key, element) in table.entries(findings) {
            let Some(name) = names.iter().find(|name| name.eq_ignore_ascii_case(key)) else {
                findings.error(element.unknown_key(key, &names));
                continue;
            };
            let dotted = format!("{prefix}{name}");
            match all_fields().find(|field| *field == dotted) {
                Some(field) => self.merge_field(field, element, findings),
                None => self.merge(&format!("{dotted}."), element, findings),
            }
        }
    }

    fn merge_field(&mut self, field: &'static str, later: &Element, findings: &mut Findings) {
        let is_switch = field.contains(".enable");
        // An empty value cannot undo an earlier one.
        if later.is_empty() && field != "kubelet.config"
            || (is_switch && later.boolean() == Ok(false))
        {
            return;
        }
        let Some(earlier) = self.values.get_mut(field) else {
            self.values.insert(field, later.clone());
            return;
        };
        if field == "containerd.config" && earlier.text() != later.text() {
            let cause = "a later NodeConfig replaces this whole text";
            findings.warn(Code::Overridden.at(
                &earlier.place,
                cause,
                "put all of it in the last one",
            ));
        }
        match (field, &mut earlier.value) {
            ("kubelet.flags", Value::List(flags)) => flags.extend_from_slice(later.items(findings)),
            ("kubelet.flags", _) => {}
            _ => earlier.merge(later),
        }
    }

    fn get(&self, field: &str) -> Option<&Element> {
        self.values.get(field)
    }

    fn require(&self, field: &str) -> Result<&Element, Finding> {
        self.get(field).ok_or_else(|| {
            Code::MissingKey.at(&self.place, format!("spec.{field} is missing"), "add it")
        })
    }

    fn any_under(&self, table: &str) -> Option<&Element> {
        self.values
            .iter()
            .find_map(|(name, element)| name.starts_with(table).then_some(element))
    }
}

pub fn read(fields: &Fields, draft: &mut Draft, context: &Context) {
    for (name, way_out) in UNSUPPORTED {
        if let Some(element) = fields.get(name) {
            let cause = format!("the agent cannot apply {name}");
            draft
                .unsupported
                .error(Code::Unsupported.at(&element.place, cause, way_out));
        }
    }
    read_provider(fields, draft, context);
    let model = Reader {
        os_version: context.os_version,
        ..Reader::default()
    };
    let mut mapped = cluster::hybrid_defaults();
    read_cluster(fields, &model, &mut mapped, &mut draft.findings);
    let mut mapper = Mapper {
        model,
        draft,
        mapped,
        context,
    };
    kubelet::read(
        fields.get("kubelet.config"),
        fields.get("kubelet.flags"),
        &mut mapper,
    );
    if let Some(config) = fields.get("containerd.config") {
        containerd::read(config, &mut mapper);
    }
    mapper.draft.spec.settings = Some(mapper.mapped);
}

fn read_cluster(fields: &Fields, model: &Reader, mapped: &mut Settings, findings: &mut Findings) {
    for (field, key) in [("cluster.name", CLUSTER_NAME), ("cluster.region", REGION)] {
        if let Some(element) = findings.keep(fields.require(field)) {
            mapped.set(key, model.read(key, element, findings));
        }
    }
    let mut read = |field, key, form, parse: fn(&str) -> Option<String>| {
        let value = fields.get(field).map(|given| given.parsed(form, parse));
        mapped.set(key, value.and_then(|value| findings.keep(value)));
    };
    let endpoint = |url: &str| cluster::is_endpoint(url).then(|| url.into());
    let form = "a URL that starts with https://";
    read("cluster.apiServerEndpoint", API_SERVER, form, endpoint);
    let (field, key) = ("cluster.certificateAuthority", CLUSTER_CERTIFICATE);
    let form = "the CA's PEM in base64, as `aws eks describe-cluster` prints it";
    read(field, key, form, cluster::authority);
    let form = "the service CIDR, such as 172.16.0.0/16";
    read("cluster.cidr", CLUSTER_DNS, form, cluster::dns_address);
}

fn read_provider(fields: &Fields, draft: &mut Draft, context: &Context) {
    if let Some(element) = fields.get("hybrid.enableCredentialsFile") {
        draft.spec.options.pod_identity |= draft.findings.keep(element.boolean()).unwrap_or(false);
    }
    if let Some(element) = fields.any_under("hybrid.ssm.") {
        draft.choose(Provider::Ssm, "hybrid.ssm", &element.place);
        let names = [
            "hybrid.ssm.activationId",
            "hybrid.ssm.activationCode",
            "cluster.region",
        ];
        draft.spec.activation =
            Activation::read(names.map(|name| fields.require(name)), &mut draft.findings);
    }
    if let Some(element) = fields.any_under("hybrid.iamRolesAnywhere.") {
        draft.choose(
            Provider::RolesAnywhere,
            "hybrid.iamRolesAnywhere",
            &element.place,
        );
        draft.spec.role = read_role(fields, context, &mut draft.findings);
    }
    let control_has_one =
        control_user_data(context.settings).is_ok_and(|data| data.contains_key("ssm"));
    if draft.chosen_by.is_none() && !control_has_one {
        let cause = "spec.hybrid names no provider, so the node waits for the control container to register";
        let remedy = "add hybrid.ssm or hybrid.iamRolesAnywhere";
        draft
            .findings
            .warn(Code::NoProvider.at(&fields.place, cause, remedy));
    }
}

fn read_role(fields: &Fields, context: &Context, findings: &mut Findings) -> Option<Role> {
    let field = |name: &str| fields.require(&format!("hybrid.iamRolesAnywhere.{name}"));
    // An earlier release took 64 characters. Such a node is told so, and keeps its credentials.
    let fits =
        |name: &str| names::is_node_name(name) && (context.in_use || names::is_label_value(name));
    let node_name =
        field("nodeName").and_then(|element| element.checked(names::NODE_NAME_FORM, fits));
    let node_name = findings.keep(node_name);
    let [trust_anchor_arn, profile_arn, role_arn] = helper::ARNS.map(|arn| {
        let checked = |element: &Element| element.checked(&arn.form(), |text| arn.fits(text));
        findings.keep(field(arn.field).and_then(checked))
    });

    let [certificate, key] = DEFAULT_PAIR_PATHS.map(|(name, default)| match field(name) {
        Ok(element) => findings.keep(HostPath::at(element)),
        Err(_) => Some(HostPath::known(default)),
    });
    if let Ok(element) = field("awsConfigPath")
        && !matches!(element.text(), Ok(DEFAULT_AWS_CONFIG | AWS_CONFIG))
    {
        let cause = format!("Bottlerocket keeps AWS's config at {AWS_CONFIG} alone");
        findings.warn(Code::Overridden.at(&element.place, cause, "remove it"));
    }
    let (trust_anchor_arn, profile_arn) = (trust_anchor_arn?, profile_arn?);
    findings.keep(roles_anywhere::same_region(
        &trust_anchor_arn,
        &profile_arn,
        &field("profileArn").ok()?.place,
    ));
    Some(Role {
        node_name: node_name?,
        trust_anchor_arn,
        profile_arn,
        role_arn: role_arn?,
        paths: PairPaths {
            certificate: certificate?,
            key: key?,
        },
    })
}
