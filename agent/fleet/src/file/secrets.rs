//! Values that come from outside the fleet file, and what is done when they are absent.

use super::sources::{self, Secrets, Sources};
use hybrid_core::document::tree::{Element, Value};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::made_of;
use hybrid_core::text::redacted;
use std::collections::BTreeSet;

fn is_encrypted_value(text: &str) -> bool {
    text.starts_with("ENC[") && text.ends_with(']')
}

/// Whether SOPS has encrypted what says which nodes there are, as it does unless it is told which keys to encrypt.
pub fn hide_the_nodes(root: &Element) -> bool {
    fn search(element: &Element, says_so: bool) -> bool {
        match &element.value {
            Value::Map(entries) => entries.iter().any(|(key, child)| match &**key {
                "cluster" | "image" | "inventory" | "site" => search(child, true),
                // A node's own layer may have secrets.
                "nodes" => search(child, matches!(child.value, Value::List(_))),
                _ => search(child, says_so),
            }),
            Value::List(items) => items.iter().any(|item| search(item, says_so)),
            _ => says_so && element.text().is_ok_and(is_encrypted_value),
        }
    }
    root.get("sops").is_some() && (root.get("pools").is_none() || search(root, false))
}

/// Valid values for the keys that a node cannot be checked without.
const STAND_INS: [(&str, &str); 8] = [
    ("activationId", "00000000-0000-4000-8000-000000000000"),
    ("activationCode", "not-the-activation-code"),
    ("fromText", ""),
    ("image", "absent.invalid/image:0"),
    ("password", "absent"),
    ("token", STAND_IN_DOMAIN),
    ("url", "http://absent.invalid"),
    ("username", "absent"),
];
/// In each stand-in that is not a secret's, so that none passes for a public setting.
pub const STAND_IN_DOMAIN: &str = "absent.invalid";
const SECRET_KEYS: [&str; 8] = [
    "activationCode",
    "auth",
    "bootstrap-token",
    "fromText",
    "identitytoken",
    "password",
    "token",
    "username",
];

pub fn is_secret(table: &str, key: &str) -> bool {
    let is_login = || {
        ["KEY", "PASS", "SECRET", "TOKEN"]
            .iter()
            .any(|word| key.to_uppercase().contains(word))
    };
    SECRET_KEYS.contains(&key) || (table == "environment" && is_login())
}

/// What was passed over.
#[derive(Default)]
pub struct Absent {
    /// The variables and files, for people.
    pub names: BTreeSet<String>,

    /// The keys that lead to each of those in the layer.
    pub paths: BTreeSet<Vec<String>>,
    /// The places of the tables that have lost a value.
    tables: BTreeSet<String>,
    /// What `cluster` lacks is reported at the whole layer.
    lacks_cluster: bool,
    /// The paths of the `write_files` entries that have no content.
    pub files: BTreeSet<String>,
    /// The key was passed over, so the certificate is checked alone.
    pub lacks_pair: bool,
    /// A part of the layer means nothing without what is absent, and was taken out.
    pub is_partial: bool,
}

impl Absent {
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| name.starts_with('$'))
    }

    /// Whether the finding says only that something is missing which was passed over.
    pub fn explains(&self, finding: &Finding) -> bool {
        let asks_for_a_file = || {
            self.files
                .iter()
                .any(|path| finding.remedy.ends_with(&format!("entry for {path}")))
        };
        (finding.is(Code::MissingKey)
            && (self.lacks_cluster || self.tables.contains(&finding.place)))
            || (finding.is(Code::NoPair) && (self.lacks_pair || !self.files.is_empty()))
            || asks_for_a_file()
    }
}

struct Resolver<'a> {
    sources: &'a Sources<'a>,
    secrets: Secrets,
    /// The file says that SOPS encrypted it, so an encrypted value is no mistake.
    is_encrypted: bool,
    findings: &'a mut Findings,
    absent: Absent,
    /// The keys that lead to the element at hand.
    path: Vec<String>,
}

/// Fills in each `{fromEnv: NAME}` and one-line secret file.
pub fn resolve(
    layer: &mut Element,
    sources: &Sources,
    secrets: Secrets,
    is_encrypted: bool,
    findings: &mut Findings,
) -> Absent {
    let mut resolver = Resolver {
        sources,
        secrets,
        is_encrypted,
        findings,
        absent: Absent::default(),
        path: Vec::new(),
    };
    if secrets != Secrets::Required
        && layer.get("network").is_some_and(|network| {
            names_a_variable(network, &|name| sources.variable(name).is_none())
        })
    {
        layer
            .take("network")
            .map(|mut network| resolver.walk("", "network", &mut network));
        resolver.absent.is_partial = true;
    }
    resolver.walk("", "", layer);
    resolver.absent
}

/// An activation is for the first boot, so a running node is checked with a stand-in for it.
pub fn pass_over_activation(layer: &mut Element) {
    if let Some(ssm) = layer
        .get_mut("hybrid")
        .and_then(|hybrid| hybrid.get_mut("ssm"))
    {
        let of_activation = STAND_INS
            .iter()
            .filter(|(key, _)| key.starts_with("activation"));
        *ssm = ssm.map(of_activation.map(|(key, text)| (*key, ssm.derived(text))));
    }
}

pub const ENROLL: [&str; 3] = ["hybrid", "iamRolesAnywhere", "enroll"];

/// Most running nodes have enrolled, so a token that is not there is no error.
pub fn pass_over_absent_token(layer: &mut Element, sources: &Sources, secrets: Secrets) {
    let Some(enroll) = layer.at_mut(&ENROLL) else {
        return;
    };
    for key in ["token", "tokenFile"] {
        let is_absent = |given: &Element| {
            names_a_variable(given, &|name| sources.variable(name).is_none())
                || (key == "tokenFile" && sources.lacks(given, secrets))
        };
        if enroll.get(key).is_some_and(is_absent) {
            enroll.take(key);
        }
    }
}

/// Whether any `{fromEnv: NAME}` in the element has such a name.
pub fn names_a_variable(element: &Element, is_such: &dyn Fn(&str) -> bool) -> bool {
    match (&element.value, element.get("fromEnv")) {
        (_, Some(name)) => is_such(name.text().unwrap_or_default()),
        (Value::Map(entries), _) => entries
            .iter()
            .any(|(_, child)| names_a_variable(child, is_such)),
        (Value::List(items), _) => items.iter().any(|item| names_a_variable(item, is_such)),
        _ => false,
    }
}

/// Takes out each value that comes from a variable, and each list that has one.
pub fn drop_variables(table: &mut Element) {
    if let Value::Map(entries) = &mut table.value {
        entries.retain_mut(|(_, child)| {
            let had_one = names_a_variable(child, &|_| true);
            let is_table = matches!(child.value, Value::Map(_)) && child.get("fromEnv").is_none();
            if is_table {
                drop_variables(child);
            }
            !had_one || (is_table && !child.is_empty())
        });
    }
}

/// Fills in a value that says which nodes there are, or where. Even `check` needs that.
pub fn require(table: &mut Element, key: &str, sources: &Sources, findings: &mut Findings) {
    if let Some(given) = table
        .get(key)
        .filter(|given| given.get("fromEnv").is_some())
    {
        let mut filled = table.map([(key, given.clone())]);
        resolve(&mut filled, sources, Secrets::Required, false, findings);
        table.take(key);
        table.merge(&filled);
    }
}

impl Resolver<'_> {
    /// Whether the element stays.
    fn walk(&mut self, table: &str, key: &str, element: &mut Element) -> bool {
        if let Some(name) = element.get("fromEnv").cloned() {
            element.allow_keys(&["fromEnv"], self.findings);
            match self.variable(&name) {
                Some(text) => {
                    *element = element.derived(&text);
                    element.place.is_variable = true;
                }
                None if table == "enroll" && key == "url" => {
                    *element = element.derived(&format!("https://{STAND_IN_DOMAIN}"))
                }
                None => return self.stand_in(key, element),
            }
        }
        match (table, key) {
            ("hybrid", "ssm") => self.inline(element, "activationCode"),
            ("iamRolesAnywhere", "enroll") => self.inline(element, "token"),
            ("", "registryMirror" | "vsphere") => self.inline(element, "password"),
            _ if !["data", "cluster-certificate", "server-certificate"].contains(&key) => {
                self.pass_over(element, "fromFile", "fromText")
            }
            _ => {}
        }
        match &mut element.value {
            Value::Map(_) => self.walk_table(key, element),
            Value::List(items) => {
                items.retain_mut(|item| self.walk(table, key, item));
                true
            }
            _ => self.text(table, key, element),
        }
    }

    /// Whether the table stays.
    fn walk_table(&mut self, key: &str, element: &mut Element) -> bool {
        let Value::Map(entries) = &mut element.value else {
            return true;
        };
        let (count, had_content) = (
            entries.len(),
            entries.iter().any(|(name, _)| name == "content"),
        );
        let files_named = |entries: &[(String, Element)]| {
            entries
                .iter()
                .filter(|(name, _)| name.ends_with("File"))
                .count()
        };
        let files = files_named(entries);
        entries.retain_mut(|(name, child)| {
            self.path.push(name.clone());
            let stays = self.walk(key, name, child);
            self.path.pop();
            stays
        });
        let has_lost_a_file = files_named(entries) < files;
        if entries.len() < count {
            self.absent.tables.insert(element.place.to_string());
            self.absent.lacks_cluster |= key == "cluster";
        }
        if key == "iamRolesAnywhere" {
            self.pass_over_pair(element, has_lost_a_file);
        }
        let is_emptied = key == "write_files"
            && had_content
            && element.get("content").is_none()
            && self.absent.tables.contains(&element.place.to_string());
        let path = element.get("path").and_then(|path| path.text().ok());
        self.absent
            .files
            .extend(path.filter(|_| is_emptied).map(Into::into));
        !is_emptied
    }

    fn variable(&mut self, name: &Element) -> Option<String> {
        let form = "the name of an environment variable, without a $";
        let text = self
            .findings
            .keep(name.checked(form, |name| made_of(name, "_", 1..=255)))?;
        let value = self.sources.variable(&text);
        // The secret itself may have been typed here, and it would not be in capitals.
        let shown = if text == text.to_uppercase() {
            &text
        } else {
            redacted(&text)
        };
        match (&value, self.secrets) {
            (Some(_), _) => {}
            (None, Secrets::Required) => {
                let cause = format!("the environment variable {shown} is unset, empty or not text");
                self.findings
                    .error(Code::UnresolvedSecret.at(&name.place, cause, "export it"));
            }
            (None, _) => self.note_absent(format!("${shown}")),
        }
        value
    }

    fn note_absent(&mut self, name: String) {
        self.absent.names.insert(name);
        self.absent.paths.insert(self.path.clone());
    }

    fn stand_in(&mut self, key: &str, element: &mut Element) -> bool {
        let found = STAND_INS.iter().find(|(known, _)| *known == key);
        if let Some((_, text)) = found {
            *element = element.derived(text);
        }
        found.is_some()
    }

    /// Whether to go on without this file.
    fn skips(&mut self, name: &Element) -> bool {
        let skips = match self.secrets {
            Secrets::Required => false,
            Secrets::IfAtHand | Secrets::IfPresent => self.sources.lacks(name, self.secrets),
            Secrets::Unread => true,
        };
        if skips {
            self.note_absent(sources::label(name).into());
        }
        skips
    }

    /// Fills in the file's name if it is a variable, and replaces it by a stand-in for `key` if the file is to be skipped.
    fn pass_over(&mut self, table: &mut Element, file_key: &str, key: &str) {
        let Some(name) = table.get_mut(file_key) else {
            return;
        };
        if (!self.walk("", file_key, name) || self.skips(name))
            && let Some(mut value) = table.take(file_key)
        {
            self.stand_in(key, &mut value);
            table.merge(&table.map([(key, value)]));
        }
    }

    /// The certificate is no secret, but a new node may not have one yet.
    /// `is_unnamed` if a file's name was a variable that is not set.
    fn pass_over_pair(&mut self, role: &mut Element, is_unnamed: bool) {
        let [certificate, key] = ["certificateFile", "privateKeyFile"];
        let lacks_certificate = role.get(certificate).is_some_and(|name| {
            self.secrets != Secrets::Required && self.sources.lacks(name, self.secrets)
        });
        if lacks_certificate && let Some(name) = role.take(certificate) {
            self.note_absent(sources::label(&name).into());
        }
        if role.get(key).is_some_and(|name| self.skips(name)) || lacks_certificate || is_unnamed {
            role.take(key);

            self.absent.lacks_pair = true;
        }
    }

    /// Replaces `KEYFile` in a table by `KEY`, with the file's one line as its value.
    fn inline(&mut self, table: &mut Element, key: &str) {
        let file_key = format!("{key}File");
        if let Some(name) = table.get(&file_key).filter(|_| table.get(key).is_some()) {
            let cause = format!("`{key}` is given too");
            self.findings
                .error(Code::BadValue.at(&name.place, cause, "keep one"));
        }
        self.pass_over(table, &file_key, key);
        if let Some(name) = table.take(&file_key) {
            let line = self.sources.text(&name).and_then(|content| {
                let line = content.checked("a file of one line", |line| {
                    !line.is_empty() && !line.contains('\n')
                })?;
                Ok(content.derived(&line))
            });
            let value = self.findings.keep(line).unwrap_or_else(|| {
                // The file has been reported, and its value should not be called missing as well.
                let mut value = name.clone();
                self.stand_in(key, &mut value);
                value
            });
            table.merge(&table.map([(key, value)]));
        }
    }

    fn text(&mut self, table: &str, key: &str, element: &mut Element) -> bool {
        let text = element.text().unwrap_or_default().trim();
        let secret = match key {
            "url" | "https-proxy" => text
                .rsplit_once('@')
                .and_then(|(login, _)| login.rsplit(':').next()),
            _ => Some(text).filter(|_| is_secret(table, key)),
        };
        let is_variable = |text: &str| {
            let inner = text
                .strip_prefix("${")
                .and_then(|rest| rest.strip_suffix('}'));
            text.starts_with("{fromEnv:")
                || inner.is_some_and(|inner| {
                    made_of(inner.split(':').next().unwrap_or_default(), "_", 1..=255)
                })
        };
        let (cause, remedy) = if is_encrypted_value(text) {
            if self.is_encrypted && self.secrets != Secrets::Required {
                self.note_absent(element.place.to_string());
                return self.stand_in(key, element);
            }
            if let Some(why) = &self.sources.sops_failure {
                self.findings
                    .error(sources::still_encrypted(&element.place, "this", why));
                return self.stand_in(key, element);
            }
            (
                "this is still encrypted",
                "give its plain text, and have SOPS encrypt the fleet file as a whole",
            )
        } else if secret.is_some_and(is_variable) {
            (
                "nothing expands this, so the variable's name itself would be the secret",
                "give the whole value as {fromEnv: NAME}, without quotes",
            )
        } else {
            // `aws --query ActivationCode` prints JSON, and no code or ID has a quote in it.
            if let Some(inner) = text
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'))
                .filter(|_| key.starts_with("activation"))
            {
                *element = element.derived(inner);
            }
            return true;
        };
        self.findings
            .error(Code::UnresolvedSecret.at(&element.place, cause, remedy));
        self.stand_in(key, element)
    }
}
