//! Credentials that end and are fetched again: OAuth tokens, and AWS's keys with what they sign.
//!
//! Each call may block on a request. What is fetched is kept for the whole process, so pipelines
//! with the same settings share it. A fault is `Unavailable` if asking again may help, and never
//! shows a secret.

mod aws;
mod aws_context;
mod cache;
mod http;
mod oidc;
mod presign;
mod rds;
#[cfg(test)]
mod tests;
mod token;

pub(crate) use aws::{AwsIdentity, AwsRole, aws_region};
pub(crate) use oidc::OidcClient;
pub(crate) use presign::Presign;
pub(crate) use rds::{forget_rds_credentials, rds_token};
pub(crate) use token::Token;
