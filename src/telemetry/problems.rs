//! What has gone wrong lately on this replica, for the dashboard. It is held in memory alone.

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::text::one_line;

/// Past this many, the one that was seen longest ago goes.
const MOST: usize = 100;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// The upstream failed, or turned a request away.
    Upstream,
    /// weir turned a request away.
    Refused,
    NoRoom,
    Job,
    Memory,
    Config,
    /// A fault of weir's own.
    Internal,
}

/// All occurrences of one cause.
#[derive(Clone, Serialize)]
pub struct Problem {
    pub kind: Trouble,
    route: String,
    pub cause: String,
    pub count: usize,
    first: Timestamp,
    last: Timestamp,
}

#[derive(Default)]
pub struct Problems(Mutex<Vec<Problem>>);

impl Problems {
    pub fn note(&self, kind: Trouble, route: &str, cause: &str) {
        let (cause, now) = (one_line(cause, 300), Timestamp::now());
        let mut all = self.0.lock();
        let known = all.iter().position(|known| (known.kind, &*known.route, &known.cause) == (kind, route, &cause));
        let (count, first) = known.map(|at| all.remove(at)).map_or((0, now), |known| (known.count, known.first));
        all.insert(0, Problem { kind, route: route.to_owned(), cause, count: count + 1, first, last: now });
        all.truncate(MOST);
    }

    /// The latest first.
    pub fn list(&self) -> Vec<Problem> {
        self.0.lock().clone()
    }
}
