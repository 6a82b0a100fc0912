//! Bottlerocket's netdog, which reads `net.toml` once a boot. It takes only the forms that the real
//! one was recorded to take.

use serde_json::Value;

pub const NET_TOML: &str = "/.bottlerocket/net.toml";

#[derive(Debug, PartialEq)]
pub struct Primary {
    pub name: String,
    /// `None` if it has no static one.
    pub address: Option<String>,
    pub asks_dhcp: bool,
}

fn is_name(name: &Value) -> bool {
    name.as_str()
        .is_some_and(|name| (1..=15).contains(&name.len()) && !name.contains(['.', ':', '/', ' ']))
}

fn check(name: &str, interface: &Value, version: i64) -> Result<(), String> {
    let mut known = vec!["primary", "dhcp4"];
    if version >= 2 {
        known.extend(["static4", "route"]);
    }
    let is_sound = match interface["kind"].as_str().filter(|_| version == 3) {
        None => is_name(&name.into()) || (version == 3 && name.split(':').count() == 6),
        Some("bond") => {
            known.extend(["kind", "mode", "interfaces", "monitoring"]);
            let members = interface["interfaces"].as_array().ok_or("no members")?;
            interface["mode"] == "active-backup"
                && interface["monitoring"].is_object()
                && members.iter().all(is_name)
        }
        Some(kind) => {
            known.extend(["kind", "device", "id"]);
            kind == "vlan" && is_name(&interface["device"]) && interface["id"].is_u64()
        }
    };
    let has = |key| interface.get(key).is_some();
    let mut keys = interface.as_object().ok_or("no table")?.keys();
    let has_addressing = if has("route") {
        has("static4") && !has("dhcp4")
    } else {
        has("static4") || has("dhcp4")
    };
    if is_sound && has_addressing && keys.all(|key| known.contains(&key.as_str())) {
        Ok(())
    } else {
        Err(format!("netdog refuses {name}"))
    }
}

pub fn read(text: &str) -> Result<Primary, String> {
    let file: Value = toml::from_str(text).map_err(|error| error.to_string())?;
    let version = file["version"].as_i64().ok_or("no version")?;
    let mut interfaces = Vec::from_iter(
        file.as_object()
            .unwrap()
            .iter()
            .filter(|(name, _)| *name != "version"),
    );
    interfaces.sort_by_key(|(name, _)| {
        text.find(&format!("[{name}]"))
            .or(text.find(&format!("[\"{name}\"]")))
    });
    interfaces
        .iter()
        .try_for_each(|(name, interface)| check(name, interface, version))?;
    let marked = interfaces
        .iter()
        .find(|(_, interface)| interface["primary"] == true);
    let (name, primary) = marked.or(interfaces.first()).ok_or("no interface")?;
    let address = primary["static4"]["addresses"][0].as_str();
    Ok(Primary {
        name: name.to_string(),
        address: address.and_then(|net| Some(net.split_once('/')?.0.into())),
        asks_dhcp: primary["dhcp4"] == true || primary["dhcp4"]["enabled"] == true,
    })
}
