//! Swaps a request's large list of tools for a short one, with which the model loads the others on
//! demand. Each list is read once, and then known by its hash.

use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use moka::sync::Cache;

use crate::config::Route;
use crate::engine::catalog;
use crate::model::{Catalog, Digest};
use crate::text::tokens;
use crate::wire::read::Parsed;
use crate::wire::tools;

/// The memory for known lists. With more, fewer are read twice. Chosen by judgement.
const HELD_BYTES: u64 = 48 << 20;
/// A list is noted in the books again this often, while it is in use.
const HELD_FOR: Duration = Duration::from_secs(3600);

/// The deferred tools of one list, and the short list that is sent in its place.
#[derive(Clone)]
pub struct Deferral {
    pub catalog: Arc<Catalog>,
    list: ByteString,
}

/// The lists that were read lately. `None` marks one that is not worth deferring.
pub struct Deferrals(Cache<Digest, Option<Deferral>>);

impl Default for Deferrals {
    fn default() -> Self {
        Self(
            Cache::builder()
                .max_capacity(HELD_BYTES)
                .time_to_live(HELD_FOR)
                .weigher(weight)
                .build(),
        )
    }
}

impl Deferrals {
    /// The key that the request's list is known by, or `None` where it is none to defer.
    pub fn key(parsed: &Parsed, route: &Route) -> Option<Digest> {
        let request = &parsed.request;
        let settings = &route.engine;
        if !catalog::may_defer(request, settings) {
            return None;
        }
        let kept = format!(
            "{:?}",
            (
                &settings.core_tools,
                &settings.compaction.keep,
                &settings.previews.exempt
            )
        );
        Some(request.tools_digest.then(Digest::of([
            &*route.name,
            request.api.path(),
            tools::choice(&parsed.fields()),
            &kept,
        ])))
    }

    pub fn known(&self, key: Digest) -> Option<Option<Deferral>> {
        self.0.get(&key)
    }

    pub fn read(&self, key: Digest, parsed: &Parsed, route: &Route) -> Option<Deferral> {
        self.0.get_with(key, || Deferral::of(parsed, route))
    }
}

impl Deferral {
    fn of(parsed: &Parsed, route: &Route) -> Option<Self> {
        let fields = parsed.fields();
        let codec = parsed.codec;
        let own = fields.get("tools")?;
        let deferred = catalog::choose(
            tools::functions(own),
            |name| tools::is_forced(tools::choice(&fields), name),
            &route.engine,
        );
        if deferred.is_empty() {
            return None;
        }
        let stand_ins = catalog::stand_ins(&deferred)
            .map(|(name, description, parameters)| codec.tool(name, &description, parameters));
        let mut catalog = Catalog::new(deferred, 0);
        let list = tools::replace(
            codec,
            own,
            |name| catalog.get(name).is_some(),
            stand_ins.into(),
        );
        let short_tokens = tokens::count(&tools::in_prompt(&list)) + crate::model::MESSAGE_OVERHEAD;
        catalog.saved = parsed.request.tools_tokens.checked_sub(short_tokens)?;
        Some(Self {
            catalog: Arc::new(catalog),
            list: list.into(),
        })
    }

    pub fn apply(self, parsed: &Parsed) -> Parsed {
        parsed.deferring(self.catalog, self.list)
    }
}

/// Roughly the bytes of a cached list. With their terms, declarations take about a dozen a token.
fn weight(_: &Digest, known: &Option<Deferral>) -> u32 {
    let bytes = known
        .as_ref()
        .map_or(0, |known| 12 * known.catalog.saved + known.list.len());
    u32::try_from(bytes + 256).unwrap_or(u32::MAX)
}
