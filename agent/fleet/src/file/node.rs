//! One machine, from its merged layer.

use super::description::Fit;
use super::host::{Host, agent_key, set_twice};
use super::labels_and_taints::NAME_LABEL;
use super::labels_and_taints::reserved_labels;
use super::secrets::{Absent, STAND_IN_DOMAIN};
use super::sources::Sources;
use super::uncompared::Uncompared;
use super::wanted::{self, Wanted};
use super::{documents, network, update_limits};
use crate::file::Member;
use hybrid_core::bottlerocket::host::{DEFAULT_CONTAINER, NoHost};
use hybrid_core::bottlerocket::registry::DEFAULT_REGISTRY;
use hybrid_core::bottlerocket::settings::{
    self, HOSTNAME, LABELS, Settings, container_key, segments,
};
use hybrid_core::check::{self, Target};
use hybrid_core::document::tree::{Element, Place};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::outliner::{Source, certificate_item};
use hybrid_core::secret::fingerprint;
use hybrid_core::spec::{Provider, Spec};
use hybrid_core::text::to_base64;
use hybrid_core::{identity, pki, userdata};
use serde_json::Value;
use std::collections::BTreeSet;
use std::str::FromStr;

/// A machine whose settings have passed every check.
pub struct Node {
    /// Its name in the fleet file.
    pub name: String,
    pub settings: Settings,
    /// Only in [`RenderMode::Running`].
    pub wanted: Option<Wanted>,
}

impl Node {
    /// What a running node can take with no restart but the agent's.
    pub fn update(&self) -> Settings {
        let mut update = self.settings.clone();
        let keys = ["source", "user-data"].map(agent_key);
        update.retain(|key| keys.iter().any(|kept| kept == key));
        update
    }

    /// An image whose tag the OS chooses is listed without one.
    pub fn images(&self) -> impl Iterator<Item = String> {
        self.settings
            .iter()
            .filter_map(|(key, value)| match segments(key)[..] {
                ["host-containers", name, "enabled"] if value == true => {
                    let source = self.settings.text(&container_key(name, "source"));
                    Some(source.map_or_else(
                        || format!("{DEFAULT_REGISTRY}/bottlerocket/bottlerocket-{name}"),
                        Into::into,
                    ))
                }
                ["bootstrap-containers", _, "source"] => value.as_str().map(Into::into),
                _ => None,
            })
    }
}

/// What no other node may have too: each kind, with its value.
pub type Identity = BTreeSet<(&'static str, String)>;

/// A layer as the host's own settings, the user-data's documents, and what the agent makes of those.
pub struct Parts {
    pub settings: Settings,
    pub documents: [Element; 2],
    pub spec: Option<Spec>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RenderMode {
    FirstBoot,
    /// The node is to be compared with a running one, so no activation is read.
    Running,
}

#[derive(derive_more::Constructor)]
pub struct Maker<'a> {
    pub target: Target,
    pub sources: &'a Sources<'a>,
    pub findings: &'a mut Findings,
}

impl Maker<'_> {
    /// `os` says what the command line does not.
    pub fn take_os(&mut self, layer: &mut Element) {
        if let Some(os) = layer.take("os") {
            os.allow_keys(&["variant", "version"], self.findings);
            let (target, findings) = (&mut self.target, &mut self.findings);
            let variant = parsed(
                &os,
                "variant",
                "a variant such as vmware-k8s-1.33",
                findings,
            );
            let version = parsed(&os, "version", "a version such as 1.52.0", findings);
            target.variant = target.variant.or(variant);
            target.os_version = target.os_version.or(version);
        }
        self.target.check_os(self.findings);
    }

    pub fn parts(&mut self, mut layer: Element, name: Option<&str>) -> Parts {
        let host = Host {
            model: self.target.reader(),
            sources: self.sources,
            findings: self.findings,
            settings: Settings::default(),
        };
        let settings = host.read(&mut layer);
        let (documents, has_every_file) =
            documents::take(&mut layer, name, self.sources, self.findings);
        let origin = layer.place.to_string();
        let mut checked =
            userdata::read_documents(&documents, &self.target.context(&origin, &settings));
        // A file that cannot be read has been reported, and should not be called missing as well.
        checked.findings.errors.retain(|error| {
            has_every_file || !(error.is(Code::MissingKey) || error.is(Code::HalfPair))
        });
        self.findings.absorb(checked.findings);
        Parts {
            settings,
            documents,
            spec: checked.spec,
        }
    }

    /// `None` if the layer has an error. Even then, `identity` gets what is known of it.
    pub fn node(
        &mut self,
        member: &Member,
        mut layer: Element,
        identity: &mut Identity,
        absent: &Absent,
        mode: RenderMode,
    ) -> Option<Node> {
        let name = &*member.name;
        let is_running = mode == RenderMode::Running && member.is_selected;
        let reserved_labels = is_running.then(|| reserved_labels(&layer, self.findings));
        let unmanaged = super::layer::unmanaged(&layer, &mut Findings::default());
        let fit = self.fit(&layer);
        self.take_os(&mut layer);
        let place = layer.get("settings").unwrap_or(&layer).place.clone();
        let variables = wanted::from_variables(&layer);
        let network = self.take_network(&mut layer, name);
        let lone_certificate = absent
            .lacks_pair
            .then(|| self.take_lone_certificate(&mut layer, name))
            .flatten();
        let Parts {
            mut settings,
            documents,
            spec,
        } = self.parts(layer, Some(name));
        identity.extend(addresses_of(network.as_ref(), &settings));
        let leaf = lone_certificate.as_ref().map(|(leaf, _)| leaf);
        identity.extend(leaf.map(|leaf| ("certificate", fingerprint(&leaf.der))));
        let (mut spec, mut network) = spec
            .zip(network)
            .filter(|_| self.findings.errors.is_empty())?;
        network::hold_back_later_commands(&mut network.settings, &settings);
        self.add(&mut settings, &network.settings, &place);
        if let Some(fit) = fit {
            fit.check(self.target.variant, &spec.over(&settings), self.findings);
        }
        let documents =
            self.complete(&mut settings, &mut spec, documents, variables, name, &place)?;
        identity.extend(identity_of(&spec, &settings));
        self.check_updates(&settings, &spec, &unmanaged, &place);
        let wanted = reserved_labels.map(|reserved_labels| {
            let mut outline = self.outline(&settings, &spec);
            outline
                .given
                .extend(lone_certificate.map(|(leaf, chain)| certificate_item(&leaf, &chain)));

            Wanted {
                member: member.clone(),
                address: settings.text(settings::NODE_IP).map(Into::into),
                outline,
                reserved_labels,
                unmanaged,
                settings: settings.clone(),
                documents,
                options: spec.options.clone(),
                unset: absent.variables().cloned().collect(),
                uncompared: Uncompared::of(absent, name).unwrap_or_default(),
                files: spec.files.iter().map(|file| file.path.clone()).collect(),
            }
        });
        let report = check::settings(&settings, Some(spec), &self.target);
        self.findings.absorb(report.findings);
        Some(Node {
            name: name.into(),
            settings,
            wanted,
        })
    }

    fn take_network(&mut self, layer: &mut Element, name: &str) -> Option<network::Network> {
        match layer.take("network") {
            Some(given) => network::read(&given, name, self.target.reader(), self.findings),
            None => Some(network::Network::default()),
        }
    }

    /// `None` with no sound description of the cluster.
    fn fit(&self, layer: &Element) -> Option<Fit> {
        let name = layer.at(&["cluster", "describeFile"])?;
        Some(Fit::new(self.sources.description(name).ok()?, layer))
    }

    fn check_updates(
        &mut self,
        settings: &Settings,
        spec: &Spec,
        unmanaged: &[String],
        place: &Place,
    ) {
        for key in unmanaged.iter().filter(|key| settings.get(key).is_some()) {
            let cause = format!("the file gives settings.{key}, and also lists it as unmanaged");
            self.findings
                .error(Code::BadValue.at(place, cause, "keep one of the two"));
        }
        if spec.options.updates
            && let Some(cause) = update_limits::excess(settings, || self.outline(settings, spec))
        {
            self.findings.error(Code::Limit.at(
                place,
                cause,
                "give it fewer or smaller write_files and settings",
            ));
        }
    }

    fn outline(&self, settings: &Settings, spec: &Spec) -> Outline {
        let variant = self.target.variant.map(|variant| variant.to_string());
        Outline::of_file(&Source {
            settings,
            spec,
            container: DEFAULT_CONTAINER,
            variant: variant.as_deref(),
            hash_key: "",
        })
    }

    /// Adds the agent's user-data to the settings, and all that the agent would set from it. Gives its documents.
    fn complete(
        &mut self,
        settings: &mut Settings,
        spec: &mut Spec,
        documents: [Element; 2],
        mut variables: Vec<String>,
        name: &str,
        place: &Place,
    ) -> Option<[Value; 2]> {
        if spec.role.is_some() && self.target.build().has_fips() && !settings.has(settings::CONFIG)
        {
            // What the boot would have generated, had the helper's command not taken its place.
            settings.set(
                settings::CONFIG,
                to_base64("[default]\nuse_fips_endpoint=true\n"),
            );
        }
        let mut wanted = self.findings.keep(known_before_boot(spec, settings))?;
        wanted.set(&settings::key(LABELS, NAME_LABEL), name);
        let mut documents = documents.map(|document| document.to_json());
        variables.extend(std::mem::take(&mut spec.options.secret_settings));
        wanted::list_settings(&settings.with(&wanted), &variables, &mut spec.options);
        if spec.options.updates {
            wanted::write_lists(&mut documents[1], &spec.options);
        }
        wanted.set(
            &agent_key("user-data"),
            to_base64(documents::user_data(&documents)),
        );
        if !settings.has(HOSTNAME) && !wanted.has(HOSTNAME) {
            settings.set(HOSTNAME, name);
        }
        self.add(settings, &wanted, place);
        Some(documents)
    }

    /// Reports each of `more` that would replace a setting of the operator's.
    fn add(&mut self, settings: &mut Settings, more: &Settings, place: &Place) {
        // These two hold what was passed through, with more added.
        let is_merged = |key: &str| key == settings::CONFIG || key == settings::CONTROL_USER_DATA;
        for key in more
            .differing_from(settings)
            .keys()
            .filter(|key| settings.get(key).is_some() && !is_merged(key))
        {
            self.findings.error(set_twice(key, place));
        }
        settings.overlay(more);
    }

    /// Checks a certificate whose key was passed over, and gives it with its chain.
    fn take_lone_certificate(
        &mut self,
        layer: &mut Element,
        node: &str,
    ) -> Option<(pki::Certificate, Vec<pki::Certificate>)> {
        let role = layer.get_mut("hybrid")?.get_mut("iamRolesAnywhere")?;

        let file = self
            .findings
            .keep(self.sources.pem(&role.take("certificateFile")?))?;
        let (place, now) = (file.place.to_string(), self.target.now);
        let mut chain = self
            .findings
            .keep(pki::certificates(file.text().ok()?.as_bytes(), &place))?;
        let at = chain
            .iter()
            .position(|certificate| !certificate.is_ca)
            .unwrap_or(0);
        let leaf = self.findings.keep(pki::take_leaf(&mut chain, at, &place))?;
        let name = role
            .get("nodeName")
            .and_then(|name| name.text().ok())
            .unwrap_or(node);
        self.findings.add_all(leaf.expired(now, &place));
        self.findings.add_all(leaf.ends_within_a_month(now, &place));
        self.findings.add_all(leaf.warnings(&chain, name, &place));
        Some((leaf, chain))
    }
}

fn parsed<T: FromStr>(
    table: &Element,
    key: &str,
    what: &str,
    findings: &mut Findings,
) -> Option<T> {
    findings.keep(table.get(key)?.parsed(what, |text| text.parse().ok()))
}

fn identity_of(spec: &Spec, settings: &Settings) -> Identity {
    let mut identity = Identity::from_iter(node_ip(settings));
    identity.extend(
        spec.pair
            .iter()
            .map(|pair| ("certificate", fingerprint(&pair.leaf.der))),
    );
    let token = spec
        .options
        .token()
        .filter(|token| token.expose() != STAND_IN_DOMAIN);
    identity.extend(token.map(|token| ("token", fingerprint(token.expose()))));
    // Under SSM the agent replaces both.
    if spec.provider == Provider::RolesAnywhere {
        for (kind, key) in [
            ("node name", settings::NODE_NAME),
            ("provider ID", settings::PROVIDER_ID),
        ] {
            identity.extend(settings.text(key).map(|text| (kind, text.into())));
        }
    }
    identity
}

fn node_ip(settings: &Settings) -> Option<(&'static str, String)> {
    let address: std::net::IpAddr = settings.text(settings::NODE_IP)?.parse().ok()?;
    Some(("address", address.to_string()))
}

/// All that the agent would set, as far as it is known before the machine boots.
fn known_before_boot(spec: &Spec, given: &Settings) -> Result<Settings, Finding> {
    let mut wanted = identity::common(spec, given, None);
    if let Some(activation) = &spec.activation {
        wanted.overlay(&activation.settings(given)?);
    }
    if spec.role.is_some()
        && let Claim {
            name,
            proof: Proof::Certificate(certified),
            ..
        } = Claim::wanted(spec, given, &NoHost)?
    {
        wanted.overlay(&identity::named(spec, given, &name?, None)?);
        wanted.overlay(&certified.command?.settings(given));
    }
    Ok(wanted)
}

fn addresses_of(network: Option<&network::Network>, settings: &Settings) -> Identity {
    let addresses = network.iter().flat_map(|network| &network.addresses);
    let addresses = addresses.map(|address| ("address", address.clone()));
    addresses.chain(node_ip(settings)).collect()
}
