//! The token that RDS and Aurora take in place of a password.

use std::time::Duration;

use super::{AwsIdentity, Presign, Token, aws_region};
use crate::config::{Address, AwsIam};
use crate::model::Fault;

/// The longest that RDS allows. It matters only while logging in.
const LIFE: Duration = Duration::from_secs(900);

/// Signed anew at each call.
pub(crate) fn rds_token(iam: &AwsIam, server: &Address, user: &str) -> Result<Token, Fault> {
    let server = iam.host.as_ref().unwrap_or(server);
    let region = iam.region.clone().or_else(|| aws_region(&server.host)).ok_or_else(|| {
        let what = format!("neither the name {} nor AWS_REGION tells a region", server.host);
        Fault::invalid(what, "set [mysql] aws_region, as in \"eu-west-1\"")
    })?;
    with_request(server, user, &region, |request| identity(iam).presign(request))
}

/// For when the server has turned a token down.
pub(crate) fn forget_rds_credentials(iam: &AwsIam) {
    identity(iam).forget_credentials();
}

fn identity(iam: &AwsIam) -> AwsIdentity {
    AwsIdentity { profile: iam.profile.clone(), ..AwsIdentity::default() }
}

fn with_request<T>(
    server: &Address,
    user: &str,
    region: &str,
    sign: impl FnOnce(&Presign) -> T,
) -> T {
    let host = &server.to_string().to_lowercase();
    let query = &[("Action", "connect"), ("DBUser", user)];
    sign(&Presign { service: "rds-db", region, host, query, life: LIFE })
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use reqsign_aws_v4::Credential;

    use super::*;

    /// The signatures are those of `generate_db_auth_token` in botocore 1.43, at 2026-01-02 03:04:05.
    #[test]
    fn a_token_is_signed_as_by_awss_own_library() {
        let token = |host: &str, user, region, session: Option<&str>| {
            let credential = Credential {
                access_key_id: "AKIDEXAMPLE".into(),
                secret_access_key: "s3cret/key".into(),
                session_token: session.map(Into::into),
                expires_in: None,
            };
            let now = UNIX_EPOCH + Duration::from_secs(1_767_323_045);
            let server = Address { host: host.into(), port: 3306 };
            with_request(&server, user, region, |it| it.signed(&credential, now).unwrap())
        };
        assert_eq!(
            token("shop.cluster-c1.eu-west-1.rds.amazonaws.com", "cdc", "eu-west-1", None),
            "shop.cluster-c1.eu-west-1.rds.amazonaws.com:3306/?Action=connect&DBUser=cdc\
             &X-Amz-Algorithm=AWS4-HMAC-SHA256\
             &X-Amz-Credential=AKIDEXAMPLE%2F20260102%2Feu-west-1%2Frds-db%2Faws4_request\
             &X-Amz-Date=20260102T030405Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
             &X-Amz-Signature=7ae3a4713d5bad12d37a5552773aa5e1a8904ce97741d449e4f871321f274898"
        );
        let odd = token("DB.example.com", "c d+c@é", "us-gov-west-1", Some("to/ken+="));
        assert!(
            odd.ends_with("=97770641dce8f1bd1212397556d11b4a851d4879c5c481313462cf558959cfc7"),
            "{odd}"
        );
    }
}
