//! The part of a layer that only first-boot settings can carry.

use super::{Load, layer};
use crate::bottlerocket::host::DEFAULT_CONTAINER;
use crate::bottlerocket::model::{self, Reader};
use crate::bottlerocket::registry;
use crate::bottlerocket::settings::{self, NO_PROXY, PROXY, Settings, items};
use crate::document::tree::{Element, Place, Value};
use crate::finding::{Code, Finding, Findings};
use crate::pki;
use crate::secret::fingerprint;
use crate::text::to_base64;
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;

pub fn agent_key(name: &str) -> String {
    format!("host-containers.{DEFAULT_CONTAINER}.{name}")
}

pub fn set_twice(key: &str, place: &Place) -> Finding {
    let cause =
        format!("settings.{key} would be replaced by what the fleet's other keys make of it");
    Code::Overridden.at(place, cause, "set it in one of the two ways")
}

pub struct Host<'a> {
    pub model: Reader,
    pub load: Load<'a>,
    pub findings: &'a mut Findings,
    pub settings: Settings,
}

impl Host<'_> {
    /// Takes its keys out of the layer.
    pub fn read(mut self, layer: &mut Element) -> Settings {
        let mut passed = Settings::default();
        let place = layer.get("settings").unwrap_or(layer).place.clone();
        if let Some(mut given) = layer.take("settings") {
            self.encode("", &mut given);
            passed.set("", self.model.read("", &given, self.findings));
        }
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
                .map(|mirror| self.mirror(mirror)),
        ];
        for result in results.into_iter().flatten() {
            self.findings.keep(result);
        }
        for name in layer
            .get("caBundleFiles")
            .map_or(&[][..], |names| names.items(self.findings))
        {
            self.trust(name);
        }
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
    fn encode(&mut self, name: &str, element: &mut Element) {
        let Value::Map(entries) = &mut element.value else {
            return;
        };
        if !model::takes_base64(name) {
            return entries
                .iter_mut()
                .for_each(|(name, child)| self.encode(name, child));
        }
        let content = match &entries[..] {
            [(key, file)] if key == "fromFile" => {
                layer::bytes(file, self.load).map(|(content, _)| content)
            }
            [(key, text)] if key == "fromText" => text.text().map(Vec::from),
            _ => Err(element
                .expected("base64, or one of `fromFile` and `fromText`, the same in every layer")),
        };
        *element = element.derived(&to_base64(self.findings.keep(content).unwrap_or_default()));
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
        let found = layer::bytes(name, self.load)
            .and_then(|(content, place)| pki::certificates(&content, &place.to_string()));
        if let Some(certificates) = self.findings.keep(found) {
            let pem = pki::certificates_pem(&certificates);
            let key = settings::key("pki", &format!("ca-{:.12}", fingerprint(&pem)));
            self.settings
                .set(&key, json!({"data": to_base64(pem), "trusted": true}));
        }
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
            keys.extend(layer::file(name, self.load)?.parsed(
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

    fn mirror(&mut self, mut mirror: Element) -> Result<(), Finding> {
        mirror.allow_keys(
            &[
                "endpoint",
                "registries",
                "caFile",
                "username",
                "password",
                "passwordFile",
            ],
            self.findings,
        );
        layer::inline(&mut mirror, "password", self.load)?;
        if let Some(name) = mirror.get("caFile") {
            self.trust(name);
        }
        let endpoint = mirror.require("endpoint")?;
        let own_name = endpoint.parsed("a URL such as https://mirror.example", |text| {
            let url = url::Url::parse(text)
                .ok()
                .filter(|url| url.has_host() && url.username().is_empty())?;
            Some(url.authority().to_owned())
        })?;
        let mut registries = BTreeSet::new();
        for item in mirror
            .get("registries")
            .map_or(&[][..], |list| list.items(self.findings))
        {
            registries.insert(item.checked("a registry's host name", |name| {
                !name.contains(['/', ' ', '\n'])
            })?);
        }
        let has_login = mirror.get("username").or(mirror.get("password")).is_some();
        // A login is found by a registry's name, never by `*`.
        if mirror.get("registries").is_none() || (has_login && registries.contains("*")) {
            let pulled_from = registry::of_host_containers(&self.settings).into_iter();
            registries.extend(
                pulled_from
                    .chain([registry::DEFAULT_REGISTRY])
                    .map(Into::into),
            );
        }
        registries.remove(&own_name);
        let endpoint = model::mirror_endpoint(endpoint.text()?.trim());
        let mirrors = registries
            .iter()
            .map(|registry| json!({"registry": registry, "endpoint": [endpoint]}));
        self.settings
            .set(registry::MIRRORS, Vec::from_iter(mirrors));
        if has_login {
            let login = login(&mirror)?;
            // host-ctr looks under the upstream registry's name, and containerd under the mirror's.
            let names = [&own_name].into_iter().chain(&registries);
            let mut served = BTreeSet::from(["*"]);
            let entries = names
                .filter(|name| served.insert(registry::served_by(name)))
                .map(|name| {
                    let mut entry = login.clone();
                    entry["registry"] = name.as_str().into();
                    entry
                });
            self.settings
                .set("container-registry.credentials", Vec::from_iter(entries));
        }
        Ok(())
    }
}

fn login(mirror: &Element) -> Result<Json, Finding> {
    let [username, password] = ["username", "password"].map(|key| {
        mirror
            .require(key)?
            .checked("one line", |line| !line.contains(char::is_control))
    });
    let (username, password) = (username?, password?);
    let joined = format!("{username}:{password}");
    // Bottlerocket copies the two unescaped into TOML files. As base64, they survive.
    Ok(if joined.contains(['"', '\\']) && !username.contains(':') {
        json!({"auth": to_base64(joined)})
    } else {
        json!({"username": username, "password": password})
    })
}
