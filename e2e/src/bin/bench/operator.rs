//! `hybridctl`: time and peak memory.

use hybrid_e2e::samples::Samples;
use hybrid_e2e::{base64, binaries, pki::Authority};
use std::io::Write;
use std::{fs, path::Path, process::Command, time::Instant};
use tempfile::TempDir;

/// Gives the times, and the largest peak in MiB of the program or any that it ran. `{run}` in the
/// line is the run's number, so that none pays for deleting another's output.
fn measure(directory: &Path, line: &str, runs: usize, exit_code: i32) -> (Samples, u64) {
    let mut peak = 0;
    let run = |number: usize| {
        // Nor for the disk's backlog.
        assert!(Command::new("sync").status().unwrap().success());
        let mut command = Command::new("/usr/bin/time");
        command
            .args(["-f", "%M"])
            .arg(binaries::path("hybridctl"))
            .args(line.replace("{run}", &number.to_string()).split(' '))
            .current_dir(directory);
        let started = Instant::now();
        let output = command.output().unwrap();
        let (time, said) = (started.elapsed(), String::from_utf8_lossy(&output.stderr));
        assert_eq!(output.status.code(), Some(exit_code), "{said}");
        peak = peak.max(
            said.lines()
                .last()
                .unwrap()
                .parse::<u64>()
                .unwrap()
                .div_ceil(1024),
        );
        time
    };
    ((0..runs).map(run).collect(), peak)
}

fn examples() -> TempDir {
    let directory = TempDir::new().unwrap();
    hybrid_e2e::copy_examples(directory.path());
    directory
}

pub fn render() {
    let (site, authority) = (examples(), Authority::root("Bench"));
    let example = fs::read_to_string(site.path().join("fleet.yaml")).unwrap();
    let [small, large] = [1000, 10_000].map(|count| {
        let mut fleet = example[..example.find("      db-01:").unwrap()].to_owned();
        for name in (0..count).map(|number| format!("n-{number}")) {
            let identity = authority.issue(&name);
            fs::write(
                site.path().join(format!("fleet/pki/{name}.crt")),
                identity.certificate,
            )
            .unwrap();
            fs::write(
                site.path().join(format!("fleet/pki/{name}.key")),
                identity.key,
            )
            .unwrap();
            fleet += &format!("      {name}: {{}}\n");
        }
        fs::write(site.path().join("fleet.yaml"), fleet).unwrap();
        measure(
            site.path(),
            &format!("render fleet.yaml --out out-{count}-{{run}}"),
            3,
            0,
        )
    });
    println!("| `render`, 1,000 nodes | {} | {} MiB |", small.0, small.1);
    println!(
        "| `render`, 10,000 nodes | {} | {} MiB; {} the 1,000 |",
        large.0,
        large.1,
        large.0.times(&small.0)
    );
}

pub fn ova() {
    for data_mib in [32, 512] {
        let site = examples();
        hybrid_e2e::ova::build(site.path(), data_mib, |descriptor| descriptor);
        measure(site.path(), "render fleet.yaml --out out", 1, 0);
        let (times, peak) = measure(
            site.path(),
            "ova base.ova --settings out/pools/general.toml --out new.ova",
            1,
            0,
        );
        println!("| `ova`, {data_mib} MiB of data | {times} | {peak} MiB |");
    }
}

fn gzip(text: String) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn limits() {
    let here = TempDir::new().unwrap();
    let check = |input: Vec<u8>, exit_code| {
        fs::write(here.path().join("input"), input).unwrap();
        measure(here.path(), "check input", 5, exit_code)
    };
    let files = |count, fields: &str| {
        let entries = (0..count).map(|n| format!("- {{path: /etc/f{n}, {fields}}}\n"));
        Vec::from(format!("write_files:\n{}", String::from_iter(entries)))
    };
    let [few, many] = [100, 1000]
        .map(|count| check(files(count, &format!("content: {}", "x".repeat(1000))), 0).0);
    println!(
        "| `check`, 1,000 files | {many} | {} 100 files |",
        many.times(&few)
    );
    let nest = |inner, n| {
        format!("Content-Type: multipart/mixed; boundary=b{n}x\n\n--b{n}x\n{inner}\n--b{n}x--\n")
    };
    for (name, input) in [
        ("50 MiB", vec![b'#'; 50 << 20]),
        ("a gzip bomb", gzip(" ".repeat(200 << 20))),
        (
            "1,000 gzip bombs",
            files(
                1000,
                &format!(
                    "encoding: gz+b64, content: {}",
                    base64(gzip(" ".repeat(1 << 20)))
                ),
            ),
        ),
        (
            "an alias bomb",
            format!("a: &a [{}]\nb: [{}]", "x,".repeat(1500), "*a,".repeat(1500)).into(),
        ),
        (
            "7 million values",
            gzip(format!("[[{}]]", "1,".repeat(7 << 20))),
        ),
        ("deep YAML", "[".repeat(1 << 20).into()),
        ("deep MIME", (0..1500).fold(String::new(), nest).into()),
        ("20,000 files", files(20_000, "content: x")),
    ] {
        let (times, peak) = check(input, 78);
        println!("| `check` refuses {name} | {times} | {peak} MiB |");
    }
}
