//! The files and variables that a fleet file names. Each file is read once, so it may be a pipe.

use super::description::Description;

use hybrid_core::document::layers;
use hybrid_core::document::tree::{Element, Place, Spelling, Value};
use hybrid_core::finding::Findings;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::names::made_of;
use hybrid_core::secret::Secret;
use hybrid_core::{pki, text};
use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

const MOST_NAMED: usize = 5;
const NAME_A_FILE: &str = "give a file's name, relative to the fleet file";

/// The world outside the fleet file.
pub trait Inputs {
    /// May stop one byte past `limit`.
    fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Unread>;
    /// Has SOPS open the content of the file with this name. An error follows "and".
    fn decrypt(&self, name: &str, content: &[u8]) -> Result<Vec<u8>, String>;
    fn variable(&self, name: &str) -> Option<String>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    /// The settings will be used.
    Required,
    /// They are only compared, so one that is absent, or that SOPS cannot open, is passed over.
    IfAtHand,
    /// The settings are only checked, so an absent secret is passed over.
    IfPresent,
    /// The same, and no secret's file is opened.
    Unread,
}

impl Secrets {
    pub(super) fn runs_sops(self) -> bool {
        matches!(self, Self::Required | Self::IfAtHand)
    }
}

/// Why a file could not be read.
#[derive(Clone, Debug)]
pub struct Unread {
    pub why: String,
    pub is_absent: bool,
}

type Content = Result<Rc<[u8]>, Unread>;
type Decrypted = Result<Rc<[u8]>, String>;

pub struct Sources<'a> {
    inputs: &'a dyn Inputs,
    files: RefCell<BTreeMap<String, Content>>,
    /// What SOPS made of those that it had encrypted.
    decrypted: RefCell<BTreeMap<String, Decrypted>>,
    /// Why SOPS did not open the fleet file itself.
    pub sops_failure: Option<String>,
    /// As strict PEM, with the names of the CAs that are left out. Every node names the same few, and parsing them is slow.
    bundles: RefCell<BTreeMap<String, (String, Option<String>)>>,
    descriptions: RefCell<BTreeMap<String, Rc<Description>>>,
}

impl<'a> Sources<'a> {
    pub fn new(inputs: &'a dyn Inputs) -> Self {
        Self {
            inputs,
            files: RefCell::default(),
            decrypted: RefCell::default(),
            sops_failure: None,
            bundles: RefCell::default(),
            descriptions: RefCell::default(),
        }
    }

    /// An empty one counts as unset, which is how CI systems give a secret that is absent.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.inputs.variable(name).filter(|value| !value.is_empty())
    }

    fn content(&self, path: &str, limit: usize) -> Content {
        let read = || match self.inputs.file(path, limit)? {
            content if content.len() > limit => Err(Unread {
                why: format!("it is past the limit of {} MiB", limit >> 20),
                is_absent: false,
            }),
            content => Ok(content.into()),
        };
        self.files
            .borrow_mut()
            .entry(path.into())
            .or_insert_with(read)
            .clone()
    }

    fn plain(&self, path: &str, content: Rc<[u8]>) -> Result<Rc<[u8]>, String> {
        if !is_encrypted(&content) {
            return Ok(content);
        }
        let decrypt = || self.inputs.decrypt(path, &content).map(Into::into);
        self.decrypted
            .borrow_mut()
            .entry(path.into())
            .or_insert_with(decrypt)
            .clone()
    }

    /// Whether the file is not there, or is encrypted and stays so.
    pub fn lacks(&self, name: &Element, secrets: Secrets) -> bool {
        name.text()
            .is_ok_and(|path| match self.content(path, layers::MAX_BYTES) {
                Ok(content) if secrets.runs_sops() => self.plain(path, content).is_err(),
                Ok(content) => is_encrypted(&content),
                Err(unread) => unread.is_absent,
            })
    }

    /// The bytes of the file that `name` names, and a place that says which file it was.
    pub fn bytes(&self, name: &Element, limit: usize) -> Result<(Rc<[u8]>, Place), Finding> {
        let (path, label) = (name.text()?, label(name));
        let content = self.content(path, limit).map_err(|unread| {
            let cause = format!("{label} cannot be read ({})", unread.why);
            Code::Unreadable.at(&name.place, cause, remedy_for_missing(name))
        })?;
        let content = self
            .plain(path, content)
            .map_err(|why| still_encrypted(&name.place, label, &why))?;
        Ok((content, Place::root(&format!("{} ({label})", name.place))))
    }

    /// The same, as text.
    pub fn text(&self, name: &Element) -> Result<Element, Finding> {
        let (content, place) = self.bytes(name, layers::MAX_BYTES)?;
        let text = text::decode(&content).ok_or_else(|| text::not_text(&place.to_string()))?;
        let value = Value::Scalar(Secret::new(text.replace("\r\n", "\n")), Spelling::Text);
        Ok(Element { place, value })
    }

    /// The same for a certificate or a key, in whichever form it was saved.
    pub fn pem(&self, name: &Element) -> Result<Element, Finding> {
        let (content, place) = self.bytes(name, layers::MAX_BYTES)?;
        match pki::as_plain_pem(&content, &place.to_string())? {
            Some(pem) => Ok(Element {
                place,
                value: Value::Scalar(pem, Spelling::Text),
            }),
            None => self.text(name),
        }
    }

    pub fn description(&self, name: &Element) -> Result<Rc<Description>, Finding> {
        let path = name.text()?;
        if let Some(known) = self.descriptions.borrow().get(path) {
            return Ok(known.clone());
        }
        let description = Rc::new(Description::read(&self.text(name)?)?);
        self.descriptions
            .borrow_mut()
            .insert(path.into(), description.clone());
        Ok(description)
    }

    /// The certificates that the file trusts, as strict PEM.
    pub fn bundle(&self, name: &Element, findings: &mut Findings) -> Option<String> {
        let path = findings.keep(name.text())?;
        let mut bundles = self.bundles.borrow_mut();
        if !bundles.contains_key(path) {
            let (content, place) = findings.keep(self.bytes(name, layers::MAX_BYTES))?;
            let all = findings.keep(pki::certificates(&content, &place.to_string()))?;
            let (left_out, trusted): (Vec<_>, Vec<_>) =
                all.into_iter().partition(|one| one.is_distrusted);
            let names = text::first_few(
                left_out.iter().map(pki::Certificate::shown_name),
                MOST_NAMED,
            );
            bundles.insert(path.into(), (pki::certificates_pem(&trusted), names));
        }
        let (pem, left_out) = &bundles[path];
        if let Some(names) = left_out {
            let cause = format!(
                "{} does not trust {names} for servers, so the nodes do not either",
                label(name)
            );
            let finding = Code::UntrustedCa.at(
                &name.place,
                cause,
                "take those certificates out, or save them with `openssl x509` to trust them",
            );
            if pem.is_empty() {
                return findings.keep(Err(finding));
            }
            findings.warn(finding);
        }
        Some(pem.clone())
    }
}

/// What messages call the file. A name with no extension may be the secret itself, under the wrong key.
pub fn label(name: &Element) -> &str {
    let path = name.text().unwrap_or_default();
    let has_extension = path
        .rsplit_once('.')
        .is_some_and(|(_, extension)| made_of(extension, "", 1..=8));
    if has_extension && !path.contains(char::is_control) {
        path
    } else {
        "the file"
    }
}

/// Whether SOPS has encrypted it.
pub fn is_encrypted(content: &[u8]) -> bool {
    memchr::memmem::find(content, b"ENC[AES256_GCM,").is_some()
}

/// `why` is an error of [`Inputs::decrypt`].
pub fn still_encrypted(place: impl std::fmt::Display, what: &str, why: &str) -> Finding {
    Code::UnresolvedSecret.at(
        place,
        format!("{what} is still encrypted, and {why}"),
        "install SOPS, and check that `sops decrypt` opens the file",
    )
}

fn remedy_for_missing(name: &Element) -> String {
    let maker = match name.place.to_string().rsplit('.').next() {
        Some("certificateFile" | "privateKeyFile") => "`hybridctl pki issue`",
        Some("tokenFile") => "`hybridctl pki token`",
        Some("activationCodeFile") => "`hybridctl activation create`",
        Some("describeFile") => "`aws eks describe-cluster`",
        _ => return NAME_A_FILE.into(),
    };
    format!("make it with {maker}, or {NAME_A_FILE}")
}
