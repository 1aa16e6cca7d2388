//! Reads, each kind with its own deadline and connections.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::{Access, within};
use crate::db::{Reader, Row, Statement};

impl Access {
    /// For a chat request. After one failure, requests skip the store until it is back.
    pub(in crate::state) async fn urgent<T: DeserializeOwned>(
        &self,
        statement: Statement,
    ) -> Result<Vec<T>> {
        let health = &self.health;
        health.ensure_up()?;
        let answers_before = health.answers.load(Relaxed);
        let query = Box::pin(self.database.query(statement, Reader::Chat));
        let error = match within(self.request_deadline, query).await {
            Ok(rows) => {
                health.answers.fetch_add(1, Relaxed);
                return typed(rows);
            }
            Err(error) => error,
        };
        // A store that has answered others meanwhile is only busy.
        let is_lost = health.answers.load(Relaxed) == answers_before;
        if is_lost && health.is_up.swap(false, Relaxed) {
            self.note_failure(&error, "the store failed; requests go through without it");
            health.went_down.notify_one();
        }
        Err(error)
    }

    /// For a chat request's look-up. A slow index costs the memory, and says nothing of the rest of
    /// the store.
    pub(in crate::state) async fn search<T: DeserializeOwned>(
        &self,
        statement: Statement,
    ) -> Result<Vec<T>> {
        let query = self.patient(self.database.query(statement, Reader::Search));
        typed(within(self.request_deadline, query).await?)
    }

    /// For all that no chat request waits for.
    pub(in crate::state) async fn read<T: DeserializeOwned>(
        &self,
        statement: Statement,
    ) -> Result<Vec<T>> {
        typed(self.rows(statement).await?)
    }

    pub(in crate::state) async fn rows(&self, statement: Statement) -> Result<Vec<Row>> {
        self.patient(self.database.query(statement, Reader::Browser))
            .await
    }
}

fn typed<T: DeserializeOwned>(rows: Vec<Row>) -> Result<Vec<T>> {
    Ok(rows.into_iter().map(Row::read).collect::<Result<_, _>>()?)
}
