//! What a node must reach by the new values, before it takes a change that could stop every pull.
//! After such a change, no guard could be pulled to roll it back.

use crate::kubernetes::Access;
use hybrid_core::aws::Service;
use hybrid_core::bottlerocket::host::{HostView, Observed, Seen};
use hybrid_core::bottlerocket::path::{CA_BUNDLE, HostPath};
use hybrid_core::bottlerocket::settings::{
    API_SERVER, CLUSTER_CERTIFICATE, NAME_SERVERS, PROXY, SEARCH_LIST, Settings, comparable,
    container_key, items,
};
use hybrid_core::bottlerocket::{kubelet, registry};
use hybrid_core::secret::Secret;
use hybrid_core::spec::Provider;
use hybrid_core::vault::Vault;
use hybrid_core::{pki, text};
use std::collections::BTreeSet;
use std::net::IpAddr;

const HOSTS: &str = "network.hosts";

#[derive(Clone, Debug, PartialEq)]
pub struct Rehearsal {
    /// The hash of the offer that has the new values.
    pub offer: String,
    /// The host's, as they would be. They name the proxy.
    pub settings: Settings,
    /// The host's CA bundle as it would be, in PEM.
    pub authorities: String,
    /// `None` if names would be looked up as they are now.
    pub names: Option<Names>,
    pub images: Vec<Image>,
    /// The one that gives the node its credentials.
    pub service: Service,
    pub cluster: Access,
    /// Where the node enrolls, if it does.
    pub vault: Option<Vault>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub hosts: Vec<(String, IpAddr)>,
    pub servers: Vec<IpAddr>,
    pub search_list: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub name: String,
    /// At each mirror, and then at the registry itself. One that serves it is enough.
    pub manifest_urls: Vec<String>,
    /// `user:password` in base64.
    pub login: Option<Secret>,
}

impl Rehearsal {
    pub fn new(
        offer: &str,
        mut settings: Settings,
        agent: &str,
        provider: Provider,
        mut cluster: Access,
        seen: &Observed,
    ) -> Self {
        let (live, host) = (seen.settings, seen.host);
        // A roll-back needs the image that the agent has now.
        let guard = live
            .text(&container_key(agent, "source"))
            .unwrap_or_default();
        // As every program on the host would get it.
        settings.set(PROXY, settings.text(PROXY).map(kubelet::escaped));
        cluster.server = settings
            .text(API_SERVER)
            .unwrap_or_default()
            .trim_end_matches('/')
            .into();
        cluster.authority = settings.decoded(CLUSTER_CERTIFICATE).into_exposed();
        let changes_names = [HOSTS, NAME_SERVERS, SEARCH_LIST]
            .iter()
            .any(|key| live.get(key) != settings.get(key));
        let service = match provider {
            Provider::Ssm => Service::Ssm,
            Provider::RolesAnywhere => Service::RolesAnywhere,
        };
        Self {
            offer: offer.into(),
            authorities: authorities(live, &settings, host),
            names: changes_names.then(|| {
                Names::of(
                    &settings,
                    live,
                    host.file(&HostPath::known("/etc/resolv.conf")).text(),
                    dhcp_lease(host).text(),
                )
            }),
            images: Image::all(&settings, Some(guard)),
            service,
            cluster,
            vault: None,
            settings,
        }
    }
}

fn authorities(live: &Settings, new: &Settings, host: &dyn HostView) -> String {
    let read = |pem: &[u8]| pki::certificates(pem, "").unwrap_or_default();
    let bundles = |settings: &Settings, is_trusted| {
        let entries = settings.entries("pki").into_iter();
        let entries =
            entries.filter(|entry| settings.is_true(&format!("{entry}.trusted")) == is_trusted);
        let data = entries.map(|entry| settings.bytes(&format!("{entry}.data")));
        BTreeSet::from_iter(data.flat_map(|pem| read(pem.expose())).map(|ca| ca.der))
    };
    // As bytes, since a certificate that we cannot parse must not cost the others.
    let on_host = pem::parse_many(host.file(&HostPath::known(CA_BUNDLE)).bytes());
    let on_host = BTreeSet::from_iter(on_host.into_iter().flatten().map(pem::Pem::into_contents));
    let all = &(&(&on_host - &bundles(live, true)) | &bundles(new, true)) - &bundles(new, false);
    all.into_iter()
        .map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der)))
        .collect()
}

/// What systemd-networkd keeps of the primary interface's lease.
fn dhcp_lease(host: &dyn HostView) -> Seen {
    let read = |path: String| host.file(&HostPath::known(&path));
    let interface = read("/run/netdog/primary_interface".into());
    let index = read(format!(
        "/sys/class/net/{}/ifindex",
        interface.text().trim()
    ));
    read(format!("/run/systemd/netif/leases/{}", index.text().trim()))
}

impl Names {
    fn of(settings: &Settings, live: &Settings, resolv_conf: &str, lease: &str) -> Self {
        let given = |settings: &Settings, key| {
            settings
                .get(key)
                .map(comparable)
                .filter(|list| !list.is_empty())
        };
        // What the settings leave out comes from DHCP. The resolver's file has that, unless it has a setting's old list.
        let listed = |key, in_resolv_conf, in_lease| {
            let (file, prefix) = if given(live, key).is_some() {
                (lease, in_lease)
            } else {
                (resolv_conf, in_resolv_conf)
            };
            let lines = file.lines().filter_map(|line| line.strip_prefix(prefix));
            given(settings, key).unwrap_or_else(|| {
                lines
                    .flat_map(str::split_whitespace)
                    .map(String::from)
                    .collect::<Vec<_>>()
            })
        };
        let mut hosts = vec![("localhost".to_owned(), IpAddr::from([127, 0, 0, 1]))];
        for entry in settings.get(HOSTS).into_iter().flat_map(items) {
            let address = entry[0]
                .as_str()
                .and_then(|text| text.parse::<IpAddr>().ok());
            hosts.extend(
                comparable(&entry[1])
                    .into_iter()
                    .filter_map(|name| Some((name, address?))),
            );
        }
        Self {
            hosts,
            servers: listed(NAME_SERVERS, "nameserver ", "DNS=")
                .iter()
                .filter_map(|text| text.parse().ok())
                .collect(),
            search_list: listed(SEARCH_LIST, "search ", "DOMAIN_SEARCH_LIST="),
        }
    }
}

impl Image {
    /// Those of the enabled host containers, and one more.
    pub fn all(settings: &Settings, more: Option<&str>) -> Vec<Self> {
        let source = |entry| settings.text(&format!("{entry}.source"));
        let mut names = BTreeSet::from_iter(
            settings
                .enabled_entries("host-containers")
                .filter_map(source)
                .chain(more),
        );
        // Such a pull signs its requests with the node's credentials, and passes by every mirror.
        names.retain(|name| !registry::is_private_ecr(registry::host(name)));
        names
            .into_iter()
            .map(|name| Self::of(name, settings))
            .collect()
    }

    fn of(name: &str, settings: &Settings) -> Self {
        let registry = registry::host(name);
        let (path, tag, digest) = registry::parts(name);
        let reference = digest.or(tag).unwrap_or("latest");
        let roots = registry::usable_urls(name, settings).into_iter();
        // host-ctr looks a login up under the registry's own name, even for a mirror.
        let lists = [registry::LOGINS, registry::LOGINS_ALIAS]
            .into_iter()
            .filter_map(|list| settings.get(list));
        let entry = lists.flat_map(items).find(|entry| {
            entry["registry"].as_str().map(registry::served_by)
                == Some(registry::served_by(registry))
        });
        let login = entry.and_then(|entry| {
            match ["auth", "username", "password"].map(|key| entry[key].as_str()) {
                [_, Some(user), Some(password)] => {
                    Some(text::to_base64(format!("{user}:{password}")))
                }
                [auth, ..] => auth.map(Into::into),
            }
        });
        Self {
            name: name.into(),
            manifest_urls: roots
                .map(|root| format!("{root}{path}/manifests/{reference}?ns={registry}"))
                .collect(),
            login: login.map(Secret::new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const FILE: &str = "search corp.example\n";

    #[test]
    fn a_list_that_goes_is_rehearsed_with_that_of_dhcp() {
        let [emptied, old] =
            [json!([]), json!(["corp.example"])].map(|list| Settings::of(SEARCH_LIST, list));
        for new in [&emptied, &Settings::default()] {
            assert!(Names::of(new, &old, FILE, "").search_list.is_empty());
            assert_eq!(
                Names::of(new, &old, FILE, "DOMAIN_SEARCH_LIST=site.example").search_list,
                ["site.example"]
            );
        }
        assert_eq!(
            Names::of(&emptied, &Settings::default(), FILE, "").search_list,
            ["corp.example"]
        );
    }
}
