//! A node's or a pool's settings, from its layers.

use super::host::{Host, agent_key, set_twice};
use super::{Load, Pool, documents, layer};
use crate::bottlerocket::host::NoHost;
use crate::bottlerocket::registry::DEFAULT_REGISTRY;
use crate::bottlerocket::settings::{self, CONTROL_ENABLED, HOSTNAME, LABELS, Settings, segments};
use crate::check::secrets_in;
use crate::check::{self, Options, Target};
use crate::document::tree::Element;
use crate::finding::{Code, Finding, Findings};
use crate::provider::claim::{Claim, Proof};
use crate::spec::Spec;
use crate::text::to_base64;
use crate::{identity, userdata};
use std::collections::BTreeSet;

/// Ties an `mi-` ID to its VM.
const NAME_LABEL: &str = "hybrid-agent/name";

pub struct Rendered(pub Settings);

impl Rendered {
    /// What a running node can take with no restart but the agent's.
    pub fn update(&self) -> Settings {
        let mut update = self.0.clone();
        let keys = ["source", "user-data"].map(agent_key);
        update.retain(|key| keys.iter().any(|kept| kept == key));
        update
    }

    /// An image whose tag the OS chooses is listed without one.
    pub fn images(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .filter_map(|(key, value)| match segments(key)[..] {
                ["host-containers", name, "enabled"] if value == true => {
                    let source = self.0.text(&format!("host-containers.{name}.source"));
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

pub struct Renderer<'a> {
    target: Target,
    load: Load<'a>,
    pub findings: Findings,
    /// So that what is true of a thousand nodes is said once.
    warned: BTreeSet<(&'static str, String)>,
}

impl<'a> Renderer<'a> {
    pub fn new(options: Options, load: Load<'a>, findings: Findings) -> Self {
        Self::for_target(Target::new(options, None), load, findings)
    }

    pub fn for_target(target: Target, load: Load<'a>, mut findings: Findings) -> Self {
        target.check_os(&mut findings);
        Self {
            target,
            load,
            findings,
            warned: BTreeSet::new(),
        }
    }

    /// Hands over each node as it is made, and gives the settings that all of them can share.
    pub fn pool(&mut self, pool: &Pool, mut each: impl FnMut(&str, Rendered)) -> Option<Settings> {
        let mut in_all: Option<BTreeSet<String>> = None;
        for (name, own) in &pool.nodes {
            let layer = layer::merged(&pool.layer, own, &mut self.findings);
            if let Some(settings) = self.node(name, layer) {
                let keys = in_all.get_or_insert_with(|| settings.keys().map(Into::into).collect());
                keys.retain(|key| settings.get(key).is_some());
                each(name, Rendered(settings));
            }
        }
        // The nodes have said what is wrong.
        self.findings
            .errors
            .is_empty()
            .then(|| self.shared(pool, in_all))?
    }

    /// The host's own settings, the user-data's documents, and what the agent makes of those.
    fn read(
        &mut self,
        mut layer: Element,
        name: Option<&str>,
    ) -> Option<(Settings, [Element; 2], Spec)> {
        layer::fill_in(&mut layer, name);
        let mut found = Findings::default();
        let host = Host {
            model: self.target.options.reader(),
            load: self.load,
            findings: &mut found,
            settings: Settings::default(),
        };
        let settings = host.read(&mut layer);
        let (documents, has_every_file) = documents::take(&mut layer, name, self.load, &mut found);
        let origin = layer.place.to_string();
        let mut checked =
            userdata::read_documents(&documents, &self.target.options.context(&origin, &settings));
        // A file that cannot be read has been reported, and should not be called missing as well.
        checked.findings.errors.retain(|error| {
            has_every_file || !(error.is(Code::MissingKey) || error.is(Code::HalfPair))
        });
        found.absorb(checked.findings);
        let is_valid = self.note(found, name.is_some());
        Some((settings, documents, checked.spec.filter(|_| is_valid)?))
    }

    /// Whether there was no error.
    fn note(&mut self, mut found: Findings, with_warnings: bool) -> bool {
        found.warnings.retain(|warning| {
            with_warnings && self.warned.insert((warning.code, warning.cause.clone()))
        });
        let is_valid = found.errors.is_empty();
        self.findings.absorb(found);
        is_valid
    }

    fn node(&mut self, name: &str, layer: Element) -> Option<Settings> {
        let (at, passed) = (
            layer.map([]),
            layer.get("settings").map(|passed| passed.place.clone()),
        );
        let (mut settings, documents, spec) = self.read(layer, Some(name))?;
        if spec.role.is_some() && self.target.build().has_fips() && !settings.has(settings::CONFIG)
        {
            // What the boot would have generated, had the helper's command not taken its place.
            settings.set(
                settings::CONFIG,
                to_base64("[default]\nuse_fips_endpoint=true\n"),
            );
        }
        let mut wanted = self
            .findings
            .keep(known_before_boot(&spec, &settings).map_err(|f| within(&at, f)))?;
        wanted.set(&settings::key(LABELS, NAME_LABEL), name);
        wanted.set(
            &agent_key("user-data"),
            to_base64(documents::user_data(&documents)),
        );
        // These two hold what was passed through, with more added.
        let is_merged = |key: &str| key == settings::CONFIG || key == settings::CONTROL_USER_DATA;
        for key in wanted
            .differing_from(&settings)
            .keys()
            .filter(|key| settings.get(key).is_some() && !is_merged(key))
        {
            self.findings
                .error(set_twice(key, passed.as_ref().unwrap_or(&at.place)));
        }
        if !settings.has(HOSTNAME) {
            settings.set(HOSTNAME, name);
        }
        settings.overlay(&wanted);
        self.check(&settings, Some(spec), &at).then_some(settings)
    }

    /// A pool has no `spec`, and is bound to draw warnings of what it lacks.
    fn check(&mut self, settings: &Settings, spec: Option<Spec>, at: &Element) -> bool {
        let with_warnings = spec.is_some();
        let mut found = check::settings_for(settings, spec, &self.target).findings;
        for finding in found.errors.iter_mut().chain(&mut found.warnings) {
            *finding = within(at, finding.clone());
        }
        self.note(found, with_warnings)
    }

    /// A setting cannot be deleted, so the pool has only keys that each of its nodes has too.
    fn shared(&mut self, pool: &Pool, in_all: Option<BTreeSet<String>>) -> Option<Settings> {
        let mut layer = pool.layer.clone();
        let has_ssm = layer
            .take("hybrid")
            .is_some_and(|hybrid| hybrid.get("ssm").is_some());
        layer.take("write_files");
        if let Some(mirror) = layer.get_mut("registryMirror") {
            ["username", "password", "passwordFile"]
                .into_iter()
                .for_each(|key| drop(mirror.take(key)));
        }
        // The files that kubelet's options may name have just gone.
        layer.merge(&layer.map([(
            "agent",
            layer.map([("ignore_unsupported", layer.derived("true"))]),
        )]));
        let is_ssm = in_all.as_ref().map_or(has_ssm, |keys| {
            keys.contains(CONTROL_ENABLED) && !keys.contains(settings::PROVIDER_ID)
        });
        let (mut settings, [mut node_config, _], spec) = self.read(layer, None)?;
        settings.overlay(&identity::common(&spec, &settings, None));
        settings.retain(|key| !key.ends_with("/hybrid-credential-provider\""));
        if is_ssm {
            settings.set(CONTROL_ENABLED, true);
        }
        let secrets: Vec<String> = secrets_in::settings(&settings, &self.target.options)
            .into_iter()
            .map(Into::into)
            .collect();
        settings.retain(|key| {
            !secrets.iter().any(|secret| secret == key)
                && in_all.as_ref().is_none_or(|keys| keys.contains(key))
        });

        // The boot stops at a static pod without its manifest.
        let pods = settings.clone();
        for pod in pods.entries("kubernetes.static-pods") {
            if pods.get(&format!("{pod}.manifest")).is_none() {
                settings.retain(|key| key != format!("{pod}.enabled"));
            }
        }

        // A machine that boots with no guestinfo then says what it is waiting for.
        if let Some(spec) = node_config.get_mut("spec") {
            let cluster = spec.take("cluster").map(|cluster| ("cluster", cluster));
            *spec = spec.map(cluster);
        }
        let provider = node_config.map([(
            "iamra",
            node_config.derived(if is_ssm { "false" } else { "true" }),
        )]);
        settings.set(
            &agent_key("user-data"),
            to_base64(documents::user_data(&[node_config, provider])),
        );
        self.check(&settings, None, &pool.layer).then_some(settings)
    }
}

fn within(layer: &Element, finding: Finding) -> Finding {
    Finding {
        place: format!("{}, as {}", layer.place, finding.place),
        ..finding
    }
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
