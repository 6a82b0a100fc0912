//! `hybridctl render`. All is written aside first, so one bad node leaves the output as it was.

mod foreign;
pub mod guestinfo;
mod handover;
mod layout;
mod stage;

use crate::check::TargetFlags;
use crate::fleet::{self, LocalInputs, Narrowing};
use crate::{Invalid, output};
use anyhow::Context;
use hybrid_core::finding::Findings;
use hybrid_fleet::file::{Node, RenderMode, Secrets};
use hybrid_fleet::wording::counted;
use stage::Stage;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet file; - is standard input
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// Its nodes/, pools/, guestinfo.json and images.txt are replaced, or updated by a narrowed render
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    narrowing: Narrowing,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let out = &arguments.out;
    let missing = Vec::from_iter(out.ancestors().take_while(|directory| !directory.exists()));
    let result = stage_and_swap(arguments);
    if result.is_err() {
        missing
            .into_iter()
            .for_each(|directory| drop(fs::remove_dir(directory)));
    }
    result
}

fn stage_and_swap(arguments: &Arguments) -> anyhow::Result<()> {
    let (out, selection): (&Path, _) = (&arguments.out, arguments.narrowing.selection());
    let (inputs, mut findings) = (LocalInputs::of(&arguments.fleet), Findings::default());
    let fleet = fleet::read(&arguments.fleet, &inputs, Secrets::Required, &mut findings)?;
    fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    let mut stage = Stage::new(out)?;
    foreign::refuse(out)?;
    let interruption = inputs.interruption.get_or_init(|| stage.interruption());

    // Encoding and writing a node takes about as long as making it, so the two run side by side.
    let (sender, receiver) = mpsc::sync_channel::<Node>(64);
    let (review, written) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| receiver.into_iter().try_for_each(|node| stage.node(&node)));
        // If the writer has failed, it says why.
        let send = move |node| {
            sender
                .send(node)
                .map_or(ControlFlow::Break(()), ControlFlow::Continue)
        };
        let review = fleet.review(
            arguments.target.now(),
            &selection,
            Secrets::Required,
            RenderMode::FirstBoot,
            &mut findings,
            send,
        );
        (
            review,
            writer
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    interruption.go_on()?;
    if !findings.errors.is_empty() {
        return Err(Invalid(findings).into());
    }
    findings.warnings.extend(stage.largest_guestinfo());
    output::describe(&findings).for_each(output::note);
    written
        .and_then(|()| {
            review
                .pools
                .iter()
                .try_for_each(|(name, settings)| stage.pool(name, settings))
        })
        .and_then(|()| {
            if selection.is_whole() {
                stage.replace(out)
            } else {
                stage.update(out)
            }
        })
        .with_context(|| format!("cannot write in {}", out.display()))?;
    let (nodes, pools) = (
        counted(review.nodes, "node"),
        counted(review.pools.len(), "pool"),
    );
    output::print(format_args!("{}: {nodes} in {pools}", out.display()));
    Ok(())
}
