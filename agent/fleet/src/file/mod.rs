//! A fleet file, as one checked [`Node`] for each machine and shared settings for each pool.
//!
//! [`Fleet::read`] finds which nodes there are. [`Fleet::review`] merges each one's layers, fills in
//! its placeholders and secrets, and checks the result as `hybridctl check` would.

mod cells;
mod description;
mod documents;
mod first_boot;
mod host;
mod inventory;
mod labels_and_taints;
mod layer;
mod machine;
mod member;
mod merged;
mod mirror;
mod names;
mod network;
mod node;
mod owners;
mod placeholders;
mod pool_file;
mod review;
mod secrets;
mod selection;
mod sources;
mod tally;
mod token_expiry;
mod uncompared;
mod update_limits;
mod wanted;

pub use labels_and_taints::{FLEET_LABEL, NAME_LABEL, PIN_LABEL};
pub use node::{Node, RenderMode};

pub use first_boot::{Credential, FirstBoot};
pub use machine::{Driver, Login, Machine, Placement, Size, can_be_given};
pub use member::{CertificateNode, Cluster, Member, Need, by_cluster, cluster_of};
pub use review::Review;

pub use selection::Selection;
pub use sources::{Inputs, Secrets, Unread, is_encrypted, still_encrypted};
pub use token_expiry::TokenExpiry;
pub use wanted::{Enrollment, Wanted};

use hybrid_core::document::tree::Element;
use hybrid_core::document::yaml;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::text;
use inventory::Inventory;
use names::Names;
use sources::Sources;
use std::collections::BTreeMap;
use std::rc::Rc;

pub const MAX_BYTES: usize = 16 << 20;
const MAX_VALUES: usize = 1_000_000;
const KEYS: [&str; 3] = ["defaults", "sites", "pools"];

/// The name of a fleet whose file gives none.
pub const DEFAULT_NAME: &str = "default";

pub struct Fleet<'a> {
    /// It is pinned on each of the fleet's Nodes.
    pub name: String,
    pools: Vec<Pool>,
    /// The names of the inventories' rows that no pool's `where` takes.
    pub rows_in_no_pool: Vec<String>,
    /// Their files, as the fleet file names them.
    pub inventories: Vec<String>,
    sources: Sources<'a>,
}

/// The layers that pools share.
struct Shared {
    defaults: Element,
    sites: BTreeMap<String, Element>,
    /// SOPS has encrypted some of the file's values.
    is_encrypted: bool,
    /// The file gives the fleet a name.
    is_named: bool,
}

pub struct Pool {
    pub name: String,
    /// Each name, with that node's own layer.
    pub nodes: Vec<(String, Element)>,
    shared: Rc<Shared>,
    layer: Element,
    /// With each node's row in it.
    inventory: Option<(Rc<Inventory>, BTreeMap<String, usize>)>,
}

impl<'a> Fleet<'a> {
    /// The pools that can be made out. There may be errors besides.
    pub fn read(
        bytes: &[u8],
        origin: &str,
        inputs: &'a dyn Inputs,
        secrets: Secrets,
        findings: &mut Findings,
    ) -> Self {
        let mut sources = Sources::new(inputs);
        let root = document(bytes, origin).and_then(|root| {
            let is_needed = secrets::hide_the_nodes(&root);
            if root.get("sops").is_none() || !(is_needed || secrets.runs_sops()) {
                return Ok(root);
            }
            match inputs.decrypt(origin, bytes) {
                Ok(plain) => document(&plain, origin),
                Err(why) if is_needed => Err(still_encrypted(origin, "this", &why)),
                Err(why) => {
                    sources.sops_failure = Some(why);
                    Ok(root)
                }
            }
        });
        let root = findings.keep(root);
        let name = root
            .as_ref()
            .and_then(|root| findings.keep(name(root)))
            .unwrap_or(DEFAULT_NAME.into());
        let (pools, rows_in_no_pool, inventories) = root
            .map(|root| pools(root, &sources, findings))
            .unwrap_or_default();
        Self {
            name,
            inventories,
            pools,
            rows_in_no_pool,
            sources,
        }
    }
}

/// Whether this is meant as a fleet file, and not as settings or user-data.
pub fn is_fleet(bytes: &[u8]) -> bool {
    let Some(text) = text::decode(bytes).filter(|text| KEYS.iter().any(|key| text.contains(key)))
    else {
        return false;
    };
    let starts_a_key = |line: &str| {
        KEYS.iter().any(|key| {
            line.strip_prefix(key)
                .is_some_and(|rest| rest.starts_with(':'))
        })
    };
    text.lines().any(starts_a_key)
        || document(bytes, "").is_ok_and(|root| root.get("pools").is_some())
}

fn name(root: &Element) -> Result<String, Finding> {
    // It becomes a label's value, and a part of the lock's name.
    let fits = |name: &str| {
        name.len() <= 40
            && !name.contains('.')
            && !name.ends_with('-')
            && hybrid_core::names::is_hostname(name)
    };
    let form = "the fleet's name: at most 40 small letters, digits and `-`";
    root.get("name")
        .map_or(Ok(DEFAULT_NAME.into()), |name| name.checked(form, fits))
}

fn document(bytes: &[u8], origin: &str) -> Result<Element, Finding> {
    if bytes.len() > MAX_BYTES {
        let cause = "this is past the limit of 16 MiB";
        return Err(Code::Limit.at(origin, cause, "split the fleet"));
    }
    let text = text::decode(bytes).ok_or_else(|| text::not_text(origin))?;
    let documents = yaml::parse(
        &text,
        origin,
        &mut yaml::Allowance::new(MAX_VALUES, 4 * MAX_BYTES),
    )?;
    let [root] = <[Element; 1]>::try_from(documents).map_err(|_| {
        let cause = "this is empty, or holds several documents";
        Code::BadValue.at(origin, cause, "give one, with `pools`")
    })?;
    Ok(root)
}

fn pools(
    mut root: Element,
    sources: &Sources,
    findings: &mut Findings,
) -> (Vec<Pool>, Vec<String>, Vec<String>) {
    let is_encrypted = root.take("sops").is_some();
    root.allow_keys(&[&KEYS[..], &["name"]].concat(), findings);
    let mut defaults = root.take("defaults").unwrap_or_else(|| root.map([]));
    secrets::require(&mut defaults, "site", sources, findings);
    layer::prepare(&mut defaults, &["site"], findings);
    let mut sites = BTreeMap::new();
    for (name, site) in root.entries_of("sites", findings) {
        layer::prepare(
            sites.entry(name.clone()).or_insert(site.clone()),
            &[],
            findings,
        );
    }
    let shared = Rc::new(Shared {
        defaults,
        sites,
        is_encrypted,
        is_named: root.get("name").is_some(),
    });
    let given = findings.keep(root.require("pools"));
    let mut names = Names::new(sources);
    let mut pools = Vec::new();
    for (name, given) in given.map_or(&[][..], |pools| pools.entries(findings)) {
        let mut pool = Pool {
            name: name.clone(),
            nodes: Vec::new(),
            shared: shared.clone(),
            layer: given.clone(),
            inventory: None,
        };
        layer::prepare(&mut pool.layer, &["site", "nodes", "inventory"], findings);
        let added = names.add_to(&mut pool, findings);
        if findings
            .keep(names::check_name(name, &given.place).and(added))
            .is_some()
        {
            pools.push(pool);
        }
    }
    (
        pools,
        names.in_no_pool(),
        names
            .inventories
            .into_keys()
            .map(|(file, _)| file)
            .collect(),
    )
}
