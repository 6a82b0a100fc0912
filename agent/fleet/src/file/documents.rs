//! The part of a layer that becomes the agent's user-data.

use super::layer::NODE_CONFIG_KEYS;
use super::sources::Sources;
use hybrid_core::document::tree::{Element, Spelling, Value};
use hybrid_core::document::yaml;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::userdata::{API_VERSION, DEFAULT_PAIR_PATHS};
use serde_json::Value as Json;

const PAIR_FILES: [&str; 2] = ["certificateFile", "privateKeyFile"];

/// Takes a NodeConfig and a native document out of the layer, with its files read in, and says
/// whether all of those could be.
pub fn take(
    layer: &mut Element,
    name: Option<&str>,
    sources: &Sources,
    findings: &mut Findings,
) -> ([Element; 2], bool) {
    let mut files = layer
        .take("write_files")
        .map_or(Vec::new(), |list| list.items(findings).to_vec());
    files.iter_mut().for_each(spell_binary_as_base64);
    let mut results = Vec::from_iter(layer.get_mut("cluster").map(|cluster| {
        cluster.take("context");
        describe(cluster, sources)
    }));
    let mut enroll = None;
    if let (Some(hybrid), Some(name)) = (layer.get_mut("hybrid"), name)
        && let Some(role) = hybrid.get_mut("iamRolesAnywhere")
    {
        let mut named = role.map([("nodeName", role.derived(name))]);
        named.merge(role);
        *role = named;
        enroll = take_enrollment(role, sources, findings);
        for (key, path) in PAIR_FILES.into_iter().zip(DEFAULT_PAIR_PATHS) {
            results.push(pair_entry(role, key, path, sources).map(|entry| files.extend(entry)));
        }
    }
    let has_every_file = results.iter().all(Result::is_ok);
    results
        .into_iter()
        .filter_map(Result::err)
        .for_each(|error| findings.error(error));
    let spec = Vec::from_iter(
        NODE_CONFIG_KEYS
            .into_iter()
            .filter_map(|key| Some((key, layer.take(key)?))),
    );
    let node_config = [
        ("apiVersion", layer.derived(API_VERSION)),
        ("kind", layer.derived("NodeConfig")),
        ("spec", layer.map(spec)),
    ];
    let options = take_options(layer, enroll, findings);
    let mut native = Vec::from_iter(options.map(|options| ("agent", options)));
    if !files.is_empty() {
        native.push(("write_files", layer.holding(Value::List(files))));
    }
    ([layer.map(node_config), layer.map(native)], has_every_file)
}

fn take_enrollment(role: &mut Element, sources: &Sources, found: &mut Findings) -> Option<Element> {
    let enroll = enrollment(role.take("enroll")?, sources, found);
    if let [Some(file), _] | [_, Some(file)] = PAIR_FILES.map(|key| role.take(key)) {
        let remedy = "remove certificateFile and privateKeyFile, or `enroll`";
        found.error(Code::BadValue.at(
            &file.place,
            "a node that enrolls makes its own key",
            remedy,
        ));
    }
    enroll
}

/// `agent`, with `enroll` where user-data has it.
fn take_options(
    layer: &mut Element,
    enroll: Option<Element>,
    found: &mut Findings,
) -> Option<Element> {
    let mut options = layer.take("agent");
    if let Some(misplaced) = options.as_mut().and_then(|options| options.take("enroll")) {
        let remedy = "move it to hybrid.iamRolesAnywhere.enroll";
        found.error(Code::UnknownKey.at(
            &misplaced.place,
            "a fleet file has this elsewhere",
            remedy,
        ));
    }
    let Some(enroll) = enroll else {
        return options;
    };
    let mut all = layer.map([("enroll", enroll)]);
    options.iter().for_each(|given| all.merge(given));
    Some(all)
}

/// The block as user-data has it, with its CA's file read in. Its token has been read with the other secrets.
pub fn enrollment(
    mut given: Element,
    sources: &Sources,
    findings: &mut Findings,
) -> Option<Element> {
    let errors = findings.errors.len();
    given.allow_keys(&["url", "caFile", "token", "tokenFile", "vault"], findings);
    if let Some(name) = given.take("caFile") {
        let bundle = sources.bundle(&name, findings)?;
        given.merge(&given.map([("ca", name.derived(&bundle))]));
    }
    (findings.errors.len() == errors).then_some(given)
}

/// JSON is YAML, and leaves no doubt about what is text.
pub fn user_data(documents: &[Json]) -> String {
    let is_empty = |document: &Json| document.as_object().is_none_or(|table| table.is_empty());
    let texts = documents.iter().filter(|document| !is_empty(document));
    Vec::from_iter(texts.map(|document| yaml::of_json(document) + "\n")).join("---\n")
}

/// JSON has no `!!binary`.
fn spell_binary_as_base64(entry: &mut Element) {
    let Some(content) = entry
        .get("content")
        .filter(|content| content.spelling() == Some(Spelling::Binary))
    else {
        return;
    };
    let given = entry
        .get("encoding")
        .and_then(|element| element.text().ok());
    let text = content.text().unwrap_or_default();
    let (text, encoding) = match &*given.unwrap_or_default().trim().to_lowercase() {
        "gz" | "gzip" => (text.to_owned(), "gz+b64".to_owned()),
        "" | "text/plain" => (text.to_owned(), "b64".into()),
        // The bytes are base64 themselves. If they are not, the reader says so.
        other => (
            hybrid_core::text::from_base64(text)
                .and_then(|bytes| hybrid_core::text::decode(&bytes).map(String::from))
                .unwrap_or_else(|| "?".into()),
            other.into(),
        ),
    };
    let text = content.derived(&text);
    entry.merge(&entry.map([("content", text), ("encoding", entry.derived(&encoding))]));
}

fn pair_entry(
    role: &mut Element,
    key: &str,
    (path_key, default): (&str, &str),
    sources: &Sources,
) -> Result<Option<Element>, Finding> {
    let Some(name) = role.take(key) else {
        return Ok(None);
    };
    let content = sources.pem(&name)?;
    let path = role
        .get(path_key)
        .cloned()
        .unwrap_or_else(|| name.derived(default));
    Ok(Some(
        content.map([("path", path), ("content", content.clone())]),
    ))
}

/// Fills in from `describeFile` whatever the cluster's table does not say.
pub fn describe(cluster: &mut Element, sources: &Sources) -> Result<(), Finding> {
    let Some(name) = cluster.take("describeFile") else {
        return Ok(());
    };
    let description = sources.description(&name)?;
    let (fields, file) = (&description.keys, Element::empty(description.place.clone()));
    for (key, described) in &fields[..2] {
        if let Some(given) = cluster
            .get(key)
            .filter(|given| described.is_some() && given.text().ok() != described.as_deref())
        {
            let cause = "describeFile is of another cluster";
            let remedy = "remove one of the two";
            return Err(Code::BadValue.at(&given.place, cause, remedy));
        }
    }
    let mut all = cluster.map(
        fields
            .iter()
            .filter_map(|(key, text)| Some((*key, file.derived(text.as_ref()?)))),
    );
    all.merge(cluster);
    *cluster = all;
    Ok(())
}
