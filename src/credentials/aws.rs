//! Finds AWS credentials where AWS's own libraries look for them.
//!
//! The first place that is set up decides. If it fails, no later one is tried: a pod whose role
//! is refused must not go on as its node.

use std::error::Error as _;
use std::time::{Duration, SystemTime};

use futures_executor::block_on;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, ProcessCredentialProvider, RequestSigner, SharedConfig,
    StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, ProvideCredentialDyn, Signer};

use super::aws_context::context;
use super::cache::Cache;
use super::{Presign, Token, http};
use crate::model::{Cause, Fault};

static CREDENTIALS: Cache<AwsIdentity, Credential> = Cache::new();

/// For keys that tell no end. Those in a file may be rotated.
const ASSUMED_LIFE: Duration = Duration::from_secs(600);

/// Whom to sign as. The default is the usual chain. Not `Debug`: it may hold a key.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct AwsIdentity {
    /// In place of the chain: an access key's id, its secret, and a session token.
    pub key: Option<(String, String, Option<String>)>,
    /// In place of the chain.
    pub profile: Option<String>,
    /// Assumed with the credentials that were found.
    pub role: Option<AwsRole>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct AwsRole {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    /// By default, that of the service.
    pub sts_region: Option<String>,
}

impl AwsIdentity {
    /// The presigned URL, without `https://`. It ends with the credentials, if they end first.
    pub(crate) fn presign(&self, request: &Presign) -> Result<Token, Fault> {
        let credential = CREDENTIALS.get(self, SystemTime::now, || {
            let credential = self.fetch(request.region)?;
            let ends = credential.expires_in.map(|end| end.as_system_time());
            Ok((credential, ends.unwrap_or(SystemTime::now() + ASSUMED_LIFE)))
        })?;
        let now = SystemTime::now();
        let end = credential.expires_in.map(|end| end.as_system_time());
        let left = end.and_then(|end| end.duration_since(now).ok());
        let life = left.map_or(request.life, |left| left.min(request.life));
        let url = request.signed(&credential, now).map_err(|error| fault("a signature", &error))?;
        Token::new(&url, Some(life)).ok_or_else(|| {
            Fault::invalid(format!("cannot sign for the host {}", request.host), "correct its name")
        })
    }

    /// For when a server has turned a signature down.
    pub(crate) fn forget_credentials(&self) {
        CREDENTIALS.forget(self);
    }

    fn fetch(&self, region: &str) -> Result<Credential, Fault> {
        let context = context(Some(region));
        let found = self.find(&context)?;
        let Some(role) = &self.role else { return Ok(found) };
        let region = role.sts_region.as_deref().unwrap_or(region);
        let mut key = StaticCredentialProvider::new(&found.access_key_id, &found.secret_access_key);
        if let Some(token) = &found.session_token {
            key = key.with_session_token(token);
        }
        let signer = Signer::new(context.clone(), key, RequestSigner::new("sts", region));
        let mut sts = AssumeRoleCredentialProvider::new(role.arn.clone(), signer)
            .with_role_session_name(role.session_name.as_deref().unwrap_or("binwake").into())
            .with_region(region.into())
            .with_regional_sts_endpoint();
        if let Some(id) = &role.external_id {
            sts = sts.with_external_id(id.clone());
        }
        block_on(sts.provide_credential(&context))
            .and_then(|assumed| assumed.ok_or_else(|| Error::unexpected("STS gave none")))
            .map_err(|error| fault(&format!("credentials for the role {}", role.arn), &error))
    }

    fn find(&self, context: &Context) -> Result<Credential, Fault> {
        if let Some((access_key_id, secret_access_key, session_token)) = self.key.clone() {
            let expires_in = None;
            return Ok(Credential { access_key_id, secret_access_key, session_token, expires_in });
        }
        let mut profile = DefaultCredentialProvider::builder().no_env().no_web_identity();
        let mut process = ProcessCredentialProvider::new();
        if let Some(name) = &self.profile {
            (profile, process) = (profile.with_profile(name), process.with_profile(name));
        }
        let profile = profile.no_process().no_ecs().no_imds().build();
        let session = context.env_var("AWS_ROLE_SESSION_NAME").unwrap_or("binwake".into());
        let web = AssumeRoleWithWebIdentityCredentialProvider::new();
        let chain: [(&str, &dyn ProvideCredentialDyn<Credential = Credential>); 6] = [
            ("the environment", &EnvCredentialProvider::new()),
            ("the web identity", &web.with_role_session_name(session)),
            ("the profile", &profile),
            ("the profile's credential_process", &process),
            ("the container's endpoint", &ECSCredentialProvider::new()),
            ("the instance metadata", &IMDSv2CredentialProvider::new()),
        ];
        for (place, provider) in if self.profile.is_some() { &chain[2..4] } else { &chain } {
            match block_on(provider.provide_credential_dyn(context)) {
                Ok(None) => {}
                Ok(Some(credential)) => return Ok(credential),
                Err(error) => return Err(fault(&format!("credentials from {place}"), &error)),
            }
        }
        Err(match &self.profile {
            Some(name) => Fault::refused(
                format!("the AWS profile `{name}` is missing, or has no credentials"),
                "add it to ~/.aws/credentials, or to the file that AWS_SHARED_CREDENTIALS_FILE names",
            ),
            None => Fault::refused("found no AWS credentials", GIVE_CREDENTIALS),
        })
    }
}

const GIVE_CREDENTIALS: &str = "give this pod, task or instance an IAM role, or set AWS_PROFILE, \
    or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

fn fault(wanted: &str, error: &Error) -> Fault {
    let causes =
        std::iter::successors(error.source(), |cause| Some(*cause).and_then(|it| it.source()));
    let reason = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
    Fault::new(
        if error.is_retryable() { Cause::Unavailable } else { Cause::Refused },
        format!("cannot get AWS {wanted}: {}", http::quote(&reason, &[])),
        format!("{GIVE_CREDENTIALS}. A role must trust whoever assumes it"),
    )
}

/// The region in the name of one of AWS's hosts, or else that of `AWS_REGION`,
/// `AWS_DEFAULT_REGION` or the profile.
pub(crate) fn aws_region(host: &str) -> Option<String> {
    let configured = || block_on(SharedConfig::new().resolve_region(&context(None))).ok()?;
    region_in(host).or_else(configured)
}

pub(super) fn region_in(host: &str) -> Option<String> {
    let is_region = |label: &&str| {
        let parts = Vec::from_iter(label.split('-'));
        matches!(parts[..], [area, _, .., n] if area.len() <= 4 && n.parse::<u8>().is_ok())
    };
    let host = host.to_ascii_lowercase();
    let (name, _) = host.split_once(".amazonaws.").or_else(|| host.split_once(".api.aws"))?;
    name.rsplit('.').take(2).find(is_region).map(Into::into)
}
