//! The headers that tell the registry who we are. Their secrets are read anew for each request.

use crate::config::{RegistrySettings, TokenSource};
use crate::credentials::{OidcClient, Token};
use crate::model::{Fault, Symptom};
use crate::tls::Tls;

#[derive(Default)]
pub(super) struct RegistryLogin {
    pub headers: Vec<(&'static str, String)>,
    /// What a careless registry could repeat in its answer.
    pub secrets: Vec<String>,
    issuer: Option<OidcClient>,
}

impl RegistryLogin {
    /// `tls` is the registry's.
    pub(super) fn of(settings: &RegistrySettings, tls: &Tls) -> Result<Self, Fault> {
        let mut login = Self::default();
        if let Some(user) = &settings.user {
            let password = settings.password.reveal()?;
            let token = base64_simd::STANDARD.encode_to_string(format!("{user}:{password}"));
            login.headers.push(("Authorization", format!("Basic {token}")));
            login.secrets = vec![token, password];
        }
        if let Some(bearer) = &settings.bearer {
            let token = login.token(&bearer.source, tls);
            let token = token.map_err(|fault| fault.with(Symptom::RegistryLoginRefused))?;
            login.headers.push(("Authorization", format!("Bearer {}", token.reveal())));
            login.headers.extend(bearer.headers.iter().cloned());
            login.secrets.push(token.reveal().into());
        }
        Ok(login)
    }

    fn token(&mut self, source: &TokenSource, tls: &Tls) -> Result<Token, Fault> {
        match source {
            TokenSource::Given(token) => {
                Token::new(token.reveal()?.trim(), None).ok_or_else(|| {
                    let fix = "give the token alone, with no JSON and no `Bearer` around it";
                    Fault::refused("[registry] token holds no token", fix)
                })
            }
            TokenSource::Endpoint { url, client_id, client_secret, scope, authorities } => {
                const AUTHORITIES: &str = "[registry] token_ssl_ca";
                let own = authorities.as_ref().map(|path| tls.trusting_only(AUTHORITIES, path));
                let issuer = OidcClient {
                    url: url.reveal()?.trim().into(),
                    id: client_id.clone(),
                    secret: client_secret.reveal()?,
                    scope: scope.clone(),
                    audience: None,
                    tls: own.transpose()?.unwrap_or_else(|| tls.clone()),
                    settings: [
                        "[registry] token_url",
                        "[registry] client_id",
                        "client_secret",
                        AUTHORITIES,
                    ],
                };
                self.issuer.insert(issuer).token()
            }
        }
    }

    /// A token may be revoked before its end, so the next request gets a new one.
    pub(super) fn note_refusal(&self) {
        self.issuer.iter().for_each(OidcClient::forget_token);
    }
}

/// Who was refused, and what to check.
pub(super) fn refusal(settings: &RegistrySettings, what: &str, path: &str) -> Fault {
    const RIGHTS: &str = "read and write the subject";
    match (&settings.user, settings.bearer.as_ref().map(|it| &it.source)) {
        (Some(user), _) => Fault::refused(
            format!("{what} to user {user} for {path}"),
            format!(
                "check [registry] user and password, and let that user {RIGHTS}{}",
                settings.password.doubts()
            ),
        ),
        (_, Some(TokenSource::Given(_))) => Fault::refused(
            format!("{what} to the token for {path}"),
            format!("check that [registry] token has not ended, and let its holder {RIGHTS}"),
        ),
        (_, Some(TokenSource::Endpoint { client_id, .. })) => Fault::refused(
            format!("{what} to the token of client {client_id} for {path}"),
            format!(
                "check [registry] scope and that the registry trusts the token's issuer, and let \
                 that client {RIGHTS}. Confluent Cloud also needs logical_cluster and identity_pool"
            ),
        ),
        (None, None) => Fault::refused(
            format!("{what} for {path}, and no user is set"),
            "set [registry] user and password, or token, or token_url",
        ),
    }
}
