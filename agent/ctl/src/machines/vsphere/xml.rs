//! vSphere's XML as a tree, so that a value is always escaped, and a device can be sent back as it came.

use quick_xml::escape::escape;
use std::fmt;

const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

#[derive(Clone, Default)]
pub struct Xml {
    pub name: String,
    /// Its `xsi:type`.
    pub kind: Option<String>,
    /// The type of the object that it refers to.
    pub target: Option<String>,
    pub text: String,
    pub children: Vec<Xml>,
}

pub fn leaf(name: &str, text: impl ToString) -> Xml {
    Xml {
        name: name.into(),
        text: text.to_string(),
        ..Xml::default()
    }
}

/// vCenter wants the children in the order of its schema.
pub fn table(name: &str, children: impl IntoIterator<Item = Xml>) -> Xml {
    Xml {
        name: name.into(),
        children: children.into_iter().collect(),
        ..Xml::default()
    }
}

pub fn reference(target: &str, id: &str) -> Xml {
    Xml {
        target: Some(target.into()),
        ..leaf("_this", id)
    }
}

impl Xml {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self::of(
            roxmltree::Document::parse(text).ok()?.root_element(),
        ))
    }

    fn of(node: roxmltree::Node) -> Self {
        let children = Vec::from_iter(
            node.children()
                .filter(roxmltree::Node::is_element)
                .map(Self::of),
        );
        let attribute = |namespace| {
            node.attributes()
                .find(|attribute| attribute.name() == "type" && attribute.namespace() == namespace)
                .map(|attribute| attribute.value().into())
        };
        Self {
            name: node.tag_name().name().into(),
            kind: attribute(Some(SCHEMA_INSTANCE)),
            target: attribute(None),
            text: node
                .text()
                .filter(|_| children.is_empty())
                .unwrap_or_default()
                .into(),
            children,
        }
    }

    pub fn named(&self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self.clone()
        }
    }

    pub fn of_kind(self, kind: &str) -> Self {
        Self {
            kind: Some(kind.into()),
            ..self
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |parent, name| {
            parent.children.iter().find(|child| child.name == *name)
        })
    }

    /// `None` if it is empty.
    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        Some(&*self.at(path)?.text).filter(|text| !text.is_empty())
    }

    pub fn envelope(&self) -> String {
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?><s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="{SCHEMA_INSTANCE}"><s:Body xmlns="urn:vim25">{self}</s:Body></s:Envelope>"#
        )
    }
}

impl fmt::Display for Xml {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "<{}", self.name)?;
        for (attribute, value) in [("type", &self.target), ("xsi:type", &self.kind)] {
            value
                .iter()
                .try_for_each(|value| write!(out, r#" {attribute}="{}""#, escape(value)))?;
        }
        write!(out, ">{}", escape(&self.text))?;
        self.children.iter().try_for_each(|child| child.fmt(out))?;
        write!(out, "</{}>", self.name)
    }
}
