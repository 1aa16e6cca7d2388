//! The right to run a job, which one replica has at a time.

use std::sync::Arc;
use std::time::Duration;

use crate::db::{Durability, sql};
use crate::model::Digest;
use crate::state::access::{Access, now};

pub struct Leases(pub Arc<Access>);

impl Leases {
    /// Takes or renews a lease. Without a shared store, or with a broken one, it is always granted.
    pub async fn claim(&self, name: &str, holder: Digest, time: Duration) -> bool {
        let text = "INSERT INTO leases VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET \
            holder = $2, expires = $3 WHERE leases.holder = $2 OR leases.expires < $4";
        let claim = sql!(text, name, holder, now() + time.as_millis() as i64, now());
        !self.0.is_shared()
            || self
                .0
                .write(vec![claim], Durability::Written)
                .await
                .map_or(true, |changed| changed == [1])
    }
}
