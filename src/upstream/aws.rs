//! Signing calls to Bedrock with a route's own AWS credentials.

use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Uri};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::headers;
use crate::json::Object;

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);
/// How long credentials that name no expiry are used before the command runs again.
const USUAL_LIFETIME: Duration = Duration::from_secs(900);
const COMMAND_TIME: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Signer {
    region: String,
    /// Prints credentials as AWS's `credential_process` does. Empty to take them from the usual
    /// variables.
    command: Vec<String>,
    latest: Mutex<Option<Credentials>>,
}

/// Whether a client has signed its request.
pub fn is_signed(headers: &HeaderMap) -> bool {
    headers
        .get(AUTHORIZATION)
        .is_some_and(|value| value.as_bytes().starts_with(b"AWS4-"))
}

pub fn in_variables() -> Option<Credentials> {
    Some(Credentials::new(
        variable("AWS_ACCESS_KEY_ID")?,
        variable("AWS_SECRET_ACCESS_KEY")?,
        variable("AWS_SESSION_TOKEN"),
        None,
        "weir",
    ))
}

impl Signer {
    pub fn new(region: String, command: Vec<String>) -> Self {
        Self {
            region,
            command,
            latest: Mutex::default(),
        }
    }

    /// Replaces the client's credential and its signature.
    pub async fn sign(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &mut HeaderMap,
        body: &[u8],
    ) -> Result<()> {
        let identity = tokio::time::timeout(COMMAND_TIME, self.credentials())
            .await
            .context("`aws.credentials_command` does not end")??
            .into();
        headers::remove_credentials(headers);
        for name in ["x-amz-date", "x-amz-security-token", "x-amz-content-sha256"] {
            headers.remove(name);
        }
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("bedrock")
            .time(SystemTime::now());
        let parameters = parameters
            .settings(SigningSettings::default())
            .build()?
            .into();
        let covered = headers
            .iter()
            .filter(|(name, _)| *name == CONTENT_TYPE || name.as_str().starts_with("x-amz"));
        let covered =
            covered.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let request = SignableRequest::new(
            method.as_str(),
            uri.to_string(),
            covered,
            SignableBody::Bytes(body),
        )?;
        let (instructions, _signature) = sign(request, &parameters)?.into_parts();
        let (signed_headers, _query) = instructions.into_parts();
        for header in signed_headers {
            let mut value = HeaderValue::try_from(header.value())?;
            value.set_sensitive(true);
            headers.insert(header.name(), value);
        }
        Ok(())
    }

    async fn credentials(&self) -> Result<Credentials> {
        let Some((program, arguments)) = self.command.split_first() else {
            return in_variables()
                .context("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set");
        };
        let mut latest = self.latest.lock().await;
        if let Some(known) = latest
            .as_ref()
            .filter(|known| known.expiry() > Some(SystemTime::now() + MARGIN))
        {
            return Ok(known.clone());
        }
        let fresh = from_command(program, arguments).await?;
        *latest = Some(fresh.clone());
        Ok(fresh)
    }
}

async fn from_command(program: &str, arguments: &[String]) -> Result<Credentials> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    let output = tokio::task::spawn_blocking(move || command.output())
        .await?
        .context("cannot run `aws.credentials_command`")?;
    // The output may hold a secret, so no error quotes it.
    ensure!(
        output.status.success(),
        "`aws.credentials_command` ended with {}",
        output.status
    );
    let printed = String::from_utf8_lossy(&output.stdout);
    let printed = Object::of(&printed);
    let keys = printed
        .string("AccessKeyId")
        .zip(printed.string("SecretAccessKey"));
    let (id, secret) =
        keys.context("`aws.credentials_command` printed no AccessKeyId and SecretAccessKey")?;
    let expiry = match printed.text("Expiration").parse::<Timestamp>() {
        Ok(at) => SystemTime::UNIX_EPOCH + Duration::from_secs(at.as_second().max(0) as u64),
        Err(_) => SystemTime::now() + USUAL_LIFETIME,
    };
    let token = printed.string("SessionToken");
    Ok(Credentials::new(id, secret, token, Some(expiry), "weir"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
