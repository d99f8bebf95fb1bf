//! Certificates and keys, for servers and for clients.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use rustls_platform_verifier::Verifier;

type Certificates = Vec<CertificateDer<'static>>;

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

pub fn certificates_in(path: &Path) -> Result<Certificates, String> {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    let each = CertificateDer::pem_file_iter(path).map_err(unreadable)?;
    let found: Certificates = each.collect::<Result<_, _>>().map_err(unreadable)?;
    if found.is_empty() {
        return Err(format!("{} holds no certificate in PEM form", path.display()));
    }
    Ok(found)
}

/// Trusts the system's authorities and `own_roots`, or with `None` nobody at all.
pub fn for_clients(own_roots: Option<Certificates>) -> Result<ClientConfig, String> {
    let build = || -> Result<_, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = match own_roots {
            None => builder.with_root_certificates(RootCertStore::empty()),
            Some(roots) => {
                let verifier = Verifier::new_with_extra_roots(roots, provider())?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
        };
        Ok(builder.with_no_client_auth())
    };
    build().map_err(|error| format!("cannot set up TLS: {error}"))
}

pub fn for_a_server(chain: &Path, key: &Path) -> Result<ServerConfig, String> {
    let certificates = certificates_in(chain)?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| {
        format!(
            "cannot read an unencrypted private key in PEM form from {}: {error}",
            key.display()
        )
    })?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret))
        .map_err(|error| {
            let error = explained(&error.to_string());
            format!(
                "{} cannot be served with the key in {}: {error}",
                chain.display(),
                key.display()
            )
        })
}

/// Adds the remedy to an error of rustls, some of which are only the name of a variant.
pub fn explained(error: &str) -> String {
    const REMEDIES: [(&str, &str); 4] = [
        ("UnknownIssuer", "name a private CA with --ca-cert FILE"),
        ("BadSignature", "name the CA that signed it with --ca-cert FILE"),
        (
            "CaUsedAsEndEntity",
            "the server's certificate is marked as a CA; make it with basicConstraints=CA:FALSE",
        ),
        (
            "UnsupportedCertVersion",
            "the certificate has no extensions; make it with a subjectAltName",
        ),
    ];
    let remedy = REMEDIES.iter().find(|(name, _)| error.contains(name));
    remedy.map_or_else(|| error.to_owned(), |(_, remedy)| format!("{error}; {remedy}"))
}
