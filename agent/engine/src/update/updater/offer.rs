//! From an offer on the Node to a trial that is ready for its guard.

use super::{
    BETWEEN_TRIES, GuardStart, OfferStage, Rehearsing, SLOWEST_RETRY, Updater, UpdaterPlan,
};
use crate::calls::{Call, Response, Subject};
use crate::rehearsal::Rehearsal;
use crate::report::reporter::SeenNode;
use crate::timing::{Now, Retry};
use crate::update::awaited::AwaitedApply;
use crate::update::node_state::NodeState;
use crate::update::proposal::{self, Proposal};
use crate::update::updater::Trial;
use hybrid_core::bottlerocket::settings::{Settings, container_key};
use hybrid_core::http::CallError;
use hybrid_core::protocol::report::{NOTHING_DIFFERS, Outcome};
use hybrid_core::secret::fingerprint;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The right to read an offer takes a moment to reach every API server. These tries span 12 s.
const MOST_EMPTY_FETCHES: u32 = 8;

/// These tries span half a minute.
const MOST_BUSY_ANSWERS: u32 = 4;

impl Rehearsing {
    fn plan(&self, now: Now) -> UpdaterPlan {
        match self.retry.is_due(now) {
            true => UpdaterPlan {
                call: Some(Call::Rehearse(self.rehearsal.clone().into())),
                ..UpdaterPlan::default()
            },
            false => UpdaterPlan::wait(self.retry.due - now.elapsed),
        }
    }
}

impl Updater {
    pub(super) fn take_offer(
        &mut self,
        node: &NodeState,
        seen_node: SeenNode,
        now: Now,
    ) -> UpdaterPlan {
        let Some(offer) = seen_node
            .offer
            .clone()
            .filter(|_| !self.journal.is_still_offered)
        else {
            return UpdaterPlan::default();
        };
        let first = OfferStage::Fetching(Retry::default(), 0);
        let stage = self.work.take().map_or(first, |(_, stage)| stage);
        match self.advance(&offer, stage, node, seen_node, now) {
            Ok((stage, step)) => {
                self.work = Some((offer, stage));
                step
            }
            Err((outcome, reason)) => {
                self.journal.end(&offer, outcome, &reason);
                UpdaterPlan::default()
            }
        }
    }

    /// An error is the end of the offer.
    fn advance(
        &mut self,
        offer: &str,
        stage: OfferStage,
        node: &NodeState,
        seen_node: SeenNode,
        now: Now,
    ) -> Result<(OfferStage, UpdaterPlan), (Outcome, String)> {
        let refused = |reason: &str| (Outcome::Refused, reason.to_owned());
        let trial = match stage {
            _ if self.journal.tried.iter().any(|tried| tried == offer) => {
                return Err(refused(
                    "this offer has been tried before; run `hybridctl apply` to make a new one",
                ));
            }
            OfferStage::Fetching(_, MOST_EMPTY_FETCHES..) => {
                return Err(refused(
                    "the node can read no update with the offer's hash; run `hybridctl apply` again",
                ));
            }
            OfferStage::Fetching(retry, _) if !retry.is_due(now) => {
                return Ok((stage, UpdaterPlan::wait(retry.due - now.elapsed)));
            }
            OfferStage::Fetching(..) => {
                let plan = UpdaterPlan {
                    call: Some(Call::FetchOffer(seen_node.access.into())),
                    ..UpdaterPlan::default()
                };
                return Ok((stage, plan));
            }
            OfferStage::Fetched(bytes) => {
                let staged = self.staged(node.seen.host);
                let proposal =
                    proposal::consider(offer, bytes.expose(), &seen_node.uid, staged, node);
                let stage = match proposal.map_err(|why| refused(&why))? {
                    Proposal::NothingDiffers => {
                        return Err((Outcome::Applied, NOTHING_DIFFERS.into()));
                    }
                    Proposal::Download(version) => self.begin_download(offer, version, node),
                    Proposal::Trial(trial, Some(settings)) => {
                        OfferStage::rehearsing(*trial, settings, seen_node, node)
                    }
                    Proposal::Trial(trial, None) => self.begin(*trial, node, now),
                };
                return Ok((stage, UpdaterPlan::wait(Duration::ZERO)));
            }
            OfferStage::Rehearsing(stage) => match &stage.result {
                Some(Ok(())) => stage.trial,
                Some(Err(why)) => {
                    return Err(refused(&format!(
                        "the rehearsal of the new values failed, so nothing was changed: {}; {}",
                        why.problem(),
                        why.remedy
                    )));
                }
                None => {
                    let plan = stage.plan(now);
                    return Ok((OfferStage::Rehearsing(stage), plan));
                }
            },
            OfferStage::StartingGuard(_) | OfferStage::Downloading => {
                return Ok((stage, UpdaterPlan::default()));
            }
        };
        Ok((self.begin(trial, node, now), UpdaterPlan::default()))
    }

    fn begin(&mut self, trial: Trial, node: &NodeState, now: Now) -> OfferStage {
        self.journal.trial = Some(trial);
        let enabled = container_key(&self.guard, "enabled");
        OfferStage::StartingGuard(GuardStart {
            since: now.elapsed,
            is_source_synced: false,
            apply: AwaitedApply::begin([enabled], &self.container, node.seen.host),
            is_launched: false,
            is_announced: false,
        })
    }

    pub fn answered(&mut self, subject: &Subject, result: Result<Response, CallError>, now: Now) {
        if *subject == Subject::Os {
            return self.downloaded(result, now);
        }
        match (&mut self.work, result) {
            (Some((offer, OfferStage::Rehearsing(stage))), result)
                if *subject == Subject::Rehearsal(offer.clone()) =>
            {
                match result {
                    Err(CallError::Busy(_)) if stage.retry.count < MOST_BUSY_ANSWERS => {
                        _ = stage.retry.back_off(BETWEEN_TRIES, SLOWEST_RETRY, now)
                    }
                    result => stage.result = Some(result.map(drop).map_err(Into::into)),
                }
            }
            _ if *subject != Subject::Offer => {}
            (Some((offer, stage @ OfferStage::Fetching(..))), Ok(Response::Offer(Some(bytes))))
                if fingerprint(bytes.expose()) == *offer =>
            {
                *stage = OfferStage::Fetched(bytes);
            }
            (Some((_, OfferStage::Fetching(retry, empty))), result) => {
                retry.back_off(FIRST_RETRY, SLOWEST_RETRY, now);
                *empty += u32::from(result.is_ok());
            }
            _ => {}
        }
    }
}

impl OfferStage {
    fn rehearsing(trial: Trial, settings: Settings, seen_node: SeenNode, node: &NodeState) -> Self {
        let mut rehearsal = Rehearsal::new(
            &trial.offer,
            settings,
            node.container,
            node.spec.provider,
            seen_node.access,
            node.seen,
        );
        rehearsal.vault = trial.proofs.vault.clone();
        Self::Rehearsing(Box::new(Rehearsing {
            trial,
            rehearsal,
            result: None,
            retry: Retry::default(),
        }))
    }
}
