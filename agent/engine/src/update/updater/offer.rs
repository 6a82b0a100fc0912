//! From an offer on the Node to a trial that is ready for its guard.

use super::{SLOWEST_RETRY, Stage, Step, Summons, Updater};
use crate::calls::{Call, Response, Subject};
use crate::rehearsal::Rehearsal;
use crate::report::reporter::Sighting;
use crate::timing::{Now, backoff};
use crate::update::proposal::{self, Present};
use hybrid_core::bottlerocket::settings::container_key;
use hybrid_core::http::CallError;
use hybrid_core::protocol::keys::environment_file;
use hybrid_core::protocol::report::Outcome;
use hybrid_core::secret::fingerprint;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The right to read an offer takes a moment to reach every API server. These tries span 12 s.
const MOST_EMPTY_FETCHES: u32 = 8;

impl Updater {
    pub(super) fn take_offer(&mut self, present: &Present, sighting: Sighting, now: Now) -> Step {
        let Some(offer) = sighting
            .offer
            .clone()
            .filter(|_| !self.journal.is_still_offered)
        else {
            return Step::default();
        };
        let (_, stage) = self.work.take().unwrap_or((
            String::new(),
            Stage::Fetching {
                failures: 0,
                empty: 0,
                due: Duration::ZERO,
            },
        ));
        match self.advance(&offer, stage, present, sighting, now) {
            Ok((stage, step)) => {
                self.work = Some((offer, stage));
                step
            }
            Err((outcome, reason)) => {
                self.journal.end(&offer, outcome, &reason);
                Step::default()
            }
        }
    }

    /// An error is the end of the offer.
    fn advance(
        &mut self,
        offer: &str,
        stage: Stage,
        present: &Present,
        sighting: Sighting,
        now: Now,
    ) -> Result<(Stage, Step), (Outcome, String)> {
        let refused = |reason: &str| (Outcome::Refused, reason.to_owned());
        let call = |call| Step {
            call: Some(call),
            ..Step::default()
        };
        let (live, host) = (present.seen.settings, present.seen.host);
        let trial = match stage {
            _ if self.journal.tried.iter().any(|tried| tried == offer) => {
                return Err(refused(
                    "this offer has been tried before; run `hybridctl apply` to make a new one",
                ));
            }
            Stage::Fetching {
                empty: MOST_EMPTY_FETCHES..,
                ..
            } => {
                return Err(refused(
                    "the node can read no update with the offer's hash; run `hybridctl apply` again",
                ));
            }
            Stage::Fetching { due, .. } if due > now.elapsed => {
                return Ok((stage, Step::wait(due - now.elapsed)));
            }
            Stage::Fetching { .. } => {
                return Ok((stage, call(Call::FetchOffer(sighting.access.into()))));
            }
            Stage::Fetched(bytes) => {
                let proposal = proposal::consider(offer, bytes.expose(), &sighting.uid, present)
                    .map_err(|why| refused(&why))?;
                let proposal = proposal.ok_or((Outcome::Applied, "nothing differs".into()))?;
                if let Some(settings) = proposal.to_rehearse {
                    let image = live
                        .text(&container_key(&self.container, "source"))
                        .unwrap_or_default();
                    let rehearsal = Rehearsal::new(
                        offer,
                        live,
                        settings,
                        image,
                        present.spec.provider,
                        sighting.access,
                        host,
                    );
                    return Ok((
                        Stage::Rehearsing(proposal.trial.into(), None),
                        call(Call::Rehearse(rehearsal.into())),
                    ));
                }
                proposal.trial
            }
            Stage::Rehearsing(trial, Some(Ok(()))) => *trial,
            Stage::Rehearsing(_, Some(Err(why))) => {
                return Err(refused(&format!(
                    "the rehearsal of the new values failed, so nothing was changed: {}; {}",
                    why.problem(),
                    why.remedy
                )));
            }
            Stage::Rehearsing(_, None) | Stage::Summoning(_) => {
                return Ok((stage, Step::default()));
            }
        };
        self.journal.trial = Some(trial);
        let rendered_at = host.file(&environment_file(&self.guard)).modified();
        Ok((
            Stage::Summoning(Summons {
                since: now.elapsed,
                rendered_at,
                is_source_synced: false,
                is_enabled: false,
                repeats: 0,
            }),
            Step::default(),
        ))
    }

    pub fn answered(&mut self, subject: &Subject, result: Result<Response, CallError>, now: Now) {
        match (&mut self.work, result) {
            (Some((offer, Stage::Rehearsing(_, verdict))), result)
                if *subject == Subject::Rehearsal(offer.clone()) =>
            {
                *verdict = Some(result.map(drop).map_err(Into::into));
            }
            _ if *subject != Subject::Offer => {}
            (Some((offer, stage @ Stage::Fetching { .. })), Ok(Response::Offer(Some(bytes))))
                if fingerprint(bytes.expose()) == *offer =>
            {
                *stage = Stage::Fetched(bytes);
            }
            (
                Some((
                    _,
                    Stage::Fetching {
                        failures,
                        empty,
                        due,
                    },
                )),
                result,
            ) => {
                *due = now.elapsed + backoff(FIRST_RETRY, SLOWEST_RETRY, *failures, now.jitter);
                *failures = failures.saturating_add(1);
                *empty += u32::from(result.is_ok());
            }
            _ => {}
        }
    }
}
