//! `hybridctl render`. All is written aside first, so one bad node leaves the output as it was.

use crate::check::Target;
use crate::scratch::{self, Scratch};
use crate::{Invalid, files, output};
use anyhow::Context;
use flate2::{Compression, write::GzEncoder};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::check::guestinfo_size;
use hybrid_core::document::layers;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::fleet::{self, Pool, Rendered, Renderer};
use hybrid_core::text;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

const HEADER: &str = "# Written by `hybridctl render`, which replaces this file.\n";
const DIRECTORIES: [&str; 2] = ["nodes", "pools"];
const OUTPUTS: [&str; 4] = ["nodes", "pools", "guestinfo.json", "images.txt"];
const SECRET: u32 = 0o600;
const PUBLIC: u32 = 0o644;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// Its nodes/, pools/, guestinfo.json and images.txt are replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    target: Target,
}

pub fn read_fleet(path: &Path, findings: &mut Findings) -> Result<Vec<Pool>, Finding> {
    Ok(fleet::parse(
        &files::read(path, fleet::MAX_BYTES)?,
        &path.display().to_string(),
        findings,
    ))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let out = &arguments.out;
    refuse_foreign_files(out)?;
    let missing: Vec<&Path> = out
        .ancestors()
        .take_while(|directory| !directory.exists())
        .collect();
    fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    let result = stage_and_swap(arguments);
    if result.is_err() {
        missing
            .into_iter()
            .for_each(|directory| drop(fs::remove_dir(directory)));
    }
    result
}

fn stage_and_swap(Arguments { fleet, out, target }: &Arguments) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    let pools = read_fleet(fleet, &mut findings)?;
    let base = Path::new(".").join(fleet).with_file_name("");
    let load = |name: &str| match files::read_up_to(&base.join(name), layers::MAX_BYTES) {
        Ok(content) if content.len() > layers::MAX_BYTES => {
            Err("it is past the limit of 2 MiB".into())
        }
        read => read.map_err(|error| error.to_string()),
    };
    let mut renderer = Renderer::for_target(target.whole(), &load, findings);
    let mut stage = Stage::new(out)?;
    let mut shared = Vec::new();
    // Encoding and writing a node takes about as long as making it, so the two run side by side.
    let (sender, receiver) = mpsc::sync_channel::<(String, Rendered)>(64);
    let written = std::thread::scope(|scope| {
        let stage = &mut stage;
        let writer = scope.spawn(move || {
            receiver
                .into_iter()
                .try_for_each(|(name, node)| stage.node(&name, &node))
        });
        for pool in &pools {
            // If the writer has failed, it says why.
            let settings = renderer.pool(pool, |name, node| drop(sender.send((name.into(), node))));
            shared.extend(settings.map(|settings| (&pool.name, settings)));
        }
        drop(sender);
        writer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    for (name, settings) in shared {
        stage.write(&format!("pools/{name}.toml"), to_toml(&settings)?, PUBLIC)?;
    }
    if !renderer.findings.errors.is_empty() {
        return Err(Invalid(renderer.findings).into());
    }
    let largest = stage.guestinfo.iter().max_by_key(|(_, value)| value.len());
    let too_large = largest.and_then(|(name, value)| guestinfo_size(value.len(), name));
    renderer.findings.warnings.extend(too_large);
    output::describe(&renderer.findings).for_each(output::note);
    let nodes = stage.guestinfo.len();
    written
        .and_then(|()| stage.swap_into(out))
        .with_context(|| format!("cannot write in {}", out.display()))?;
    let (nodes, pools) = (counted(nodes, "node"), counted(pools.len(), "pool"));
    output::print(format_args!("{}: {nodes} in {pools}", out.display()));
    Ok(())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The two directories are replaced whole, which must not cost anyone a file of their own.
fn refuse_foreign_files(out: &Path) -> Result<(), Finding> {
    let has_header = |path: &Path| {
        files::read_up_to(path, HEADER.len()).is_ok_and(|head| head.starts_with(HEADER.as_bytes()))
    };
    let is_ours = |path: &PathBuf| {
        has_header(path)
            || path.extension().is_some_and(|e| e == "guestinfo")
            || path.ends_with(".DS_Store")
    };
    for directory in DIRECTORIES
        .map(|name| out.join(name))
        .into_iter()
        .filter(|directory| directory.exists())
    {
        let entries =
            fs::read_dir(&directory).map_err(|error| files::unreadable(&directory, &error))?;
        if let Some(path) = entries
            .flatten()
            .map(|entry| entry.path())
            .find(|path| !is_ours(path))
        {
            let cause = "render did not write this, and would delete it";
            return Err(Code::BadPath.at(
                path.display(),
                cause,
                "move it, or choose another --out",
            ));
        }
    }
    Ok(())
}

fn to_toml(settings: &Settings) -> anyhow::Result<String> {
    let nested = BTreeMap::from([("settings", settings.to_nested().into_exposed())]);
    Ok(format!("{HEADER}{}", toml::to_string(&nested)?))
}

struct Stage {
    scratch: Scratch,
    guestinfo: BTreeMap<String, String>,
    images: BTreeSet<String>,
}

impl Stage {
    fn new(out: &Path) -> anyhow::Result<Self> {
        let scratch = Scratch::inside(out)?;
        DIRECTORIES
            .iter()
            .try_for_each(|name| fs::create_dir(scratch.path(name)))?;
        Ok(Self {
            scratch,
            guestinfo: BTreeMap::new(),
            images: BTreeSet::new(),
        })
    }

    fn create(&self, name: &str, mode: u32) -> io::Result<File> {
        self.scratch.go_on()?;
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(self.scratch.path(name))
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
        self.create(name, mode)?.write_all(content.as_ref())
    }

    fn node(&mut self, name: &str, node: &Rendered) -> anyhow::Result<()> {
        let first_boot = to_toml(&node.0)?;
        anyhow::ensure!(
            first_boot.len() <= layers::MAX_BYTES,
            "{name}'s settings are past Bottlerocket's limit of 2 MiB"
        );
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(first_boot.as_bytes())?;
        let guestinfo = text::to_base64(gzip.finish()?);
        self.write(&format!("nodes/{name}.toml"), first_boot, SECRET)?;
        self.write(&format!("nodes/{name}.guestinfo"), &guestinfo, SECRET)?;
        self.write(
            &format!("nodes/{name}.update.toml"),
            to_toml(&node.update())?,
            SECRET,
        )?;
        self.guestinfo.insert(name.into(), guestinfo);
        self.images.extend(node.images());
        Ok(())
    }

    fn swap_into(self, out: &Path) -> anyhow::Result<()> {
        let mut guestinfo = io::BufWriter::new(self.create("guestinfo.json", SECRET)?);
        serde_json::to_writer_pretty(&mut guestinfo, &self.guestinfo)?;
        guestinfo.flush()?;
        self.write(
            "images.txt",
            String::from_iter(self.images.iter().flat_map(|image| [image, "\n"])),
            PUBLIC,
        )?;
        for name in OUTPUTS {
            if DIRECTORIES.contains(&name) && out.join(name).exists() {
                fs::rename(out.join(name), self.scratch.path(&format!("old-{name}")))?;
            }
            fs::rename(self.scratch.path(name), out.join(name))?;
        }
        // A render that was killed has left secrets in its own scratch directory.
        for entry in fs::read_dir(out)?.flatten() {
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(scratch::PREFIX)
                && DIRECTORIES
                    .iter()
                    .any(|name| entry.path().join(name).exists())
            {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }
}
