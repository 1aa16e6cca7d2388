//! What one request comes to: its bill as the provider reported it, and by estimate its cost with weir and without.

use crate::cost::{Tariff, expected_usage};
use crate::engine::economy::{NOTES_OUTPUT, NOTES_PROMPT};
use crate::engine::forecast::{Forecast, Miss, Prompt, SUMMARY_TOKENS};
use crate::model::Usage;
use crate::state::ledger::{Counter, Tally};
use crate::state::misses::Missed;
use crate::text::tokens::Tokens;

pub struct Account {
    pub tariff: Tariff,
    pub forecast: Forecast,
    pub received: Tokens,
    pub is_observed: bool,
    /// A job for notes would have preceded it, if weir did not only observe.
    pub lacks_notes: bool,
    /// Where it first differs from the request before it, if it does.
    pub place: String,
    /// The input of each call, in weir's count, and its usage. All but the first answer weir's own tools.
    pub calls: Vec<(Tokens, Option<Usage>)>,
}

impl Account {
    /// The request as it really went, and as it would have gone on the other side.
    fn sides(&self) -> (Prompt, Prompt) {
        let Forecast {
            forwarded, alone, ..
        } = self.forecast;
        if self.is_observed {
            (alone, forwarded)
        } else {
            (forwarded, alone)
        }
    }

    fn inputs(&self) -> [Usage; 2] {
        let (sent, other) = self.sides();
        self.forecast.compare(
            &sent,
            self.calls.first().and_then(|(_, usage)| usage.as_ref()),
            &other,
        )
    }

    pub fn tally(&self, is_compacted: bool) -> Tally {
        let Self {
            tariff,
            forecast,
            calls,
            ..
        } = self;
        let reported = || calls.iter().filter_map(|(_, usage)| *usage);
        let mut tally = Tally::of(&[
            (Counter::Requests, 1),
            (Counter::HiddenRounds, calls.len().saturating_sub(1)),
            (Counter::Compactions, is_compacted.into()),
            (Counter::Received, self.received),
            (
                Counter::Forwarded,
                calls.iter().map(|(tokens, _)| tokens).sum(),
            ),
            (
                Counter::ReportedInput,
                reported().map(|usage| usage.input).sum(),
            ),
            (
                Counter::ReportedCached,
                reported().map(|usage| usage.cached).sum(),
            ),
            (Counter::Unpriced, (!tariff.is_priced).into()),
        ]);
        let [sent, other] = self.inputs();
        let (alone, mut with_weir) = if self.is_observed {
            (sent, tariff.cost(&other))
        } else {
            (other, tariff.cost(&sent))
        };
        let summary = forecast
            .summary
            .filter(|_| !self.is_observed)
            .map_or(0, |prompt| {
                tariff.cost(&forecast.expected(&prompt, SUMMARY_TOKENS))
            });
        tally.bill(tariff, calls.first().and_then(|(_, usage)| *usage), sent);
        for pair in calls.windows(2) {
            let [(earlier, asking), (tokens, usage)] = [pair[0], pair[1]];
            let prompt = Prompt {
                tokens,
                cached: earlier.min(tokens),
                ..Prompt::default()
            };
            let [input, _] = forecast.compare(&prompt, usage.as_ref(), &prompt);
            tally.bill(tariff, usage, input);
            // What the model wrote to ask for the round is weir's doing too.
            with_weir += tariff.cost(&Usage {
                output: asking.map_or(0, |usage| usage.output),
                ..input
            });
        }
        if self.lacks_notes {
            let history = forecast
                .forwarded
                .tokens
                .max(self.received.min(2 * forecast.forwarded.tokens));
            with_weir += tariff.cost(&forecast.expected(
                &Prompt {
                    tokens: history + NOTES_PROMPT,
                    cached: history,
                    ..Prompt::default()
                },
                NOTES_OUTPUT,
            ));
        }
        (tally[Counter::CostDirect], tally[Counter::CostForwarded]) =
            (tariff.cost(&alone) + summary, with_weir);
        if self.is_observed {
            tally.observed()
        } else {
            tally
        }
    }

    /// Where the provider does not say what it cached, this is the forecast's miss.
    pub fn missed(&self) -> Option<Missed> {
        let ((prompt, _), [usage, _]) = (self.sides(), self.inputs());
        let tokens = Forecast::missed(&prompt, &usage)?;
        let cause = match prompt.miss {
            Some(Miss::Model) => "model",
            Some(Miss::System) => "system",
            Some(Miss::Tools) => "tools",
            Some(Miss::Pause) => "pause",
            Some(Miss::Compaction) => "compaction",
            Some(Miss::History) => "history",
            None => "unknown",
        };
        let hit = expected_usage(
            self.forecast.is_dearer,
            usage.input,
            usage.cached + tokens,
            0,
        );
        let hit = Usage {
            written: hit.written.min(usage.written),
            written_for_long: hit.written.min(usage.written_for_long),
            ..hit
        };
        let cost = (self.tariff.cost(&usage) - self.tariff.cost(&hit)).max(0);
        Some(Missed {
            cause: cause.into(),
            place: self.place.clone(),
            requests: 1,
            tokens: tokens as i64,
            cost,
        })
    }
}
