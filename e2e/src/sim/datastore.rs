//! The API's routes over live and pending settings.

use super::model::{Flat, Key, Os, full_name, nest, parse_key};
use super::pending::Pending;
use super::pending::is_weak;
use crate::fixture;
use crate::http::{Request, Response};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;

pub struct Datastore {
    pub os: Os,
    pub live: Flat,
    pub defaults: Flat,
    /// As the API lists them.
    pub(super) generators: Value,
    /// The keys whose files have been written.
    pub(super) on_disk: BTreeSet<Key>,
    pub pending: Pending,
    /// The keys that were committed with a value that the model refuses.
    refused: BTreeSet<Key>,
    /// The lines that have yet to reach the journal.
    pub(super) log: Vec<String>,
    /// Every commit since first boot.
    pub commits: Vec<Flat>,
    /// Applies that were asked for and that the applier has yet to take. No keys means all.
    pub requested_applies: Vec<Vec<Key>>,
    /// The CAs that the OS ships with.
    pub public_roots: String,
}

impl Datastore {
    /// The variant's defaults, before any generator has run.
    pub fn new(os: Os, root: &Path) -> Self {
        let transcript = fixture("recorded/apiserver-transcript.jsonl");
        let first: Value = serde_json::from_str(transcript.lines().next().unwrap()).unwrap();
        let defaults = serde_json::from_str(first["response"].as_str().unwrap()).unwrap();
        let mut live = os.accept(&defaults).unwrap();
        if os.is_ec2() {
            let ec2 = json!({
                "aws": {"region": "us-west-2"},
                "kubernetes": {"authentication-mode": "aws", "server-tls-bootstrap": true},
                "host-containers": {"control": {"enabled": true}},
            });
            live.extend(os.accept(&ec2).unwrap());
        }
        Self {
            os,
            defaults: live.clone(),
            generators: json!({}),
            live,
            on_disk: BTreeSet::new(),
            pending: Pending::under(root),
            refused: BTreeSet::new(),
            log: Vec::new(),
            commits: Vec::new(),
            requested_applies: Vec::new(),
            public_roots: String::new(),
        }
    }

    pub fn get(&self, dotted: &str) -> Option<&Value> {
        self.live.get(&parse_key(dotted))
    }

    pub fn text(&self, dotted: &str) -> Option<&str> {
        self.get(dotted)?.as_str()
    }

    pub fn decoded(&self, dotted: &str) -> Option<Vec<u8>> {
        crate::unbase64(self.text(dotted)?)
    }

    pub fn is_true(&self, dotted: &str) -> bool {
        self.get(dotted) == Some(&json!(true))
    }

    pub fn table(&self, dotted: &str) -> serde_json::Map<String, Value> {
        let key = parse_key(dotted);
        let nested = nest(self.live.iter().filter(|(live, _)| live.starts_with(&key)));
        let table = key.iter().fold(&nested, |table, name| &table[name]);
        table.as_object().cloned().unwrap_or_default()
    }

    pub fn answer(&mut self, request: &Request) -> Response {
        let query = request.query();
        if let Some(name) = ["keys", "prefix"]
            .iter()
            .find(|n| query.get(**n).is_some_and(String::is_empty))
        {
            return Response::text(400, format!("Input '{name}' cannot be empty"));
        }
        let transaction = query.get("tx").map_or("default", String::as_str);
        let prefix = query.get("prefix").map_or("", String::as_str);
        let names = |flat: &Flat| flat.keys().map(full_name).collect::<Value>();
        let body = match (request.method.as_str(), request.path()) {
            ("GET", "/os") => self.release(prefix),
            ("GET", "/settings") if self.is_poisoned() => {
                return Response::text(500, "Error deserializing settings");
            }
            ("GET", "/settings") => match query.get("keys") {
                Some(keys) => return self.named_settings(keys),
                None => {
                    let prefix = format!("settings.{}", prefix.trim_start_matches("settings."));
                    nest(
                        self.live
                            .iter()
                            .filter(|(key, _)| full_name(key).starts_with(&prefix)),
                    )
                }
            },
            ("PATCH", "/settings") => return self.stage(transaction, request),
            ("GET", "/tx") => match self.modelled(&self.pending.read(transaction)) {
                Ok(changes) => nest(&changes),
                Err(why) => return Response::text(500, format!("Error deserializing: {why}")),
            },
            ("GET", "/v2/metadata/setting-generators") if self.os.at_least("1.33.0") => {
                self.generators.clone()
            }
            ("GET", "/tx/list") => self.pending.names().into_iter().collect(),
            ("DELETE", "/tx") => names(&self.pending.remove(transaction)),
            ("POST", path @ ("/tx/commit" | "/tx/commit_and_apply")) => {
                if let Err(refusal) = self.commit_strengths(transaction) {
                    return refusal;
                }
                let changes = self.pending.remove(transaction);
                if changes.is_empty() {
                    return Response::text(422, "Tried to commit with no pending changes");
                }
                if path.ends_with("apply") {
                    self.requested_applies
                        .push(changes.keys().cloned().collect());
                }
                self.commit(changes.clone());
                names(&changes)
            }
            ("POST", "/tx/apply") => {
                let keys = query
                    .get("keys")
                    .into_iter()
                    .flat_map(|keys| keys.split(','));
                // A key without its prefix affects no service.
                let key = |name: &str| parse_key(name.strip_prefix("settings.").unwrap_or("none"));
                self.requested_applies.push(keys.map(key).collect());
                return Response::text(204, "");
            }
            _ => return Response::text(404, ""),
        };
        Response::json(200, body)
    }

    /// A refusal leaves the transaction pending.
    fn commit_strengths(&self, transaction: &str) -> Result<(), Response> {
        let changes = self.pending.read(transaction);
        let is_to_be_weak = |key: &Key| is_weak(&self.pending.file(transaction, key));
        let is_strong =
            |key: &Key| self.live.contains_key(key) && !is_weak(&self.pending.live_file(key));
        if let Some(key) = changes
            .keys()
            .find(|key| is_to_be_weak(key) && is_strong(key))
        {
            return Err(Response::text(
                500,
                format!(
                    "Cannot change setting {} strength from strong to weak",
                    full_name(key)
                ),
            ));
        }
        changes
            .keys()
            .for_each(|key| self.pending.set_live_strength(key, is_to_be_weak(key)));
        Ok(())
    }

    /// The files are copied as they are, so what the model refuses is committed too.
    fn commit(&mut self, changes: Flat) {
        if self.modelled(&changes).is_ok() {
            self.refused.retain(|key| !changes.contains_key(key));
        } else {
            self.refused.extend(changes.keys().cloned());
        }
        self.live.extend(changes.clone());
        self.commits.push(changes);
    }

    fn modelled(&self, files: &Flat) -> Result<Flat, String> {
        match files.iter().find(|(_, value)| value.is_null()) {
            Some((key, _)) => Err(format!("{} holds no JSON", full_name(key))),
            None => self.os.accept(&nest(files)),
        }
    }

    pub fn is_poisoned(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Since Bottlerocket 1.33, one line has every value.
    pub(super) fn log_patch(&mut self, changes: &Flat) {
        if self.os.at_least("1.33.0") {
            let pairs = changes
                .iter()
                .map(|(key, value)| (full_name(key), value.to_string()));
            let pairs = std::collections::BTreeMap::from_iter(pairs);
            self.log
                .push(format!("[INFO] Writing pending settings: {pairs:?}"));
        }
    }

    fn release(&self, prefix: &str) -> Value {
        let Os { variant, version } = &self.os;
        let mut release = json!({
            "arch": "x86_64",
            "build_id": "80378023",
            "pretty_name": format!("Bottlerocket OS {version} ({variant})"),
            "variant_id": variant,
            "version_id": version,
        });
        release
            .as_object_mut()
            .unwrap()
            .retain(|name, _| name.starts_with(prefix));
        release
    }

    fn named_settings(&self, names: &str) -> Response {
        let mut found = Vec::new();
        for name in names.split(',') {
            let key = parse_key(name);
            if key.iter().any(String::is_empty) {
                return Response::text(400, format!("Unable to make data key '{name}'"));
            }
            let Some(key) = key.strip_prefix(&["settings".to_owned()]) else {
                continue;
            };
            if self
                .live
                .keys()
                .any(|live| live.len() > key.len() && live.starts_with(key))
            {
                return Response::text(500, format!("Reading key '{name}' failed: Is a directory"));
            }
            found.extend(self.live.get_key_value(key));
        }
        Response::json(200, nest(found))
    }

    fn stage(&mut self, transaction: &str, request: &Request) -> Response {
        if request.header("content-type") != "application/json" {
            return Response::text(400, "Content type error");
        }
        let is_weak = match request.query().remove("strength").as_deref() {
            None | Some("strong") => false,
            Some("weak") => true,
            Some(_) => {
                return Response::text(400, "Provided strength is not one of weak or strong");
            }
        };
        let body = serde_json::from_slice(&request.body).map_err(|error| error.to_string());
        match body.and_then(|body| self.os.accept(&body)) {
            Ok(changes) => {
                self.log_patch(&changes);
                self.pending.write(transaction, &changes, is_weak);
            }
            Err(why) => return Response::text(400, format!("Json deserialize error: {why}")),
        }
        Response::text(204, "")
    }
}
