//! The JSON Schema of the fleet file.

use crate::folder::Folder;
use crate::support::*;

/// Each table of the schema that takes only certain keys, with its JSON pointer in a fleet file.
fn closed_tables<'a>(schema: &'a Value, pointer: String, found: &mut Vec<(String, Vec<&'a str>)>) {
    if let Some(properties) = schema["properties"].as_object() {
        found.push((
            pointer.clone(),
            properties.keys().map(String::as_str).collect(),
        ));
        for (key, inner) in properties {
            closed_tables(inner, format!("{pointer}/{key}"), found);
        }
    } else if schema["additionalProperties"].is_object() {
        closed_tables(
            &schema["additionalProperties"],
            format!("{pointer}/a"),
            found,
        );
    } else if schema["items"].is_object() {
        closed_tables(&schema["items"], format!("{pointer}/0"), found);
    }
}

#[test]
fn the_schema_has_the_keys_that_render_takes_at_every_depth() {
    // Known to `render` only so that it can say why it refuses or ignores them.
    const LEFT_OUT: [&str; 11] = [
        "enroll",
        "enableOutpost",
        "id",
        "mountPath",
        "disabledMounts",
        "environment",
        "network",
        "maxPodsExpression",
        "baseRuntimeSpec",
        "awsConfigPath",
        "source",
    ];
    let folder = Folder::new();
    let schema: Value = folder.run("schema").1.parse().unwrap();
    let mut tables = Vec::new();
    closed_tables(&schema, String::new(), &mut tables);
    closed_tables(
        &schema["definitions"]["layer"],
        "/defaults".into(),
        &mut tables,
    );
    assert_eq!(tables.len(), 27);
    for (pointer, keys) in tables {
        let findings_with = |key: &str| {
            let nested = |inner, name| match name {
                "0" => json!([inner]),
                name => json!({name: inner}),
            };
            let change = pointer
                .rsplit_terminator('/')
                .filter(|name| !name.is_empty())
                .fold(json!({key: "x"}), nested);
            let fleet = SettingsFile(json!({"pools": {"a": {"nodes": ["b"]}}})).with(change);
            folder.write("fleet.yaml", fleet.0.to_string());
            folder.render().1
        };
        for key in &keys {
            assert!(
                !findings_with(key).contains("unknown-key"),
                "{pointer}/{key}"
            );
        }
        let output = findings_with("zzzzzzzz");
        let listed = output
            .lines()
            .find_map(|line| line.split_once("or use one of "))
            .expect(&pointer)
            .1;
        let mut lacking = listed
            .split(", ")
            .filter(|key| !keys.contains(key) && !LEFT_OUT.contains(key));
        assert_eq!(lacking.next(), None, "{pointer}");
    }
}
