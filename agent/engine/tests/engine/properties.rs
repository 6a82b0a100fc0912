//! Seeded, so that a failure can be repeated.

use crate::disk::{OWN, START};
use crate::fake_host::FakeHost;
use crate::input::*;
use fastrand::Rng;
use hybrid_core::check;
use hybrid_core::text::to_base64;
use serde_json::json;

fn mutate(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    let pieces = [
        "\n", " ", "\t", ": ", "- ", "\"", "'", "[", "{", "*a", "&a ", "!", "---\n", "=", ".",
        "\\", "é", "\0", "#", "? ",
    ];
    for _ in 0..rng.usize(1..4) {
        let line_starts: Vec<usize> = (1..bytes.len())
            .filter(|at| bytes[at - 1] == b'\n')
            .collect();
        let anywhere = rng.usize(..=bytes.len());
        let at = rng
            .choice(line_starts)
            .filter(|_| rng.bool())
            .unwrap_or(anywhere);
        let end = (at + rng.usize(..12)).min(bytes.len());
        let replacement = if rng.bool() {
            rng.choice(pieces).unwrap()
        } else {
            ""
        };
        bytes.splice(at..end, replacement.bytes());
    }
    bytes
}

#[test]
fn no_input_panics_and_no_finding_shows_a_secret() {
    let table = case("expected.tsv");
    let names = table
        .lines()
        .skip(1)
        .map(|row| row.split('\t').next().unwrap());
    let mut samples: Vec<String> = names
        .chain([
            "settings/prototype-ssm.toml",
            "settings/prototype-iamra.toml",
        ])
        .map(case)
        .collect();
    samples.push(repository_file("e2e/fixtures/every-option.yaml"));
    let keys = ["node", "rsa", "site-node"]
        .map(|name| case(&format!("pki/{name}.key")))
        .concat();
    let lines = keys
        .lines()
        .filter(|line| !line.starts_with('-'))
        .chain(["Example/Code+0123456"]);
    let secrets: Vec<&[u8]> = lines
        .flat_map(|line| line.as_bytes().chunks_exact(16))
        .collect();
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let sample = rng.choice(&samples).unwrap().clone();
        let report = format!(
            "{:?}",
            check::file(&mutate(&mut rng, sample.into()), "input", &TARGET)
        );
        let shows = |secret: &&[u8]| report.contains(str::from_utf8(secret).unwrap());
        assert!(!secrets.iter().any(shows), "seed {seed}: {report}");
    }
}

#[test]
fn every_spelling_of_one_spec_gives_the_same_plan() {
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let (pods, label) = (
            rng.u8(1..),
            rng.choice(["010", "no", "1e3", "a.b"]).unwrap(),
        );
        let content: String = (0..rng.usize(..40))
            .map(|_| rng.choice(['a', ' ', '\n', '"', '#', 'é']).unwrap())
            .collect();
        let node = format!(
            "{HEAD}  kubelet:\n    config:\n      maxPods: {pods}\n    flags:\n    - --node-labels=rack={label}\n"
        );
        let flags = json!({"spec": {"kubelet": {"flags": [format!("--max-pods={pods}"), format!("--node-labels=\"rack={label}\"")]}}});
        let file = |encoding: &str, content: &str, mode| json!({"write_files": [{"path": "/etc/a", "encoding": encoding, "content": content, "permissions": mode}]});
        let files = file("text/plain", &content, json!("0640")).to_string();
        let stream = format!("{node}---\n{files}");
        let archive = mime(
            "//",
            &[
                ("application/node.eks.aws", &node),
                ("text/cloud-config", &files),
            ],
        );
        let spellings: [Vec<u8>; 10] = [
            format!(
                "{HEAD}---\n{flags}\n---\n{}",
                file("b64", &to_base64(&content), json!(416))
            )
            .into(),
            format!(
                "{}\n---\n{node}",
                file("gz+b64", &to_base64(gzip(&content)), json!(640))
            )
            .into(),
            format!("\u{feff}{}", stream.replace('\n', "\r\n")).into(),
            format!("\u{feff}{stream}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            to_base64(&stream).into(),
            to_base64(gzip(&archive)).into(),
            archive.replace('\n', "\r\n").into(),
            archive.replace('\n', "\r").into(),
            mime("outer", &[("text/plain", &archive)]).into(),
            mime(
                "b",
                &[(
                    "text/cloud-config\nContent-Transfer-Encoding: base64",
                    &to_base64(gzip(&stream)),
                )],
            )
            .into(),
        ];
        let steps = |input: &[u8]| {
            let mut host = FakeHost::new("");
            host.disk.put(&format!("{OWN}/user-data"), input, START);
            host.restart();
            host.pass().actions
        };
        let expected = steps(stream.as_bytes());
        assert_eq!(expected.len(), 2);
        for (index, spelling) in spellings.iter().enumerate() {
            assert_eq!(steps(spelling), expected, "seed {seed}, spelling {index}");
        }
    }
}
