//! The request that goes to the upstream, put together from the layout and the hidden rounds.

use bytes::Bytes;

use super::exchange::{Arrival, Exchange};
use super::layout::Layout;
use crate::model::Kind;
use crate::wire::write::{self, Additions, Piece};

impl Exchange {
    /// The body for the upstream: the client's own bytes where nothing changes.
    pub fn body(&self) -> Option<Bytes> {
        let additions = self.additions();
        let pieces = self.pieces();
        let entries = &self.arrival.request.conversation.entries;
        let is_untouched = |piece: &Piece<'_>| piece.edits.is_empty() && piece.head.is_none() && !piece.is_stale;
        let is_same = pieces.len() == entries.len()
            && pieces
                .iter()
                .zip(entries)
                .all(|(piece, entry)| is_untouched(piece) && std::ptr::eq(piece.raw, &*entry.raw));
        let is_unchanged = self.arrival.route.observe || (is_same && additions.is_empty());
        (!is_unchanged).then(|| write::write(&self.arrival.request, &pieces, &additions).into())
    }

    pub fn additions(&self) -> Additions<'_> {
        let Arrival { route, request, endpoint, .. } = &self.arrival;
        Additions {
            facts: self.state.facts.as_ref().map(|facts| &*facts.0.text),
            tools: if self.pending.withholds_tools() { &[] } else { self.layout.tools },
            forbids_tools: self.pending.forbids_tools(),
            max_output: self
                .allowance()
                .lowered_output(self.layout.tokens + self.pending.tokens, request.envelope.max_output)
                .filter(|_| !endpoint.counts_only),
            marks_cache: route.cache_markers,
            instruction: None,
            continues: self.alias.as_ref().map(|alias| &*alias.id),
        }
    }

    pub fn pieces(&self) -> Vec<Piece<'_>> {
        let conversation = &self.arrival.request.conversation;
        let Layout { plan, replays_rounds, .. } = &self.layout;
        let stale_before = match self.pending.withholds_tools() {
            _ if self.model.needs_reasoning => 0,
            true => usize::MAX,
            false => self.state.trail.pins.stale_before,
        };
        let overview = plan.overview();
        let cut = plan.cut();
        let mut pieces: Vec<Piece<'_>> = Vec::with_capacity(conversation.len() - cut.resume + 2);
        pieces.extend(self.alias.iter().flat_map(|alias| own_pieces(&alias.results, false)));
        if cut.anchor.is_none() && overview.is_some() {
            pieces.push(Piece { head: overview, ..Piece::default() });
        }
        let mut rounds = self.state.rounds.iter().filter(|(at, ..)| *replays_rounds && *at >= cut.resume).peekable();
        let mut replaced_until = 0;
        for index in cut.kept(conversation.len()) {
            if let Some((_, _, round)) = rounds.next_if(|(at, ..)| *at == index) {
                pieces.extend(own_pieces(&round.messages, index < stale_before));
                replaced_until = if round.replaces_reply { index + conversation.reply_at(index).len() } else { 0 };
            }
            let entry = &conversation.entries[index];
            if index >= replaced_until {
                let is_stale = index < stale_before && entry.measure.has(Kind::BoundReasoning);
                pieces.push(Piece {
                    raw: &entry.raw,
                    edits: plan.edits_of(index),
                    head: overview.filter(|_| cut.anchor == Some(index)),
                    is_stale,
                });
            }
        }
        pieces.extend(own_pieces(&self.pending.messages, stale_before == usize::MAX));
        pieces
    }
}

fn own_pieces(messages: &[String], is_stale: bool) -> impl Iterator<Item = Piece<'_>> {
    messages.iter().map(move |raw| Piece { raw, is_stale, ..Piece::default() })
}
