//! Which servers weir trusts, and how it proves itself to a server or to its clients.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error, InconsistentKeys, RootCertStore, ServerConfig};

/// The system's roots, and those in `ca_file`.
pub fn roots(ca_file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
        .add_parsable_certificates(ca_file.map(certificates).transpose().context("key `ca_file`")?.unwrap_or_default());
    Ok(roots)
}

pub fn client_config(roots: RootCertStore) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()));
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem(file)?.as_bytes()).flatten().collect();
    ensure!(!all.is_empty(), "{} holds no certificate; it must be in PEM form", file.display());
    Ok(all)
}

fn pem(file: &Path) -> Result<String> {
    crate::files::read_text(file).map_err(anyhow::Error::msg)
}

/// Has `config` show this certificate to a server that asks for one.
pub fn present(config: &mut ClientConfig, certificate: &Path, key: &Path) -> Result<()> {
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity(certificate, key)?));
    Ok(())
}

fn identity(certificate: &Path, key: &Path) -> Result<CertifiedKey> {
    let private = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())
        .ok()
        .with_context(|| format!("{} holds no key; it must be in PEM form, without a passphrase", key.display()))?;
    // Not `from_der`, which would refuse a certificate of version 1.
    let identity =
        CertifiedKey::new(certificates(certificate)?, default_provider().key_provider.load_private_key(private)?);
    let is_anothers = identity.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch));
    ensure!(!is_anothers, "{} is not the key of the first certificate in {}", key.display(), certificate.display());
    Ok(identity)
}

/// `files` are the certificate and its key.
pub fn server_config(files: [PathBuf; 2]) -> Result<ServerConfig> {
    let read = versions(&files);
    let latest = Mutex::new(Latest { read, tried: read, identity: Arc::new(identity(&files[0], &files[1])?) });
    let builder =
        ServerConfig::builder_with_provider(Arc::new(default_provider())).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_cert_resolver(Arc::new(Renewing { files, latest })))
}

type Versions = [Option<(SystemTime, u64)>; 2];

fn versions(files: &[PathBuf; 2]) -> Versions {
    files.each_ref().map(|file| file.metadata().and_then(|about| Ok((about.modified()?, about.len()))).ok())
}

/// Looks at the files in each handshake, which takes far longer than that.
#[derive(Debug)]
struct Renewing {
    files: [PathBuf; 2],
    latest: Mutex<Latest>,
}

#[derive(Debug)]
struct Latest {
    identity: Arc<CertifiedKey>,
    read: Versions,
    /// A failure is logged once, and tried again, since a file's rights may change without its version.
    tried: Versions,
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (now, mut latest) = (versions(&self.files), self.latest.lock());
        if latest.read != now {
            let is_news = std::mem::replace(&mut latest.tried, now) != now;
            match identity(&self.files[0], &self.files[1]) {
                Ok(renewed) => {
                    (latest.identity, latest.read) = (Arc::new(renewed), now);
                    tracing::info!("the certificate is renewed");
                }
                Err(error) if is_news => tracing::warn!("the old certificate stays in force: {error:#}"),
                Err(_) => {}
            }
        }
        Some(latest.identity.clone())
    }
}
