//! A node's layers as one, with the placeholders filled in.

use super::cells::Cells;
use super::placeholders::Values;
use super::{Pool, layer};
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::text::{nearest, redacted};

pub struct Merged {
    pub site: Option<String>,
    pub has_bad_site: bool,
    pub layer: Element,
    /// `None` unless the node has a row in an inventory.
    pub cells: Option<Cells>,
    /// No site or placeholder was in error, so whatever the layer lacks was never given.
    pub is_complete: bool,
}

impl Pool {
    /// With no node, what the pool itself says, less the values that would need one.
    pub(super) fn layer_of(
        &self,
        node: Option<(&str, &Element)>,
        findings: &mut Findings,
    ) -> Merged {
        let mut gaps = Findings::default();
        let values = Values::new(node.map(|(name, _)| name), self.inventory.as_ref());
        let own = node.map(|(_, own)| own);
        let named = [own, Some(&self.layer), Some(&self.shared.defaults)];
        let site = named
            .into_iter()
            .flatten()
            .find_map(|layer| layer.get("site"));
        let site = site.and_then(|site| self.site(site, &values, &mut gaps));
        let has_bad_site = !gaps.errors.is_empty();
        let layers = [
            Some(&self.shared.defaults),
            site.map(|(_, layer)| layer),
            Some(&self.layer),
            own,
        ];
        let mut all = own.unwrap_or(&self.layer).map([]);
        for later in layers.into_iter().flatten() {
            let mut later = later.clone();
            later.take("site");
            values.mark_bare_ones(&mut later);
            layer::merge(&mut all, later, findings);
        }
        values.fill_in(&mut all, &mut gaps);
        let is_complete = gaps.errors.is_empty();
        findings.absorb(gaps);
        let cells = self
            .inventory
            .as_ref()
            .zip(node)
            .and_then(|((inventory, rows), (name, _))| {
                Some(Cells {
                    inventory: inventory.clone(),
                    row: *rows.get(name)?,
                    places: values.filled.take(),
                })
            });
        Merged {
            cells,
            site: site.map(|(name, _)| name.clone()),
            has_bad_site,
            layer: all,
            is_complete,
        }
    }

    fn site(
        &self,
        given: &Element,
        values: &Values,
        findings: &mut Findings,
    ) -> Option<(&String, &Element)> {
        let mut layer = given.map([("site", given.clone())]);
        values.mark_bare_ones(&mut layer);
        values.fill_in(&mut layer, findings);
        let given = layer.get("site")?;
        let (name, sites) = (findings.keep(given.text())?, &self.shared.sites);
        let in_any_case = || {
            sites
                .iter()
                .find(|(known, _)| known.to_lowercase() == name.to_lowercase())
        };
        findings.keep(
            sites
                .get_key_value(name)
                .or_else(in_any_case)
                .ok_or_else(|| {
                    let remedy = match nearest(name, sites.keys().map(String::as_str)) {
                        Some(known) => format!("did you mean `{}`?", redacted(known)),
                        None if name.is_empty() => "fill in the node's cell".into(),
                        None => "add it under `sites`".into(),
                    };
                    Code::BadName.at(
                        &given.place,
                        format!("there is no site `{}`", redacted(name)),
                        remedy,
                    )
                }),
        )
    }
}
