//! What a fleet file asks of a node that is already running.

use super::documents;
use super::host::agent_key;
use super::secrets::STAND_IN_DOMAIN;
use super::uncompared::Uncompared;
use crate::file::Member;
use hybrid_core::bottlerocket::host::DEFAULT_CONTAINER;
use hybrid_core::bottlerocket::model;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::registry::{LOGINS, MIRRORS};
use hybrid_core::bottlerocket::settings::{
    CLUSTER_CERTIFICATE, CONTROL_USER_DATA, NAME_SERVERS, NO_PROXY, PROXY, SEARCH_LIST, Settings,
    is_within, segments,
};
use hybrid_core::document::tree::Element;
use hybrid_core::protocol::changes::{self, Change, Kind};
use hybrid_core::protocol::item::{Item, Risk};
use hybrid_core::protocol::keys;
use hybrid_core::protocol::offer::Update;
use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::report::Report;
use hybrid_core::secret::fingerprint;
use hybrid_core::spec::{Options, Provider, activation};
use hybrid_core::text::to_base64;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub struct Wanted {
    pub member: Member,
    pub(super) address: Option<String>,
    pub outline: Outline,
    /// Those that a node may not give itself.
    pub reserved_labels: BTreeMap<String, String>,
    /// The keys and tables of settings that something else owns.
    pub(super) unmanaged: Vec<String>,
    pub(super) settings: Settings,
    /// A NodeConfig, and a native document.
    pub(super) documents: [Value; 2],
    pub(super) options: Options,
    /// The paths of the `write_files` entries, less the pair's.
    pub(super) files: BTreeSet<HostPath>,
    /// The variables that were passed over, each with its `$`.
    pub(super) unset: BTreeSet<String>,
    pub uncompared: Uncompared,
}

pub enum Enrollment {
    Unremarkable,
    /// One that no outline shows.
    Change(Change),
    Notice(String),
    /// Why the node must not be offered the update.
    Obstacle(String),
}

/// The keys of a layer that become settings, besides kubelet's and containerd's.
const SETTINGS_OF_KEYS: [(&[&str], &str); 9] = [
    (&["settings"], ""),
    (&["proxy", "url"], PROXY),
    (&["proxy", "noProxy"], NO_PROXY),
    (&["network", "nameServers"], NAME_SERVERS),
    (&["network", "searchDomains"], SEARCH_LIST),
    (&["registryMirror", "endpoint"], MIRRORS),
    (&["registryMirror", "registries"], MIRRORS),
    (&["registryMirror", "username"], LOGINS),
    (&["registryMirror", "password"], LOGINS),
];

/// The settings that the layer fills from variables.
pub fn from_variables(layer: &Element) -> Vec<String> {
    let of_key = |(path, key): (&[&str], _)| Some(model::from_variables(key, layer.at(path)?));
    SETTINGS_OF_KEYS
        .into_iter()
        .filter_map(of_key)
        .flatten()
        .collect()
}

/// Notes which settings the fleet file gives, and which of those hold the value of a variable.
/// Nothing says that such a value is public, so the node is not to report it.
pub fn list_settings(settings: &Settings, variables: &[String], options: &mut Options) {
    for (key, value) in settings.iter() {
        if keys::is_derived(key, value, DEFAULT_CONTAINER) {
            continue;
        }
        options.fleet_settings.insert(key.into());
        // A value may be respelt on its way, as a table of mirrors is into a list.
        let overlaps = |other: &String| {
            segments(key)
                .iter()
                .zip(segments(other))
                .all(|(one, other)| *one == other)
        };
        let is_on_the_node = matches!(Item::of_setting(key), Item::Label(_) | Item::Taint(_));
        if !is_on_the_node && variables.iter().any(overlaps) {
            options.secret_settings.insert(key.into());
        }
    }
}

/// Puts those lists into the native document.
pub fn write_lists(native: &mut Value, options: &Options) {
    let lists = [
        ("settings", &options.fleet_settings),
        ("secret", &options.secret_settings),
        ("held", &options.held_settings),
    ];
    let lists = lists.into_iter().filter(|(_, keys)| !keys.is_empty());
    native["fleet"] = lists.map(|(name, keys)| (name, json!(keys))).collect();
}

fn drop_activation(settings: &mut Settings) {
    if settings.has(CONTROL_USER_DATA) {
        let mut data = activation::control_user_data(settings).unwrap_or_default();
        data.remove("ssm");
        settings.set(CONTROL_USER_DATA, to_base64(Value::from(data).to_string()));
    }
}

impl Wanted {
    /// Drops what only an offer needs, which is most of it.
    pub fn for_comparing_only(mut self) -> Self {
        let authority = self.settings.get(CLUSTER_CERTIFICATE).cloned();
        (self.settings, self.documents) = (
            Settings::of(CLUSTER_CERTIFICATE, authority),
            Default::default(),
        );
        self.member.cluster.authority = None;
        self.options = Options {
            enroll: self.options.enroll,
            ..Options::default()
        };
        self
    }

    pub fn variant(&self) -> Option<&str> {
        self.outline.get(&Item::Variant)
    }

    /// `None` unless it is static.
    pub fn address(&self) -> Option<&str> {
        self.address.as_deref()
    }

    pub fn is_unmanaged(&self, item: &Item) -> bool {
        item.keys()
            .iter()
            .any(|key| self.unmanaged.iter().any(|table| is_within(key, table)))
    }

    /// Whether the change would take away what something else owns.
    pub fn leaves_alone(&self, change: &Change) -> bool {
        change.kind != Kind::Value
            && change
                .item
                .as_ref()
                .is_some_and(|item| self.is_unmanaged(item))
    }

    /// Whether the change may only seem to be one, since a secret is absent.
    pub fn cannot_tell(&self, change: &Change) -> bool {
        change
            .item
            .as_ref()
            .is_some_and(|item| self.uncompared.covers(item, &self.outline))
    }

    /// How this differs from what an older fleet file asks of the node.
    pub fn changes_since(&self, older: &Self) -> Vec<Change> {
        let differs = |item: &Item| {
            older.outline.secret_hashes.get(item) != self.outline.secret_hashes.get(item)
        };
        let mut changes = changes::changes(&older.outline, &self.outline, &differs);
        changes.retain(|change| !self.leaves_alone(change));
        let newly_unset = Vec::from_iter(self.unset.difference(&older.unset).map(String::as_str));
        if !newly_unset.is_empty() {
            // What such a variable would give looks as if it had been removed.
            changes.retain(|change| {
                change.kind == Kind::Value && !change.text.contains(STAND_IN_DOMAIN)
            });
            changes.push(Change::of_node(format!(
                "a value from {} (not set here, so neither it nor any removal is shown)",
                newly_unset.join(", ")
            )));
        } else if !older.unset.is_subset(&self.unset) {
            changes.retain(|change| !change.text.contains(STAND_IN_DOMAIN));
            changes.push(Change::of_node(
                "a value no longer comes from a variable (not set here, so not compared)".into(),
            ));
        }
        for key in BTreeSet::from_iter(
            [older, self]
                .into_iter()
                .flat_map(|wanted| wanted.reserved_labels.keys()),
        ) {
            let [from, to] =
                [older, self].map(|wanted| wanted.reserved_labels.get(key).map(String::as_str));
            changes.extend((from != to).then(|| Change::of_label(key, from, to)));
        }
        changes
    }

    /// Takes a CA out of `changes` if the node has learnt from EKS what stands in its place. Gives a
    /// notice if the file is then out of step.
    pub fn excuse_followed_ca(
        &self,
        reported: &Outline,
        changes: &mut Vec<Change>,
    ) -> Option<&str> {
        let rotation = reported.rotation.as_ref();
        let rotation = rotation.filter(|rotation| rotation.absorbs(&self.settings))?;
        changes.retain(|change| change.item != Some(Item::of_setting(CLUSTER_CERTIFICATE)));
        (!rotation.matches(&self.settings)).then_some(
            "the node has followed EKS to other CAs than the file gives; save `aws eks describe-cluster` again before you make a new VM",
        )
    }

    /// Says why, if the file's certificate is older than the one in use: it ends sooner, and is not
    /// known to have been issued later.
    pub fn older_certificate(&self, reported: &Outline, report: &Report) -> Option<&'static str> {
        let (starts, ends) = self.outline.certificate_life?;
        // Only a new VM gets the certificate of another provider.
        if reported.provider() != self.outline.provider()
            || ends >= report.status.certificate_expires_at?
        {
            return None;
        }
        match report.certificate_starts_at {
            Some(in_use) if starts > in_use => None,
            Some(_) => Some("ends sooner than the one in use, and was not issued later"),
            None => Some(
                "ends sooner than the one in use, whose start the node's agent is too old to report",
            ),
        }
    }

    /// A token goes only to a node that has yet to enroll there, or cannot log in, and has not tried this one.
    fn sends_token(&self, reported: &Outline) -> bool {
        let token = self.options.token();
        token.is_some_and(|token| match reported.tried_token() {
            Some(tried) => tried != fingerprint(token.expose()),
            None => reported.enrollment() != self.outline.enrollment(),
        })
    }

    /// What enrollment means for an update of a node with this outline.
    pub fn enrollment(&self, reported: &Outline) -> Enrollment {
        const MINT: &str = "mint one with `hybridctl pki token`";
        let [has_enrolled, is_to_enroll] =
            [reported, &self.outline].map(|outline| !outline.enrollment().is_empty());
        let (is_asking, is_sent) = (reported.tried_token().is_some(), self.sends_token(reported));
        if reported.provider() != self.outline.provider() {
            let why = "it needs a new VM, and an update would end its renewals";
            if has_enrolled {
                Enrollment::Obstacle(why.into())
            } else {
                Enrollment::Unremarkable
            }
        } else if is_to_enroll && is_asking && is_sent {
            Enrollment::Change(Change::of_node(
                "a new enrollment token, since the node cannot log in to its CA".into(),
            ))
        } else if is_to_enroll && is_asking {
            Enrollment::Notice(format!(
                "it cannot log in to its CA, and the file has no new token; {MINT}"
            ))
        } else if is_to_enroll && !has_enrolled && !is_sent {
            Enrollment::Obstacle(format!(
                "it has yet to enroll, and the file has no token for it; {MINT}"
            ))
        } else {
            Enrollment::Unremarkable
        }
    }

    /// User-data with no activation, and with nothing that would change the node's identity.
    fn documents_for(&self, reported: &Outline) -> [Value; 2] {
        let [mut node_config, mut native] = self.documents.clone();
        let remove = |document: &mut Value, table, key| {
            document
                .pointer_mut(table)
                .and_then(Value::as_object_mut)
                .map(|table| table.remove(key));
        };
        remove(&mut node_config, "/spec/hybrid", "ssm");
        if !self.sends_token(reported) {
            remove(&mut native, "/agent/enroll", "token");
        }
        if reported.provider() != self.outline.provider() {
            // With no role and no pair in its user-data, the agent goes on with those on the host.
            remove(&mut node_config, "/spec/hybrid", "iamRolesAnywhere");
            remove(&mut native, "/agent", "enroll");
            native["iamra"] = (reported.provider() == Provider::RolesAnywhere).into();
            if let Some(files) = native.get_mut("write_files").and_then(Value::as_array_mut) {
                let path = |file: &Value| HostPath::parse(file["path"].as_str()?.trim(), "").ok();
                files.retain(|file| {
                    self.outline.provider() == Provider::Ssm
                        || path(file).is_some_and(|path| self.files.contains(&path))
                });
            }
        }
        [node_config, native]
    }

    /// The update that makes these changes on a node with this outline, but for those that need a new
    /// machine. Whatever else the node was given stays.
    pub fn update(&self, reported: &Outline, changes: &[&Change]) -> Update {
        let (mut settings, mut options) = (self.settings.clone(), self.options.clone());
        let items = |is_such: fn(&Change) -> bool| {
            BTreeSet::from_iter(
                changes
                    .iter()
                    .filter(|change| is_such(change))
                    .filter_map(|change| change.item.clone()),
            )
        };
        let removed =
            items(|change| change.kind == Kind::Removal && change.risk <= Risk::Unguarded);
        let held = items(|change| change.risk == Risk::NewMachine);
        options.held_settings.extend(
            held.iter()
                .map(Item::to_string)
                .filter(|key| settings.get(key).is_some()),
        );
        let mut keeps = options.held_settings.clone();
        // They stay in its lists too, so that later plans still find them.
        for item in reported
            .given
            .keys()
            .filter(|item| !self.outline.given.contains_key(item) && !removed.contains(item))
        {
            keeps.extend(item.keys());
            options.fleet_settings.extend(item.keys());
            options.secret_settings.extend(
                item.keys()
                    .into_iter()
                    .filter(|_| reported.secret_hashes.contains_key(item)),
            );
        }
        let [node_config, mut native] = self.documents_for(reported);
        if reported.provider() != self.outline.provider() {
            settings.retain(|key| !keys::OF_PROVIDER.contains(&key));
            keeps.extend(keys::OF_PROVIDER.map(Into::into));
        }
        drop_activation(&mut settings);
        settings.retain(|key| {
            let is_own = key == agent_key("source")
                || self
                    .settings
                    .get(key)
                    .is_some_and(|value| keys::is_derived(key, value, DEFAULT_CONTAINER));
            !is_own && !options.held_settings.contains(key)
        });
        if options.updates {
            write_lists(&mut native, &options);
        }
        let image = self.settings.text(&agent_key("source")).unwrap_or_default();
        Update {
            image: image.into(),
            user_data: documents::user_data(&[node_config, native]),
            settings: settings.to_nested().into_exposed(),
            keeps,
            prunes: items(|change| change.kind == Kind::Drift),
            boot: None,
        }
    }
}
