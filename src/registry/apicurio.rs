//! Apicurio's global ids, which only its own API knows. Each version of each subject has one.

use super::client::RegistryClient;
use crate::config::RegistrySettings;
use crate::model::Fault;

pub(super) struct GlobalIds(RegistryClient);

impl GlobalIds {
    /// `None` unless records have such ids.
    pub(super) fn open(settings: &RegistrySettings) -> Result<Option<Self>, Fault> {
        let open =
            |urls| RegistryClient::new(&RegistrySettings { urls, ..settings.clone() }).map(Self);
        settings.global_id_urls.clone().map(open).transpose()
    }

    pub(super) fn of(&self, subject: &str, version: u64) -> Result<u32, Fault> {
        let path = format!("/groups/default/artifacts/{subject}/versions/{version}/meta");
        let answer = self.0.request(&path, None)?;
        let id = answer.body["globalId"].as_u64().and_then(|id| id.try_into().ok());
        id.ok_or_else(|| {
            answer.unexpected(&format!("the request for the global id of subject {subject}"))
        })
    }

    pub(super) fn schema(&self, id: u32) -> Result<Option<String>, Fault> {
        let answer = self.0.request(&format!("/ids/globalIds/{id}?dereference=true"), None)?;
        match answer.status {
            200 => Ok(Some(answer.body.to_string())),
            404 => Ok(None),
            _ => Err(answer.unexpected(&format!("the request for schema {id}"))),
        }
    }
}
