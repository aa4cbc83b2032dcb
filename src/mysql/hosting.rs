//! How a server's settings are changed, which depends on who runs it.

const WEEK_IN_HOURS: u32 = 7 * 24;
const EXPIRY: &str = "binlog_expire_logs_seconds";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hosting {
    /// Its owner may set variables. `persists` if the server has `SET PERSIST`.
    Own {
        persists: bool,
    },
    Rds,
    Aurora,
    Azure,
    CloudSql,
}

impl Hosting {
    /// `variable` gives the server's variables by name.
    pub(super) fn of<'a>(variable: impl Fn(&str) -> Option<&'a str>, persists: bool) -> Self {
        let has = |name, part| variable(name).is_some_and(|value| value.contains(part));
        if variable("aurora_version").is_some() {
            Self::Aurora
        } else if has("basedir", "rdsdbbin") {
            Self::Rds
        } else if has("version", "-azure") || variable("aad_auth_only").is_some() {
            Self::Azure
        } else if has("version", "-google") {
            Self::CloudSql
        } else {
            Self::Own { persists }
        }
    }

    pub(super) fn is_amazon(self) -> bool {
        matches!(self, Self::Rds | Self::Aurora)
    }

    pub(super) fn set(self, name: &str, value: &str) -> String {
        let literal =
            if value.parse::<u64>().is_ok() { value.to_owned() } else { format!("'{value}'") };
        match self {
            Self::Own { persists: true } => format!("run SET PERSIST {name} = {literal}"),
            Self::Own { persists: false } => format!(
                "run SET GLOBAL {name} = {literal} and put that into the server's configuration"
            ),
            Self::Rds => self.change_parameters(&[(name, value)], "immediate"),
            Self::Aurora => self.change_at_reboot(&[(name, value)]),
            Self::Azure => format!(
                "run az mysql flexible-server parameter set --resource-group GROUP --server-name \
                 SERVER --name {name} --value {value}"
            ),
            Self::CloudSql => format!(
                "run gcloud sql instances patch INSTANCE --database-flags={name}={} with the \
                 instance's other flags in that list, since it replaces them",
                value.to_lowercase()
            ),
        }
    }

    pub(super) fn turn_on_binlog(self) -> String {
        match self {
            Self::Own { .. } => "put log_bin = binlog and a server_id into the server's \
                                 configuration, remove skip-log-bin, and restart it"
                .into(),
            Self::Rds => "RDS keeps a binlog only with automated backups: run aws rds \
                          modify-db-instance --db-instance-identifier INSTANCE \
                          --backup-retention-period 1 --apply-immediately"
                .into(),
            Self::Aurora => format!(
                "point [mysql] host at the cluster's writer, since its readers have no binlog. If \
                 this is the writer, {}",
                self.set("binlog_format", "ROW")
            ),
            Self::Azure => {
                "point [mysql] host at the source server, which always has a binlog".into()
            }
            Self::CloudSql => "run gcloud sql instances patch INSTANCE --enable-bin-log, which \
                               restarts the instance. A primary needs automated backups for that"
                .into(),
        }
    }

    pub(super) fn keep_logs_for_a_week(self) -> String {
        match self {
            Self::Own { .. } | Self::Azure | Self::CloudSql => {
                self.set(EXPIRY, &(WEEK_IN_HOURS * 3600).to_string())
            }
            Self::Rds | Self::Aurora => format!(
                "run CALL mysql.rds_set_configuration('binlog retention hours', {WEEK_IN_HOURS})"
            ),
        }
    }

    /// `mode` is the present `gtid_mode`, which may move only one step at a time.
    pub(super) fn turn_on_gtids(self, mode: &str) -> String {
        let modes = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];
        let steps = modes.into_iter().skip_while(|step| *step != mode).skip(1);
        let persists = match self {
            Self::Own { persists } => persists,
            Self::Rds | Self::Aurora => {
                return self
                    .change_at_reboot(&[("enforce_gtid_consistency", "ON"), ("gtid-mode", "ON")]);
            }
            Self::Azure | Self::CloudSql => {
                return format!(
                    "{}. Then set gtid_mode likewise, one step at a time, and let pipelines catch up \
                     before the last: {}",
                    self.set("enforce_gtid_consistency", "ON"),
                    Vec::from_iter(steps).join(", ")
                );
            }
        };
        let scope = if persists { "PERSIST" } else { "GLOBAL" };
        let steps: String = steps.map(|step| format!(" SET {scope} gtid_mode = {step};")).collect();
        let keep = if persists { "" } else { " Then put both into the server's configuration." };
        format!(
            "run each of these on every server before the next, and let replicas and pipelines \
             catch up before the last: SET {scope} enforce_gtid_consistency = ON;{steps}{keep}"
        )
    }

    fn change_at_reboot(self, parameters: &[(&str, &str)]) -> String {
        format!("{} and reboot the instance", self.change_parameters(parameters, "pending-reboot"))
    }

    fn change_parameters(self, parameters: &[(&str, &str)], when: &str) -> String {
        let group = if self == Self::Aurora { "db-cluster" } else { "db" };
        let parameter = |(name, value): &(&str, &str)| {
            format!(" ParameterName={name},ParameterValue={value},ApplyMethod={when}")
        };
        format!(
            "in a parameter group of your own (the default one cannot be changed), run aws rds \
             modify-{group}-parameter-group --{group}-parameter-group-name GROUP --parameters{}",
            parameters.iter().map(parameter).collect::<String>()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aurora_is_set_through_its_cluster_and_needs_a_reboot() {
        let fix = Hosting::Aurora.turn_on_binlog();
        let command = "aws rds modify-db-cluster-parameter-group --db-cluster-parameter-group-name \
                       GROUP --parameters ParameterName=binlog_format,ParameterValue=ROW,\
                       ApplyMethod=pending-reboot and reboot";
        assert!(fix.contains(command), "{fix}");
    }

    #[test]
    fn gtids_are_turned_on_from_the_present_step() {
        let fix = Hosting::Own { persists: true }.turn_on_gtids("OFF_PERMISSIVE");
        let steps = "= ON; SET PERSIST gtid_mode = ON_PERMISSIVE; SET PERSIST gtid_mode = ON;";
        assert!(fix.ends_with(steps), "{fix}");
    }
}
