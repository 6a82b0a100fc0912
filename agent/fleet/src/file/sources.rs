//! The files and variables that a fleet file names. Each file is read once, so it may be a pipe.

use hybrid_core::cluster::Described;
use hybrid_core::document::layers;
use hybrid_core::document::tree::{Element, Place, Spelling, Value};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::names::made_of;
use hybrid_core::secret::Secret;
use hybrid_core::{pki, text};
use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

const NAME_A_FILE: &str = "give a file's name, relative to the fleet file";

/// The world outside the fleet file.
pub trait Inputs {
    /// May stop one byte past `limit`.
    fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Unread>;
    fn variable(&self, name: &str) -> Option<String>;
}

/// Why a file could not be read.
#[derive(Clone, Debug)]
pub struct Unread {
    pub why: String,
    pub is_absent: bool,
}

type Content = Result<Rc<[u8]>, Unread>;

/// A NodeConfig's keys for a cluster, from its name and region on.
type Description = [(&'static str, Option<String>); 5];

pub struct Sources<'a> {
    inputs: &'a dyn Inputs,
    files: RefCell<BTreeMap<String, Content>>,
    /// As strict PEM. Every node names the same few, and parsing them is slow.
    bundles: RefCell<BTreeMap<String, String>>,
    descriptions: RefCell<BTreeMap<String, Rc<Description>>>,
}

impl<'a> Sources<'a> {
    pub fn new(inputs: &'a dyn Inputs) -> Self {
        Self {
            inputs,
            files: RefCell::default(),
            bundles: RefCell::default(),
            descriptions: RefCell::default(),
        }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.inputs.variable(name)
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

    /// Whether the file is not there, or is there only as SOPS encrypts it.
    pub fn lacks(&self, name: &Element) -> bool {
        name.text()
            .is_ok_and(|path| match self.content(path, layers::MAX_BYTES) {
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
        if is_encrypted(&content) {
            let remedy = "decrypt it with `sops -d`, into a pipe if you like";
            return Err(Code::UnresolvedSecret.at(
                &name.place,
                format!("{label} is still encrypted"),
                remedy,
            ));
        }
        Ok((content, Place::root(&format!("{} ({label})", name.place))))
    }

    /// The same, as text.
    pub fn text(&self, name: &Element) -> Result<Element, Finding> {
        let (content, place) = self.bytes(name, layers::MAX_BYTES)?;
        let text = text::decode(&content).ok_or_else(|| text::not_text(&place.to_string()))?;
        let value = Value::Scalar(Secret::new(text.replace("\r\n", "\n")), Spelling::Text);
        Ok(Element { place, value })
    }

    /// From the output of `aws eks describe-cluster`.
    pub fn description(&self, name: &Element) -> Result<(Rc<Description>, Place), Finding> {
        let (path, file) = (name.text()?, self.text(name)?);
        if let Some(known) = self.descriptions.borrow().get(path) {
            return Ok((known.clone(), file.place));
        }
        let json: serde_json::Value = file.text()?.parse().map_err(|error| {
            let remedy = "save what `aws eks describe-cluster --output json` prints";
            Code::BadJson.at(&file.place, format!("this is not JSON ({error})"), remedy)
        })?;
        let json = json.get("cluster").unwrap_or(&json);
        let described = Described::read(json, &file.place)?;
        let fields = Rc::new([
            ("name", json["name"].as_str().map(Into::into)),
            (
                "region",
                json["arn"]
                    .as_str()
                    .and_then(hybrid_core::names::arn_region)
                    .map(Into::into),
            ),
            ("apiServerEndpoint", Some(described.endpoint)),
            ("certificateAuthority", Some(described.authority)),
            ("cidr", described.service_cidr),
        ]);
        self.descriptions
            .borrow_mut()
            .insert(path.into(), fields.clone());
        Ok((fields, file.place))
    }

    /// The certificates in the file, as strict PEM.
    pub fn bundle(&self, name: &Element) -> Result<String, Finding> {
        let path = name.text()?;
        if let Some(pem) = self.bundles.borrow().get(path) {
            return Ok(pem.clone());
        }
        let (content, place) = self.bytes(name, layers::MAX_BYTES)?;
        let pem = pki::certificates_pem(&pki::certificates(&content, &place.to_string())?);
        self.bundles.borrow_mut().insert(path.into(), pem.clone());
        Ok(pem)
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
