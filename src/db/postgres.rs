//! The shared store. Its URL reads as libpq's does, `sslmode` and `sslrootcert` included.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use deadpool_postgres::{Manager, Object, Pool};
use futures_util::future::try_join_all;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};

use crate::db::{MIGRATIONS, Row, Statement, Value, pending_migrations};
use crate::tls;

const CONNECTIONS: usize = 8;

pub struct Postgres {
    pool: Pool,
}

impl Postgres {
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let option = |name: &str| {
            form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let others: Vec<&str> = query
            .split('&')
            .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="))
            .collect();
        let mut config: tokio_postgres::Config =
            format!("{base}?{}", others.join("&")).parse().context("the store's URL is not valid")?;
        let root_file = option("sslrootcert").filter(|file| file != "system").map(PathBuf::from);
        let (mode, verifies) = match option("sslmode").as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, option("sslrootcert").is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            other => bail!("`{other}` is not an sslmode; use disable, prefer, require or verify-full"),
        };
        config.ssl_mode(mode).application_name("weir").connect_timeout(Duration::from_secs(5));
        let mut tls = tls::client_config(root_file.as_deref().or(ca_file))?;
        if !verifies {
            tls.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(
                crypto::aws_lc_rs::default_provider().signature_verification_algorithms,
            )));
        }
        let manager = Manager::new(config, tokio_postgres_rustls::MakeRustlsConnect::new(tls));
        Ok(Self { pool: Pool::builder(manager).max_size(CONNECTIONS).build()? })
    }

    pub async fn migrate(&self) -> Result<()> {
        // After an outage the pooled connections may be dead without knowing it.
        self.pool.retain(|_, _| false);
        let mut lent = self.borrow().await?;
        let transaction = lent.client()?.transaction().await?;
        // Replicas that start together migrate one after the other. The number is "weir" in ASCII.
        transaction.batch_execute("SELECT pg_advisory_xact_lock(2003134834); CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL)").await?;
        let version: i64 =
            transaction.query_one("SELECT COALESCE(MAX(version), 0) FROM schema_version", &[]).await?.try_get(0)?;
        for migration in pending_migrations(version)? {
            transaction.batch_execute(migration).await?;
        }
        if version < MIGRATIONS.len() as i64 {
            transaction.execute("INSERT INTO schema_version VALUES ($1)", &[&(MIGRATIONS.len() as i64)]).await?;
        }
        transaction.commit().await?;
        lent.give_back(())
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        let mut lent = self.borrow().await?;
        let client = lent.client()?;
        let prepared = client.prepare_typed_cached(&statement.sql, &types(&statement)).await?;
        let rows = client.query(&prepared, &parameters(&statement)).await?;
        lent.give_back(rows.iter().map(row).collect::<Result<_>>()?)
    }

    pub async fn transact(&self, statements: Vec<Statement>) -> Result<Vec<u64>> {
        let mut lent = self.borrow().await?;
        let transaction = lent.client()?.transaction().await?;
        let mut changed = Vec::new();
        for run in statements.chunk_by(|a, b| a.sql == b.sql) {
            let prepared = transaction.prepare_typed_cached(&run[0].sql, &types(&run[0])).await?;
            let bound: Vec<_> = run.iter().map(parameters).collect();
            changed
                .extend(try_join_all(bound.iter().map(|parameters| transaction.execute(&prepared, parameters))).await?);
        }
        transaction.commit().await?;
        lent.give_back(changed)
    }

    async fn borrow(&self) -> Result<Lent> {
        Ok(Lent(Some(self.pool.get().await?)))
    }
}

/// A connection that returns to the pool only after success, so that one left hanging is not lent again.
struct Lent(Option<Object>);

impl Lent {
    fn client(&mut self) -> Result<&mut Object> {
        self.0.as_mut().context("the connection was given back")
    }

    fn give_back<T>(mut self, result: T) -> Result<T> {
        self.0 = None;
        Ok(result)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

fn typed(value: &Value) -> (Type, &(dyn ToSql + Sync)) {
    match value {
        Value::Number(number) => (Type::INT8, number),
        Value::Text(text) => (Type::TEXT, text),
        Value::Bytes(bytes) => (Type::BYTEA, bytes),
    }
}

fn types(statement: &Statement) -> Vec<Type> {
    statement.parameters.iter().map(|value| typed(value).0).collect()
}

fn parameters(statement: &Statement) -> Vec<&(dyn ToSql + Sync)> {
    statement.parameters.iter().map(|value| typed(value).1).collect()
}

fn row(row: &tokio_postgres::Row) -> Result<Row> {
    let value = |(index, column): (usize, &tokio_postgres::Column)| {
        Ok(match *column.type_() {
            Type::INT8 => Value::Number(row.try_get(index)?),
            Type::BYTEA => Value::Bytes(row.try_get(index)?),
            _ => Value::Text(row.try_get(index)?),
        })
    };
    row.columns().iter().enumerate().map(value).collect()
}

/// Encryption without a check of who answers, which is what `prefer` and `require` mean in libpq.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
