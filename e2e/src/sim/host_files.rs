//! The files of the host's other programs. Some values go in escaped as if for HTML, and some as they are.

use super::datastore::Datastore;
use super::template::{entries, escaped, line, words};
use serde_json::Value;

/// `None` if the API server's address has no host to exempt.
pub fn proxy(store: &Datastore) -> Option<String> {
    let server = match store.text("kubernetes.api-server") {
        Some(server) => url::Url::parse(server).ok()?.host_str()?.to_owned(),
        None => String::new(),
    };
    let exempt = line(store, "network.no-proxy", "", ",");
    let proxy = line(store, "network.https-proxy", "HTTPS_PROXY=", "\n");
    Some(format!(
        "{proxy}NO_PROXY={exempt}localhost,127.0.0.1,{server}\n"
    ))
}

/// A list in TOML, with nothing escaped.
fn raw_list(value: Option<&Value>) -> String {
    let items = words(value).into_iter().map(|item| format!("\"{item}\","));
    format!("[{}]", String::from_iter(items))
}

/// host-ctr's. `None` if an entry lacks a member.
pub fn registries(store: &Datastore) -> Option<String> {
    let list = |name: &str| {
        let list = store.get(&format!("container-registry.{name}"));
        list.and_then(Value::as_array).into_iter().flatten()
    };
    let mut file = String::new();
    for mirror in list("mirrors") {
        let endpoints = raw_list(Some(mirror.get("endpoint")?));
        file += &format!(
            "[mirrors.\"{}\"]\nendpoints = {endpoints}\n",
            escaped(mirror["registry"].as_str()?)
        );
    }
    for login in list("credentials").chain(list("creds")) {
        let registry = match login["registry"].as_str()? {
            "docker.io" => "registry-1.docker.io",
            other => other,
        };
        file += &format!("[creds.\"{}\"]\n", escaped(registry));
        for name in ["username", "password", "auth", "identitytoken"] {
            file.extend(
                login[name]
                    .as_str()
                    .map(|text| format!("{name} = \"{text}\"\n")),
            );
        }
    }
    Some(file)
}

/// The CAs to add. `None` if any bundle lacks a member, which loses them all.
pub fn authorities(store: &Datastore) -> Option<Vec<u8>> {
    let mut trusted = Vec::new();
    for (_, key) in entries(store, "pki") {
        let data = store.decoded(&format!("{key}.data"))?;
        if store.get(&format!("{key}.trusted"))? == true {
            trusted.extend(data);
        }
    }
    Some(trusted)
}

/// For the programs that set sysctls and boot parameters.
pub fn kernel(store: &Datastore) -> String {
    let mut file = String::new();
    for table in ["kernel.sysctl", "boot.kernel", "boot.init"] {
        file += &format!("[{table}]\n");
        for (name, value) in store.table(table) {
            file += &format!("\"{name}\" = {}\n", raw_list(Some(&value)));
        }
    }
    file
}

pub fn updates(store: &Datastore) -> String {
    let url = |name: &str| {
        line(
            store,
            &format!("updates.{name}"),
            &format!("{name} = \""),
            "\"\n",
        )
    };
    let exempt = raw_list(store.get("network.no-proxy"));
    format!(
        "{}{}{}ignore_waves = {}\nno_proxy = {exempt}\n",
        url("metadata-base-url"),
        url("targets-base-url"),
        line(store, "updates.version-lock", "version_lock = \"", "\"\n"),
        store.is_true("updates.ignore-waves")
    )
}

pub fn time_servers(store: &Datastore) -> String {
    let options = line(store, "ntp.options", " ", "");
    line(store, "ntp.time-servers", "pool ", &format!("{options}\n"))
}
