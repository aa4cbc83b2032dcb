//! How much of its log a server has kept, and for how long it keeps it.

use std::sync::Arc;
use std::time::Duration;

use super::continuity::purged;
use super::{Inspector, Server};
use crate::model::{Fault, GtidSet, Place, Position};

pub(crate) struct KeptLog {
    pub retention: Option<Duration>,
    /// The number of the oldest file.
    first_file: u64,
    /// What was logged before that file.
    purged: GtidSet,
}

impl KeptLog {
    /// Whether a start from this position on this server would find its way purged.
    pub(crate) fn is_purged_after(&self, position: &Position) -> bool {
        position.place.file_number() < self.first_file
            && (position.gtids.as_ref()).is_none_or(|read| !read.covers(&self.purged))
    }
}

impl Inspector {
    /// It may be a few seconds old, if other pipelines ask too.
    pub(crate) async fn kept_log(&mut self) -> Result<Arc<KeptLog>, Fault> {
        let server = self.server.clone();
        if let Some(kept) = self.borrower.as_ref().and_then(|it| it.kept_log(&server)) {
            return Ok(kept);
        }
        let connection = self.connection_at_once().await?;
        let retention = Server::inspect(connection).await?.retention();
        let files = server.log_files(connection).await?;
        let purged = match server.uses_gtids() {
            true => purged(&server, connection, &files).await?,
            false => GtidSet::default(),
        };
        let first_file = files.first().map_or(0, Place::file_number);
        let kept = Arc::new(KeptLog { retention, first_file, purged });
        self.borrower.iter().for_each(|it| it.note_kept_log(&server, &kept));
        Ok(kept)
    }
}
