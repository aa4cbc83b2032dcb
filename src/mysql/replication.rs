//! Whether a server takes changes from others: as a replica, in a group, or as a Galera node.

use std::sync::Arc;

use mysql_async::Row;

use super::Server;
use super::connection::{Connection, field};
use crate::model::{Fault, GtidSet, Symptom};

impl Server {
    pub(super) fn is_galera(&self) -> bool {
        self.variable(&["wsrep_on"]) == Some("ON")
            && self.variable(&["wsrep_provider"]).is_some_and(|path| !["", "none"].contains(&path))
    }

    pub(super) fn galera_node(&self) -> Option<Arc<str>> {
        let (name, port) = (self.variable(&["wsrep_node_name"])?, self.variable(&["port"])?);
        self.is_galera().then(|| format!("{name}:{port}").into())
    }

    /// Each node then numbers the cluster's transactions for itself.
    pub(super) fn has_gtids_of_its_own(&self) -> bool {
        self.is_galera() && self.variable(&["wsrep_gtid_mode"]) == Some("OFF")
    }

    /// MariaDB tells this to an account that may not see its channels.
    pub(super) async fn is_applying(&self, connection: &mut Connection) -> Result<bool, Fault> {
        let shown: Vec<(String, u64)> =
            connection.rows("SHOW GLOBAL STATUS LIKE 'Slaves\\_running'").await?;
        Ok(shown.iter().any(|(_, threads)| *threads > 0))
    }

    /// The fault to retry on, if what it lacks may still come. A source that is down may come back.
    pub(super) async fn wait_for(
        &self,
        connection: &mut Connection,
        lacking: &GtidSet,
    ) -> Result<Option<Fault>, Fault> {
        let mut fix = "let it catch up, or bring its source back".to_owned();
        let may_come = match self.channels(connection).await? {
            _ if self.gets_from_its_cluster(lacking) => true,
            Some(channels) => channels.iter().any(is_moving),
            None => {
                let account = &self.endpoint.account;
                fix += &format!(
                    ". To let binwake see whether it replicates, run GRANT SLAVE MONITOR ON *.* TO {account}"
                );
                self.is_applying(connection).await? || self.has_only_applied(connection).await?
            }
        };
        let what = format!(
            "{}: this replica has yet to apply {lacking}, which Kafka already has",
            self.endpoint
        );
        Ok(may_come.then(|| Fault::unavailable(what, fix).with(Symptom::CatchingUp)))
    }

    /// A cluster's channels are not among those that the server lists. A Galera node keeps to itself
    /// what it logs outside the cluster's domain.
    fn gets_from_its_cluster(&self, lacking: &GtidSet) -> bool {
        let is_lacking = |domain: u64| lacking.domain_ids().any(|id| u64::from(id) == domain);
        self.variable(&["group_replication_group_name"]).is_some_and(|group| !group.is_empty())
            || self.is_galera() && self.number(&["wsrep_gtid_domain_id"]).is_some_and(is_lacking)
    }

    /// Whether a MariaDB server has been a replica, and has written nothing of its own since.
    async fn has_only_applied(&self, connection: &mut Connection) -> Result<bool, Fault> {
        if !self.version.is_mariadb() {
            return Ok(false);
        }
        let history = self.history(connection).await?;
        let applied = self.gtid_variable(connection, "gtid_slave_pos").await?;
        Ok(!applied.is_empty() && applied.covers(&history))
    }
}

/// Whether a channel receives or tries to, or still applies what it has received.
fn is_moving(channel: &Row) -> bool {
    let text = |names: &[&str]| field::<String>(channel, names).unwrap_or_default();
    let has_backlog = text(&["Read_Source_Log_Pos", "Read_Master_Log_Pos"])
        != text(&["Exec_Source_Log_Pos", "Exec_Master_Log_Pos"]);
    text(&["Replica_IO_Running", "Slave_IO_Running"]) != "No"
        || has_backlog && text(&["Replica_SQL_Running", "Slave_SQL_Running"]) == "Yes"
}
