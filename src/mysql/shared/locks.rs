//! Shows on the server which pipelines run on a shared reader, whose name is none of theirs.
//!
//! One session holds a named lock for each. It ends with the process, as a replica's entry does.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use mysql_async::Row;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::identity::Identity;
use crate::model::Fault;
use crate::mysql::{Connection, Server, connection};
use crate::threads::spawn_pipeline;

/// How often the session shows that it lives, and tries for the locks that another copy still has.
const INTERVAL: Duration = Duration::from_secs(2);
/// The server ends the session of a machine that has died after so many seconds.
const WAIT_TIMEOUT: u32 = 30;

type Names = BTreeSet<String>;

pub(super) struct NamedLocks {
    wanted: watch::Sender<Names>,
    tried: watch::Receiver<Names>,
}

pub(super) struct HeldLock(watch::Sender<Names>, String);

impl NamedLocks {
    pub(super) fn on(server: &Server) -> Result<Self, Fault> {
        let ((wanted, mut wishes), (tries, tried)) =
            (watch::channel(Names::new()), watch::channel(Names::new()));
        let server = server.clone();
        spawn_pipeline(async move || {
            let keeping = async {
                loop {
                    let Err(fault) = keep(&server, &mut wishes, &tries).await;
                    tracing::debug!("the pipelines' locks cannot be held now: {}", fault.what);
                    tries.send_replace(wishes.borrow().clone());
                    sleep(INTERVAL).await;
                }
            };
            tokio::select! { () = tries.closed() => {}, () = keeping => {} }
        })?;
        Ok(Self { wanted, tried })
    }

    pub(super) fn hold(&self, identity: &Identity) -> HeldLock {
        self.wanted.send_modify(|names| _ = names.insert(lock_name(identity)));
        HeldLock(self.wanted.clone(), lock_name(identity))
    }

    /// So that a pipeline that is ready shows as running. It reads the log without its lock too.
    pub(super) async fn await_holding(&self, identity: &Identity) {
        let (mut tried, name) = (self.tried.clone(), lock_name(identity));
        let _ = timeout(INTERVAL, tried.wait_for(|names| names.contains(&name))).await;
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.0.send_modify(|names| _ = names.remove(&self.1));
    }
}

async fn keep(
    server: &Server,
    wishes: &mut watch::Receiver<Names>,
    tries: &watch::Sender<Names>,
) -> Result<Infallible, Fault> {
    let mut connection = server.connect().await?;
    connection.run(&format!("SET wait_timeout = {WAIT_TIMEOUT}")).await?;
    let mut held = Names::new();
    loop {
        let wanted = wishes.borrow_and_update().clone();
        let missing = Vec::from_iter(wanted.difference(&held).cloned());
        let unwanted = held.extract_if(.., |name| !wanted.contains(name));
        let statements = (missing.iter().map(|name| format!("SELECT GET_LOCK('{name}', 0)")))
            .chain(unwanted.map(|name| format!("DO RELEASE_LOCK('{name}')")))
            .chain(["DO 0".to_owned()]);
        let statements = Vec::from_iter(statements);
        let answers = connection.rows_of_each(&statements, connection::Locks::Awaited).await?;
        for (name, answer) in missing.into_iter().zip(answers) {
            let is_granted = |row: &Row| matches!(row.get_opt(0), Some(Ok(1)));
            // Galera has no such locks, and is not asked again.
            if answer.ok().is_none_or(|rows| rows.iter().any(is_granted)) {
                held.insert(name);
            }
        }
        tries.send_replace(wanted);
        if let Ok(Err(_)) = timeout(INTERVAL, wishes.changed()).await {
            return std::future::pending().await;
        }
    }
}

fn lock_name(identity: &Identity) -> String {
    format!("binwake-{}", identity.replica_uuid())
}

impl Server {
    /// Whether the pipeline runs on a shared reader, or `None` if the server cannot tell.
    pub(crate) async fn has_lock_of(
        &self,
        connection: &mut Connection,
        identity: &Identity,
    ) -> Result<Option<bool>, Fault> {
        let query = format!("SELECT 1 FROM DUAL WHERE IS_USED_LOCK('{}')", lock_name(identity));
        let rows = connection.try_look(&query, connection::Locks::Awaited).await?;
        Ok(rows.ok().map(|rows| !rows.is_empty()).filter(|&is_held| is_held || !self.is_galera()))
    }
}
