//! Which servers weir trusts, and how it proves itself to one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

/// The system's roots, and those in `ca_file`.
pub fn roots(ca_file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
        .add_parsable_certificates(ca_file.map(certificates).transpose().context("key `ca_file`")?.unwrap_or_default());
    Ok(roots)
}

pub fn client_config(roots: RootCertStore) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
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
    let private = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())
        .ok()
        .with_context(|| format!("{} holds no key; it must be in PEM form, without a passphrase", key.display()))?;
    // Not `from_der`, which would refuse a certificate of version 1.
    let identity =
        CertifiedKey::new(certificates(certificate)?, config.crypto_provider().key_provider.load_private_key(private)?);
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(())
}
