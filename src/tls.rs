//! Which servers weir trusts, and how it proves itself to one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

/// The system's roots, and those in `ca_file`.
pub fn client_config(ca_file: Option<&Path>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = ca_file {
        let pem = crate::files::read_text(file).map_err(anyhow::Error::msg).context("key `ca_file`")?;
        let (added, _) = roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        ensure!(added > 0, "key `ca_file`: {} holds no certificate; it must be in PEM form", file.display());
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

/// Has `config` show this certificate to a server that asks for one.
pub fn present(config: &mut ClientConfig, certificate: &Path, key: &Path) -> Result<()> {
    let pem = |file: &Path| crate::files::read_text(file).map_err(anyhow::Error::msg);
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem(certificate)?.as_bytes()).flatten().collect();
    ensure!(!chain.is_empty(), "{} holds no certificate; it must be in PEM form", certificate.display());
    let private = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())
        .ok()
        .with_context(|| format!("{} holds no key; it must be in PEM form, without a passphrase", key.display()))?;
    let identity = CertifiedKey::from_der(chain, private, config.crypto_provider())?;
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(())
}
