//! The way in of release 0.1.0, which reads no inventory and no environment.

use super::review::Reviewer;
use super::sources::{Inputs, Sources, Unread};
use super::{Fleet, Pool, Rendered, Secrets, Selection};
use crate::bottlerocket::settings::Settings;
use crate::check::{Options, Target};
use crate::finding::Findings;
use std::ops::ControlFlow;

/// Gives the content of a file that the fleet names, or why it cannot.
pub type Load<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

struct OnlyFiles<'a>(Load<'a>);

impl Inputs for OnlyFiles<'_> {
    fn file(&self, name: &str, _: usize) -> Result<Vec<u8>, Unread> {
        self.0(name).map_err(|why| Unread::new(why, false))
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }
}

/// The pools that can be made out. There may be errors besides.
pub fn parse(bytes: &[u8], origin: &str, findings: &mut Findings) -> Vec<Pool> {
    let nothing = OnlyFiles(&|_| Err("only Fleet::read opens an inventory".into()));
    Fleet::read(bytes, origin, &nothing, findings).pools
}

pub struct Renderer<'a> {
    options: Options,
    load: Load<'a>,
    pub findings: Findings,
}

impl<'a> Renderer<'a> {
    pub fn new(options: Options, load: Load<'a>, findings: Findings) -> Self {
        Self {
            options,
            load,
            findings,
        }
    }

    /// Hands over each node as it is made, and gives the settings that all of them can share.
    pub fn pool(&mut self, pool: &Pool, mut each: impl FnMut(&str, Rendered)) -> Option<Settings> {
        let (inputs, all) = (OnlyFiles(self.load), Selection::default());
        let sources = Sources::new(&inputs);
        let mut reviewer = Reviewer::new(
            &sources,
            Target::new(self.options, None),
            Secrets::Required,
            &all,
        );
        let _ = reviewer.pool(pool, &mut |node| {
            let name = node.name().to_owned();
            each(&name, node.rendered);
            ControlFlow::Continue(())
        });
        reviewer.tally.report(&mut self.findings);
        reviewer
            .review
            .pools
            .remove(&pool.name)
            .filter(|_| self.findings.errors.is_empty())
    }
}
