//! Asks MySQL whether a pipeline is running.

use std::time::{Duration, Instant};

use crate::config::Pipeline;
use crate::model::Fault;
use crate::mysql::{Endpoint, SHARED_READER, Server};

/// A server lists a reader that has gone until a heartbeat to it fails.
const LISTED_AFTER_DEATH: Duration = Duration::from_secs(5);

/// Whether any of its hosts has it as a reader. Unknown if one cannot tell and no other has.
pub(crate) async fn is_running(config: &Pipeline) -> Option<bool> {
    let mut answer = Some(false);
    for endpoint in Endpoint::all(&config.mysql) {
        match is_read(&endpoint, config).await.ok().flatten() {
            Some(true) => return Some(true),
            Some(false) => {}
            None => answer = None,
        }
    }
    answer
}

/// The same, but it takes the time to tell a pipeline that runs from one that has just ended.
pub(super) async fn is_still_running(config: &Pipeline) -> Option<bool> {
    let began = Instant::now();
    while is_running(config).await? {
        if began.elapsed() > LISTED_AFTER_DEATH {
            return Some(true);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Some(false)
}

/// The server lists one reader for each `server_id`, which pipelines may share. One that runs on a
/// shared reader holds a lock instead.
async fn is_read(endpoint: &Endpoint, config: &Pipeline) -> Result<Option<bool>, Fault> {
    let mut connection = endpoint.connect().await?;
    let server = Server::inspect(&mut connection).await?;
    let has_lock = server.has_lock_of(&mut connection, &config.identity).await?;
    let readers = server.readers(&mut connection).await?;
    connection.close().await;
    let Some(readers) = readers else { return Ok(has_lock.filter(|&is_held| is_held)) };
    let lists = |host: &str| readers.iter().any(|(_, name)| name == host);
    let is_seen = has_lock == Some(true) || lists(&config.identity.replica_name());
    let may_be_hidden = readers.iter().any(|(id, _)| *id == config.mysql.server_id)
        || has_lock.is_none() && lists(SHARED_READER);
    Ok((is_seen || !may_be_hidden).then_some(is_seen))
}
