//! The part of a layer that only first-boot settings can carry.

use super::sources::Sources;
use super::{labels_and_taints, mirror};
use hybrid_core::bottlerocket::host::DEFAULT_CONTAINER;
use hybrid_core::bottlerocket::model::{self, Reader};
use hybrid_core::bottlerocket::settings::{self, NO_PROXY, PROXY, Settings, container_key, items};
use hybrid_core::document::layers::MAX_BYTES;
use hybrid_core::document::tree::{Element, Place, Value};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::pki;
use hybrid_core::secret::fingerprint;
use hybrid_core::text::{self, to_base64};
use serde_json::{Value as Json, json};

pub fn agent_key(name: &str) -> String {
    container_key(DEFAULT_CONTAINER, name)
}

pub fn set_twice(key: &str, place: &Place) -> Finding {
    let cause =
        format!("settings.{key} would be replaced by what the fleet's other keys make of it");
    Code::Overridden.at(place, cause, "set it in one of the two ways")
}

pub struct Host<'a> {
    pub model: Reader,
    pub sources: &'a Sources<'a>,
    pub findings: &'a mut Findings,
    pub settings: Settings,
}

impl Host<'_> {
    /// Takes its keys out of the layer.
    pub fn read(mut self, layer: &mut Element) -> Settings {
        let mut passed = Settings::default();
        let place = layer.get("settings").unwrap_or(layer).place.clone();
        if let Some(mut given) = layer.take("settings") {
            self.encode(&[], &mut given);
            for (key, value) in Settings::of("", self.model.read("", &given, self.findings)).iter()
            {
                passed.set(&model::stored_key(key), value.clone());
            }
        }
        mirror::respell_as_list(&mut passed);
        self.settings = passed.clone();
        // Whoever gives a pod's manifest wants it run, and the boot stops unless that is said.
        for pod in passed.entries("kubernetes.static-pods") {
            let enabled = format!("{pod}.enabled");
            self.settings.set(
                &enabled,
                passed.get(&enabled).cloned().unwrap_or(true.into()),
            );
        }
        let image = self.findings.keep(layer.require("image"));
        self.set(&agent_key("source"), image);
        self.settings.set(&agent_key("enabled"), true);
        self.settings.set(&agent_key("superpowered"), true);
        let storage = layer
            .get_mut("instance")
            .and_then(|instance| instance.get_mut("localStorage")?.take("strategy"));
        let results = [
            storage.map(|strategy| self.local_storage(&strategy)),
            layer.take("proxy").map(|proxy| self.proxy(&proxy)),
            layer.take("admin").map(|admin| self.admin(&admin)),
            layer
                .take("registryMirror")
                .map(|given| self.mirror(&given)),
        ];
        for result in results.into_iter().flatten() {
            self.findings.keep(result);
        }
        for name in layer.items_of("caBundleFiles", self.findings) {
            self.trust(name);
        }
        self.settings
            .overlay(&labels_and_taints::take(layer, self.model, self.findings));
        for (key, value) in passed.iter() {
            match self.settings.get(key).filter(|ours| *ours != value) {
                None => {}
                // Entries for other registries stand beside the mirror's, and for the same in its place.
                Some(ours) if key.starts_with("container-registry.") => {
                    let is_other = |our: &&Json| {
                        items(value).all(|their| their["registry"] != our["registry"])
                    };
                    let all =
                        Vec::from_iter(items(ours).filter(is_other).chain(items(value)).cloned());
                    self.settings.set(key, all);
                }
                Some(_) => self.findings.error(set_twice(key, &place)),
            }
        }
        self.settings
    }

    fn set(&mut self, key: &str, element: Option<&Element>) {
        self.settings.set(
            key,
            element.and_then(|element| self.model.read(key, element, self.findings)),
        );
    }

    /// Turns a base64 setting's `{fromFile: NAME}` or `{fromText: TEXT}` into base64.
    fn encode(&mut self, path: &[&str], element: &mut Element) {
        let Value::Map(entries) = &mut element.value else {
            return;
        };
        if !model::is_base64(path) {
            return entries
                .iter_mut()
                .for_each(|(name, child)| self.encode(&[path, &[name]].concat(), child));
        }
        let content = match &entries[..] {
            [(key, file)] if key == "fromFile" => self.content(path, file),
            [(key, text)] if key == "fromText" => text.text().map(Vec::from),
            _ => Err(element
                .expected("base64, or one of `fromFile` and `fromText`, the same in every layer")),
        };
        *element = element.derived(&to_base64(self.findings.keep(content).unwrap_or_default()));
    }

    fn content(&self, setting: &[&str], file: &Element) -> Result<Vec<u8>, Finding> {
        let (content, place) = self.sources.bytes(file, MAX_BYTES)?;
        if let ["pki", _, "data"]
        | [
            "kubernetes",
            "cluster-certificate" | "server-certificate" | "server-key",
        ] = setting
            && let Some(pem) = pki::as_plain_pem(&content, &place.to_string())?
        {
            return Ok(pem.into_exposed().into());
        }
        // Nothing on Bottlerocket reads UTF-16 or a byte-order mark. What is no text stays as it is.
        Ok(text::decode(&content).map_or_else(|| content.to_vec(), |text| text.as_bytes().into()))
    }

    fn local_storage(&mut self, strategy: &Element) -> Result<(), Finding> {
        strategy.checked(
            "RAID0, since Bottlerocket cannot mount disks one by one",
            |name| name == "RAID0",
        )?;
        let commands = json!([
            ["apiclient", "ephemeral-storage", "init"],
            [
                "apiclient",
                "ephemeral-storage",
                "bind",
                "--dirs",
                "/var/lib/containerd",
                "/var/lib/kubelet",
                "/var/log/pods"
            ],
        ]);
        let command = json!({"commands": commands, "essential": true, "mode": "always"});
        self.settings
            .set("bootstrap-commands.local-storage", command);
        Ok(())
    }

    fn proxy(&mut self, proxy: &Element) -> Result<(), Finding> {
        proxy.allow_keys(&["url", "noProxy"], self.findings);
        self.set(NO_PROXY, proxy.get("noProxy"));
        self.set(PROXY, Some(proxy.require("url")?));
        Ok(())
    }

    /// Named after its content, so that a node's list and its pool's never clash.
    fn trust(&mut self, name: &Element) {
        if let Some(pem) = self.sources.bundle(name, self.findings) {
            let key = settings::key("pki", &format!("ca-{:.12}", fingerprint(&pem)));
            self.settings
                .set(&key, json!({"data": to_base64(pem), "trusted": true}));
        }
    }

    fn mirror(&mut self, given: &Element) -> Result<(), Finding> {
        if let Some(name) = given.get("caFile") {
            self.trust(name);
        }
        let entries = mirror::read(given, &self.settings, self.findings)?;
        self.settings.overlay(&entries);
        Ok(())
    }

    fn admin(&mut self, admin: &Element) -> Result<(), Finding> {
        admin.allow_keys(&["sshKeyFiles"], self.findings);
        let mut keys = Vec::new();
        for name in admin.require("sshKeyFiles")?.items(self.findings) {
            let public_keys = |text: &str| {
                let lines = text
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty() && !line.starts_with('#'));
                let is_key = |line: &&str| line.contains(" AAAA");
                let found: Option<Vec<String>> = lines
                    .map(|line| Some(line).filter(is_key).map(Into::into))
                    .collect();
                found.filter(|keys| !keys.is_empty())
            };
            keys.extend(self.sources.text(name)?.parsed(
                "SSH public keys, one a line, as in a .pub file",
                public_keys,
            )?);
        }
        if !keys.is_empty() {
            let user_data = to_base64(json!({"ssh": {"authorized-keys": keys}}).to_string());
            self.settings.set(
                "host-containers.admin",
                json!({"enabled": true, "user-data": user_data}),
            );
        }
        Ok(())
    }
}
