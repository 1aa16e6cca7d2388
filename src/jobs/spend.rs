//! What a tenant's jobs may spend. They earn their tokens from the tenant's forwarded traffic, and stop where
//! their work goes unused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::CALLS_AT_ONCE;
use crate::config::Route;
use crate::model::Digest;
use crate::text::tokens::Tokens;

const MOST_ACCOUNTS: u64 = 100_000;
/// Earnings beyond the allowance are saved up to this, so that a quiet month cannot pay for one wild hour.
const MOST_SAVED: i64 = 2_000_000;
/// A kind of job that has been stopped is still tried this often, in case the cause has gone.
const RETRY_PAUSE: Duration = Duration::from_secs(600);
const MOST_WRITERS: usize = 64;

/// Why a job that was due was not started.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Skip {
    OverAllowance,
    NotesUnused,
    BadWriter,
    QueueFull,
}

impl Skip {
    pub fn name(self) -> &'static str {
        match self {
            Self::OverAllowance => "over_allowance",
            Self::NotesUnused => "notes_unused",
            Self::BadWriter => "bad_writer",
            Self::QueueFull => "queue_full",
        }
    }
}

pub struct Accounts(Cache<Digest, Arc<Account>>);

impl Default for Accounts {
    fn default() -> Self {
        Self(Cache::new(MOST_ACCOUNTS))
    }
}

impl Accounts {
    pub fn of(&self, route: &Route, tenant: &str) -> Arc<Account> {
        let key = Digest::default().with(&route.name).with(tenant);
        self.0
            .get_with(key, || Arc::new(Account::new(route.writer.allowance.0)))
    }
}

/// One tenant's, on one route.
pub struct Account {
    /// Half of all the slots, so that another tenant always finds one.
    pub call_slots: Semaphore,
    /// Apart from all others, so that a stalled embedder holds up nobody else.
    pub embedding_slots: Semaphore,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    allowance: i64,
    /// Below zero where the answers came to more than was left.
    balance: i64,
    /// Jobs since notes were last used: for histories that grow at their end, and for all others.
    unused_growing: Streak,
    unused_rewritten: Streak,
    /// Unusable answers in a row, by model.
    unusable: HashMap<Digest, Streak>,
}

#[derive(Default)]
struct Streak {
    length: usize,
    latest: Option<Instant>,
}

impl Streak {
    fn stops(&self, limit: usize, now: Instant) -> bool {
        self.length >= limit && self.latest.is_some_and(|latest| now < latest + RETRY_PAUSE)
    }

    fn lengthen(&mut self, now: Instant) {
        (self.length, self.latest) = (self.length + 1, Some(now));
    }
}

/// A job for notes that is due.
#[derive(Clone, Copy)]
pub struct DueJob {
    pub writer: Digest,
    /// The least that its first call takes.
    pub tokens: Tokens,
    /// Whether weir knew the history up to its latest steps. Notes on one that is rewritten are never found again.
    pub is_growing: bool,
}

impl Account {
    /// Many conversations may each have a job before any of them compacts.
    const UNUSED_GROWING: usize = 64;
    const UNUSED_REWRITTEN: usize = 2;
    const UNUSABLE: usize = 3;

    fn new(allowance: Tokens) -> Self {
        let allowance = i64::try_from(allowance).unwrap_or(i64::MAX);
        let books = Books {
            allowance,
            balance: allowance,
            ..Books::default()
        };
        let [call_slots, embedding_slots] = [CALLS_AT_ONCE / 2; 2].map(Semaphore::new);
        Self {
            call_slots,
            embedding_slots,
            books: Mutex::new(books),
        }
    }

    pub fn earn(&self, tokens: Tokens) {
        let mut books = self.books.lock();
        books.balance = books
            .balance
            .saturating_add(tokens as i64)
            .min(books.allowance.saturating_add(MOST_SAVED));
    }

    /// Pays for a call's input, if there is enough.
    pub fn try_spend(&self, tokens: Tokens) -> bool {
        let mut books = self.books.lock();
        let can_pay = books.balance >= tokens as i64;
        books.balance -= if can_pay { tokens as i64 } else { 0 };
        can_pay
    }

    /// Pays for an answer, whose size could not be known before.
    pub fn owe(&self, tokens: Tokens) {
        let mut books = self.books.lock();
        books.balance = books
            .balance
            .saturating_sub(i64::try_from(tokens).unwrap_or(i64::MAX));
    }

    pub fn admit(&self, job: DueJob, now: Instant) -> Result<(), Skip> {
        let mut books = self.books.lock();
        if books
            .unusable
            .get(&job.writer)
            .is_some_and(|streak| streak.stops(Self::UNUSABLE, now))
        {
            return Err(Skip::BadWriter);
        }
        let can_pay = books.balance >= job.tokens as i64;
        let (unused, limit) = match job.is_growing {
            true => (&mut books.unused_growing, Self::UNUSED_GROWING),
            false => (&mut books.unused_rewritten, Self::UNUSED_REWRITTEN),
        };
        if unused.stops(limit, now) {
            return Err(Skip::NotesUnused);
        }
        can_pay
            .then(|| unused.lengthen(now))
            .ok_or(Skip::OverAllowance)
    }

    pub fn notes_were_used(&self) {
        let mut books = self.books.lock();
        (books.unused_growing, books.unused_rewritten) = Default::default();
    }

    pub fn judge(&self, writer: Digest, is_usable: bool, now: Instant) {
        let unusable = &mut self.books.lock().unusable;
        if is_usable {
            unusable.remove(&writer);
        } else if unusable.len() < MOST_WRITERS || unusable.contains_key(&writer) {
            unusable.entry(writer).or_default().lengthen(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopped_job_is_tried_again_after_a_pause_or_once_notes_are_used() {
        let (account, now) = (Account::new(1000), Instant::now());
        let job = DueJob {
            writer: Digest::default(),
            tokens: 10,
            is_growing: false,
        };
        assert_eq!(
            [(); 3].map(|()| account.admit(job, now)),
            [Ok(()), Ok(()), Err(Skip::NotesUnused)]
        );
        assert_eq!(
            account.admit(
                DueJob {
                    is_growing: true,
                    ..job
                },
                now
            ),
            Ok(())
        );
        assert_eq!(
            [(); 2].map(|()| account.admit(job, now + RETRY_PAUSE)),
            [Ok(()), Err(Skip::NotesUnused)]
        );
        account.notes_were_used();
        assert_eq!(account.admit(job, now), Ok(()));
        assert_eq!(
            account.admit(
                DueJob {
                    tokens: 1001,
                    ..job
                },
                now
            ),
            Err(Skip::OverAllowance)
        );
    }
}
