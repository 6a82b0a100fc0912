//! User-data, in any spelling, as one checked [`Spec`].

mod adopt;
mod command_line;
mod containerd;
mod draft;
mod enroll;
mod finish;
pub mod kubelet;
mod mapper;
mod mime;
mod native;
mod node_config;
mod pair;
mod script;
mod write_files;

pub use adopt::{Adopted, Sources};
pub use enroll::read as read_enroll;
pub use node_config::{API_VERSION, DEFAULT_PAIR_PATHS, respell_keys};

use crate::bottlerocket::host::{HostView, Version};
use crate::bottlerocket::settings::Settings;
use crate::document::tree::Element;
use crate::document::{layers, yaml};
use crate::finding::{Code, Finding, Findings};
use crate::spec::Spec;
use crate::text;
use draft::Draft;
use jiff::Timestamp;

pub const MAX_FILES: usize = 1000;

/// What is known of the host that the user-data is for.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// What messages call the input.
    pub origin: &'a str,
    /// The name of the agent's host container.
    pub container: &'a str,
    pub settings: &'a Settings,
    pub os_version: Option<Version>,
    pub host: Option<&'a dyn HostView>,
    pub now: Timestamp,
    /// It was accepted before, so its pair is not new and may since have expired.
    pub in_use: bool,
}

#[derive(Debug, Default)]
pub struct Checked {
    /// `None` exactly when there are errors.
    pub spec: Option<Spec>,
    pub findings: Findings,
}

impl Checked {
    fn refused(finding: Finding) -> Self {
        let mut checked = Self::default();
        checked.findings.error(finding);
        checked
    }
}

pub fn read(bytes: &[u8], context: &Context) -> Checked {
    read_update(bytes, context, false)
}

/// With `allows_unknown`, keys that this release does not know are left to the one that will read it.
pub fn read_update(bytes: &[u8], context: &Context, allows_unknown: bool) -> Checked {
    if let Err(finding) = layers::check_size(bytes, context.origin) {
        return Checked::refused(finding);
    }
    let mut draft = Draft {
        allows_unknown,
        ..Draft::default()
    };
    gather(bytes, context.origin, 0, &mut draft);
    draft.finish(context)
}

/// For documents that were parsed as part of another file, and keep their places in it.
pub fn read_documents(documents: &[Element], context: &Context) -> Checked {
    let mut draft = Draft::default();
    for document in documents {
        gather_document(document, &mut draft);
    }
    draft.finish(context)
}

/// `depth` counts the MIME archives around `bytes`.
fn gather(bytes: &[u8], origin: &str, depth: usize, draft: &mut Draft) {
    if let Err(finding) = try_gather(bytes, origin, depth, draft) {
        draft.findings.error(finding);
    }
}

fn try_gather(bytes: &[u8], origin: &str, depth: usize, draft: &mut Draft) -> Result<(), Finding> {
    let bytes = draft.unpacker.peel(bytes, origin)?;
    let text = text::decode(&bytes)
        .filter(|text| !text.contains('\0'))
        .map(|text| {
            if text.contains('\r') {
                text.replace("\r\n", "\n").replace('\r', "\n").into()
            } else {
                text
            }
        });
    // An archive may have binary parts.
    let archive = text
        .as_deref()
        .map_or(&*bytes, str::as_bytes)
        .trim_ascii_start();
    if mime::is_archive(archive) {
        return mime::read(archive, origin, depth, draft);
    }
    let text = text.ok_or_else(|| text::not_text(origin))?;
    if let Some(command) = command_line::find(&text) {
        command_line::warn_of_unrun(&text, origin, &mut draft.findings);
        command_line::read(command, origin, draft)?;
    } else if let Some(finding) = native::not_a_document(&text, origin) {
        draft.unsupported.error(finding);
    } else if is_settings_file(&text) {
        let cause = "this is a Bottlerocket settings file, not the agent's user-data";
        let remedy = "give it to the machine, and give the agent a NodeConfig or `write_files`";
        return Err(Code::WrongFile.at(origin, cause, remedy));
    } else {
        let documents = yaml::parse(&text, origin, &mut draft.allowance)?;
        drop(text);
        drop(bytes);
        documents
            .iter()
            .for_each(|document| gather_document(document, draft));
    }
    Ok(())
}

fn gather_document(document: &Element, draft: &mut Draft) {
    if node_config::is_one(document) {
        node_config::gather(document, draft);
    } else {
        native::read(document, draft);
    }
}

/// What other systems boot from, if that is what this text starts as.
pub fn kind_of(text: &str) -> Option<&'static str> {
    let text = text.trim_start();
    if mime::is_archive(text.as_bytes()) {
        Some("a MIME archive")
    } else if text.lines().any(|line| line.starts_with("apiVersion:")) {
        Some("a NodeConfig")
    } else if text.starts_with("#cloud-config") {
        Some("cloud-config")
    } else if text.starts_with("#!") || command_line::find(text).is_some() {
        Some("a shell script")
    } else {
        None
    }
}

pub fn is_settings_file(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    let name = first
        .unwrap_or_default()
        .trim_start_matches(['[', ' ', '"']);
    name.starts_with("settings") && !name.starts_with("settings:")
}
