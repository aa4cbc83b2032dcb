//! What the SASL properties mean, for our own connections and for librdkafka's alike.

mod bearer;
#[cfg(feature = "kerberos")]
pub(super) mod kerberos;
mod renewal;
#[cfg(test)]
mod tests;

use secrecy::SecretString;

use crate::config::{SASL_MECHANISMS, is_login_property};
use crate::model::Fault;
pub(super) use bearer::Bearer;
pub(crate) use renewal::Native;
pub(super) use renewal::keep_logged_in;

type Pairs = [(String, String)];

pub(super) enum Login {
    Password {
        mechanism: &'static str,
        user: String,
        password: SecretString,
    },
    /// OAUTHBEARER, which is also how Amazon MSK takes IAM's signatures.
    Bearer(Box<Bearer>),
    #[cfg(feature = "kerberos")]
    Kerberos(kerberos::Kerberos),
}

impl Login {
    /// `None` if the properties ask for no SASL. It fetches nothing yet.
    pub(super) fn new(brokers: &str, properties: &Pairs) -> Result<Option<Self>, Fault> {
        let protocol = trimmed(properties, "security.protocol").unwrap_or_default();
        if !protocol.to_lowercase().starts_with("sasl") {
            return Ok(None);
        }
        let named = trimmed(properties, "sasl.mechanism").unwrap_or_default();
        Ok(Some(match SASL_MECHANISMS.into_iter().find(|known| *known == named) {
            Some("OAUTHBEARER") => Self::Bearer(Bearer::of_oauth(properties)?.into()),
            Some("AWS_MSK_IAM") => Self::Bearer(Bearer::of_iam(brokers, properties)?.into()),
            #[cfg(feature = "kerberos")]
            Some("GSSAPI") => Self::Kerberos(kerberos::Kerberos::new(properties)),
            #[cfg(not(feature = "kerberos"))]
            Some("GSSAPI") => {
                return Err(Fault::invalid(
                    "sasl.mechanism is GSSAPI, and this binwake was built without Kerberos",
                    "use the container image, or add `--features kerberos` to `cargo install`",
                ));
            }
            Some(mechanism) => Self::Password {
                mechanism,
                user: required(properties, "sasl.username")?,
                password: required(properties, "sasl.password")?.into(),
            },
            None => {
                return Err(Fault::invalid(
                    "the Kafka property `sasl.mechanism` names none that binwake has",
                    format!("set it to one of {}", SASL_MECHANISMS.join(", ")),
                ));
            }
        }))
    }

    /// As the broker knows it.
    pub(super) fn mechanism(&self) -> &'static str {
        match self {
            Self::Password { mechanism, .. } => mechanism,
            Self::Bearer(_) => "OAUTHBEARER",
            #[cfg(feature = "kerberos")]
            Self::Kerberos(_) => "GSSAPI",
        }
    }

    /// For when a broker has turned it down: the next attempt fetches its credentials anew.
    pub(super) fn forget(&self) {
        if let Self::Bearer(bearer) = self {
            bearer.forget();
        }
    }
}

/// Takes out what only binwake reads, and adds what librdkafka needs in its place.
pub(super) fn for_librdkafka(login: Option<&Login>, properties: &mut Vec<(String, String)>) {
    properties.retain(|(name, _)| !is_login_property(name) && name != "sasl.mechanism");
    properties.extend(login.map(|login| ("sasl.mechanism".into(), login.mechanism().into())));
    #[cfg(feature = "kerberos")]
    if let Some(Login::Kerberos(kerberos)) = login {
        properties.extend(kerberos.for_librdkafka());
    }
}

/// What to do when a broker turns down a login by this `sasl.mechanism`.
pub(super) fn fix_for(mechanism: &str) -> &'static str {
    match mechanism.trim() {
        "OAUTHBEARER" => {
            "check that the listener offers OAUTHBEARER, and takes this token's issuer, audience \
             and scope: the broker's log says which it does not. Check the properties \
             sasl.oauthbearer.scope and sasl.oauthbearer.extensions, and this machine's clock"
        }
        "AWS_MSK_IAM" => {
            "give this AWS identity kafka-cluster:Connect on the cluster, and use the brokers' \
             port for IAM (9098, or 9198 from outside). Check the property sasl.aws.region, and \
             this machine's clock"
        }
        "GSSAPI" => {
            "check that the listener offers GSSAPI, that the KDC knows each broker as \
             SERVICE/HOST, by the property sasl.kerberos.service.name and the host that the broker \
             advertises, and that libsasl2-modules-gssapi-mit is installed"
        }
        _ => "check the properties sasl.mechanism, sasl.username and sasl.password",
    }
}

fn trimmed(properties: &Pairs, name: &str) -> Option<String> {
    required(properties, name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

fn required(properties: &Pairs, name: &str) -> Result<String, Fault> {
    let found = properties.iter().find(|(key, _)| key == name);
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        Fault::invalid(
            format!("the login to Kafka needs the property `{name}`, which is missing or empty"),
            "set it, or choose another sasl.mechanism",
        )
    })
}
