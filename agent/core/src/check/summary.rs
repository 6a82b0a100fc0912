//! What a node will do with valid input, in a few lines.

use crate::bottlerocket::settings::{CLUSTER_NAME, REGION, Settings};
use crate::cluster;
use crate::identity::roles_anywhere::Setup;
use crate::spec::{Provider, Spec};
use crate::text::first_few;

const MOST_NAMED: usize = 5;

pub fn of(spec: &Spec, given: &Settings, name: Option<&str>) -> Vec<String> {
    let known = spec.over(given);
    let cluster = known.text(CLUSTER_NAME).unwrap_or("the host's cluster");
    let region = known
        .text(REGION)
        .map_or(String::new(), |region| format!(" in {region}"));
    let (provider, unknown_name) = match spec.provider {
        Provider::Ssm => ("SSM", "its mi- ID"),
        Provider::RolesAnywhere => ("IAM Roles Anywhere", "its session name"),
    };
    let mut lines = vec![format!(
        "joins {cluster}{region} by {provider}, as {}",
        name.unwrap_or(unknown_name)
    )];
    if let Some(activation) = &spec.activation {
        lines.push(format!("registers with activation {}", activation.id));
    }
    if let (Some(pair), Ok(setup)) = (&spec.pair, Setup::new(spec, given)) {
        let place = match setup.helper {
            Some(_) => format!("at {}", setup.paths.certificate),
            None => "where credential_process looks".into(),
        };
        lines.push(format!(
            "keeps a certificate {place}, valid until {}",
            pair.leaf.not_after
        ));
    }
    if spec.enrolls() {
        lines.push("makes its own key, and has its CA sign and renew its certificate".into());
    }
    if spec.settings.is_some() && cluster::is_incomplete(&known) {
        lines.push("asks DescribeCluster for any endpoint, CA or CIDR that the host lacks".into());
    }
    let changes = spec
        .settings
        .clone()
        .unwrap_or_default()
        .differing_from(given);
    let paths = spec.files.iter().map(|file| &file.path);
    lines.extend(first_few(changes.keys(), MOST_NAMED).map(|keys| format!("sets {keys}")));
    lines.extend(first_few(paths, MOST_NAMED).map(|paths| format!("writes {paths}")));

    if spec.options.pod_identity {
        lines.push("keeps credentials fresh for Pod Identity".into());
    }
    lines
}
