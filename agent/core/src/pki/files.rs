//! Certificates and keys in the files that people have: PEM under any label, DER and PKCS#7.

use super::{Certificate, Signer, strict_pem};
use crate::finding::{Code, Finding};
use crate::secret::Secret;
use crate::text;
use pem::Pem;
use x509_parser::asn1_rs::{Any, Class, FromBer, Oid, Tag};
use x509_parser::parse_x509_certificate;

/// The endings of the PEM labels that stand for no certificate.
const OTHER_BLOCKS: [&str; 4] = ["CRL", "KEY", "PARAMETERS", "REQUEST"];
const SIGNED_DATA: &str = "1.2.840.113549.1.7.2";
/// A server's authentication, and any use.
const USES_FOR_SERVERS: [&str; 2] = ["1.3.6.1.5.5.7.3.1", "2.5.29.37.0"];

#[derive(Default)]
pub(super) struct Contents {
    pub certificates: Vec<Certificate>,
    pub keys: Vec<Pem>,
    /// It is not in the one form that every program reads.
    is_unusual: bool,
}

pub(super) fn not_pem(place: &str, cause: &str) -> Finding {
    let remedy = "paste the whole block, from -----BEGIN to -----END, in place of any placeholder";
    Code::BadPem.at(place, cause, remedy)
}

/// The values that follow each other in these bytes.
fn values(mut bytes: &[u8]) -> Vec<Any<'_>> {
    let mut all = Vec::new();
    while let Ok((rest, value)) = Any::from_ber(bytes) {
        all.push(value);
        bytes = rest;
    }
    all
}

/// Those inside the first value.
fn members(bytes: &[u8]) -> Vec<Any<'_>> {
    Any::from_ber(bytes).map_or(Vec::new(), |(_, outer)| values(outer.data))
}

fn is_oid(value: &Any, wanted: &str) -> bool {
    Oid::try_from(value.clone()).is_ok_and(|oid| oid.to_id_string() == wanted)
}

/// Whether it is tagged `[0]`.
fn is_first_option(value: &Any) -> bool {
    (value.class(), value.tag()) == (Class::ContextSpecific, Tag(0))
}

/// OpenSSL puts the uses that it trusts and rejects after a TRUSTED CERTIFICATE.
fn distrusts(trailer: &[u8]) -> bool {
    members(trailer).iter().any(|list| {
        let is_for_servers = |usage: &Any| USES_FOR_SERVERS.iter().any(|oid| is_oid(usage, oid));
        let has_servers = values(list.data).iter().any(is_for_servers);
        (list.tag() == Tag::Sequence && !has_servers) || (is_first_option(list) && has_servers)
    })
}

impl Contents {
    pub fn read(content: &[u8], place: &str) -> Result<Self, Finding> {
        let (text, whole) = (text::searchable(content), text::decode(content));
        let mut contents = Self {
            is_unusual: whole.as_deref() != Some(&text),
            ..Self::default()
        };
        if whole.is_none() && !text.contains("-----BEGIN ") {
            match Signer::from_der(content) {
                Some((_, label)) => contents.keys.push(Pem::new(label, content)),
                None => contents.add(
                    content,
                    place,
                    "this is binary, and no certificate or key in DER or PKCS#7",
                )?,
            }
            return Ok(contents);
        }
        for block in blocks(&text, place)? {
            if block.tag().ends_with("PRIVATE KEY") {
                contents.keys.push(block);
            } else if !OTHER_BLOCKS.iter().any(|end| block.tag().ends_with(end)) {
                contents.is_unusual |= block.tag() != "CERTIFICATE";
                contents.add(block.contents(), place, "a PEM certificate is damaged")?;
            }
        }
        Ok(contents)
    }

    /// It goes by the bytes, since Active Directory heads a PKCS#7 file CERTIFICATE.
    fn add(&mut self, der: &[u8], place: &str, damage: &str) -> Result<(), Finding> {
        let mut rest = match &members(der)[..] {
            [version, _, ..] if version.tag() == Tag::Integer && version.data == [3] => {
                let remedy = "turn it into PEM with `openssl pkcs12 -in FILE -nodes -out FILE.pem`, adding -legacy if OpenSSL asks for it";
                return Err(Code::BadPem.at(
                    place,
                    "this is a PKCS#12 file, which is locked with a password",
                    remedy,
                ));
            }
            [kind, content] if is_oid(kind, SIGNED_DATA) => {
                self.is_unusual = true;
                members(content.data)
                    .into_iter()
                    .find(is_first_option)
                    .map_or(&[][..], |set| set.data)
            }
            _ => der,
        };
        while !rest.is_empty() {
            let parsed = parse_x509_certificate(rest).ok().and_then(|(after, _)| {
                Some((
                    Certificate::from_der(&rest[..rest.len() - after.len()])?,
                    after,
                ))
            });
            let (mut certificate, after) = parsed.ok_or_else(|| not_pem(place, damage))?;
            // Unlike the next certificate, a trailer has no signature.
            let is_trailer = members(after)
                .last()
                .is_none_or(|last| last.tag() != Tag::BitString)
                && values(after).len() == 1;
            certificate.is_distrusted = is_trailer && distrusts(after);
            self.certificates.push(certificate);
            rest = if is_trailer { &[] } else { after };
        }
        Ok(())
    }
}

fn blocks(text: &str, place: &str) -> Result<Vec<Pem>, Finding> {
    // One line, since a blank one would read as the end of PEM headers.
    let unescaped = text.replace("\\r", " ").replace("\\n", " ");
    let flat = unescaped.replace(char::is_whitespace, " ");
    match pem::parse_many(&flat) {
        Ok(blocks) if blocks.len() == flat.matches("-----BEGIN ").count() => Ok(blocks),
        _ => Err(not_pem(place, "a PEM block is damaged or cut short")),
    }
}

/// The file's certificates and keys as plain PEM. `None` if it is that already, or is text that whoever reads it will refuse.
pub fn as_plain_pem(content: &[u8], place: &str) -> Result<Option<Secret>, Finding> {
    let contents = match Contents::read(content, place) {
        Err(_) if text::decode(content).is_some() => return Ok(None),
        read => read?,
    };
    if let Some(authority) = contents
        .certificates
        .iter()
        .find(|one| one.is_ca && one.is_distrusted)
    {
        let cause = format!(
            "this marks `{}` as not to be trusted, which plain PEM cannot say",
            authority.shown_name()
        );
        return Err(Code::BadPem.at(place, cause, "take that certificate out"));
    }
    let keys = contents
        .keys
        .iter()
        .map(|key| strict_pem(key.tag(), key.contents()));
    let all = contents
        .certificates
        .iter()
        .map(Certificate::pem)
        .chain(keys);
    Ok(contents.is_unusual.then(|| Secret::new(all.collect())))
}
