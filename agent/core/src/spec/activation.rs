//! An SSM activation, and its place in the control container's user-data.

use crate::bottlerocket::settings::{CONTROL_ENABLED, CONTROL_USER_DATA, Settings};
use crate::document::tree::Element;
use crate::finding::{Code, Finding, Findings};
use crate::names;
use crate::secret::Secret;
use crate::text::to_base64;
use serde_json::{Map, Value, json};

/// The most registrations that SSM allows one activation.
pub const LARGEST_LIMIT: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Activation {
    pub id: String,
    pub code: Secret,
    pub region: String,
}

impl Activation {
    /// Takes the ID, the code and the region, or for each the finding that it is missing.
    pub fn read(
        [id, code, region]: [Result<&Element, Finding>; 3],
        findings: &mut Findings,
    ) -> Option<Self> {
        let mut field = |element: Result<&Element, Finding>, what, valid: fn(&str) -> bool| {
            findings.keep(element.and_then(|element| element.checked(what, valid)))
        };
        let id = field(
            id,
            "the activation's ID, a UUID in lower case",
            names::is_uuid,
        );
        let code = field(
            code,
            "the activation's code itself, of 20 to 250 characters",
            is_code,
        );
        let region = field(region, "an AWS region, such as us-west-2", names::is_region);
        Some(Self {
            id: id?,
            code: Secret::new(code?),
            region: region?,
        })
    }

    /// The control container's settings with this activation. Its other user-data stays.
    pub fn settings(&self, live: &Settings) -> Result<Settings, Finding> {
        let mut user_data = control_user_data(live)?;
        let ssm = json!({
            "activation-id": self.id,
            "activation-code": self.code.expose(),
            "region": self.region,
        });
        let mut wanted = Settings::of(CONTROL_ENABLED, true);
        if user_data.get("ssm") != Some(&ssm) {
            user_data.insert("ssm".into(), ssm);
            wanted.set(
                CONTROL_USER_DATA,
                to_base64(Value::from(user_data).to_string()),
            );
        }
        Ok(wanted)
    }
}

/// How many registrations to allow for this many machines: a rebuilt one registers again.
pub fn limit_for(machines: usize) -> usize {
    machines
        .saturating_add(machines.div_ceil(10))
        .min(LARGEST_LIMIT)
}

/// A variable or template that nothing expanded is no code.
fn is_code(text: &str) -> bool {
    let unexpanded =
        text.starts_with(['$', '<', '`']) || text.contains("${") || text.contains("{{");
    (20..=250).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic()) && !unexpanded
}

pub fn control_user_data(live: &Settings) -> Result<Map<String, Value>, Finding> {
    match live.bytes(CONTROL_USER_DATA).expose().trim_ascii() {
        [] => Ok(Map::new()),
        json => serde_json::from_slice(json).map_err(|_| {
            let cause =
                "this is not base64 of a JSON object, so the control container cannot read it";
            let remedy = "correct it, save it as UTF-8 with no byte-order mark, and encode it once";
            Code::BadJson.at(format!("settings.{CONTROL_USER_DATA}"), cause, remedy)
        }),
    }
}
