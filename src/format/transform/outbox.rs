//! Makes an event of a row that is inserted into an outbox, as Debezium's `EventRouter` does.

use super::conversion::{Rule, is_zoned, timestamp_unit, width};
use super::draft::{Run, Stop};
use super::node::{Fact, Fields, Node, Origin};
use super::question::Question;
use crate::config::Outbox;
use crate::format::connect::{Schema, Type};
use crate::model::Operation;

impl Run<'_> {
    pub(super) fn outbox(&mut self, outbox: &Outbox) -> Result<(), Stop> {
        if !outbox.has_table(&self.seed.table) {
            return self.pass_over();
        }
        (self.trace.outbox, self.trace.is_transformed) = (Some(outbox.updates), true);
        // The second half of a change of the key is an update too.
        if !matches!(self.variant.operation, Operation::Create | Operation::Read)
            || self.variant.has_other_key
        {
            return Err(Stop::Dropped);
        }
        let row = self.draft.image().filter(|_| self.draft.is_envelope());
        let row = row.ok_or_else(|| "an earlier step has taken the envelope apart".to_owned())?;
        let column = |key: &str, name: &str| {
            row.field(name).ok_or_else(|| {
                format!("`{key}` needs a column `{name}`, which the records do not have")
            })
        };
        let whole = |key: &str, name: &Option<String>| match name
            .as_ref()
            .map(|it| column(key, it))
            .transpose()?
        {
            Some(node) if width(&node.schema.kind).is_none() => {
                Err(format!("`{key}` needs a column of whole numbers"))
            }
            node => Ok(node),
        };
        let extras = |key, all: &[(String, String)]| -> Result<Fields, String> {
            let all =
                all.iter().filter(|(name, _)| !outbox.skips_missing || row.field(name).is_some());
            all.map(|(name, alias)| Ok((alias.clone(), column(key, name)?))).collect()
        };
        self.draft.headers.push(("id".into(), column("id", &outbox.id)?));
        self.draft.headers.extend(extras("headers", &outbox.headers)?);
        self.draft.key = Some(self.as_key(column("key", &outbox.key)?));
        let has_partition = |name: &String| !outbox.skips_missing || row.field(name).is_some();
        self.draft.partition = whole("partition", &outbox.partition.clone().filter(has_partition))?;
        let time = outbox.timestamp.as_ref().map(|name| column("timestamp", name)).transpose()?;
        let (mut payload, fields) =
            (column("payload", &outbox.payload)?, extras("fields", &outbox.fields)?);
        let (route, version) = (
            column("route_by", &outbox.route_by)?,
            whole("schema_version", &outbox.schema_version)?,
        );
        self.draft.timestamp = Some(self.event_time(time)?);

        self.trace.is_routed_by_row = true;
        let route = self.ask(Question::Text(route, false))?.text;
        if route.is_empty() {
            return Err(format!(
                "column `{}` is NULL or empty, so the event has no topic",
                outbox.route_by
            )
            .into());
        }
        self.draft.topic = outbox.topic.apply(&route).unwrap_or_else(|| route.clone());
        if outbox.tombstones && self.ask(Question::IsBlank(payload.clone()))?.is_yes() {
            self.draft.absence = Some(None);
        }
        let settings = outbox
            .expansion
            .filter(|_| payload.schema.kind == Type::String && self.draft.absence.is_none());
        if let Some(settings) = settings {
            let answer =
                self.ask(Question::Payload(payload.clone(), outbox.payload.clone(), settings))?;
            payload =
                answer.schema.map_or(payload, |schema| Node { schema, origin: Origin::Payload });
            self.trace.is_guess = true;
        }
        if outbox.fields.is_empty() {
            self.draft.value = payload;
            return Ok(());
        }
        let name = row.schema.name.clone().unwrap_or_default();
        let (space, last) = name.rsplit_once('.').unwrap_or(("", &name));
        let mut like = Schema::record::<String>(format!("{space}.{route}.{last}"), []);
        if let Some(version) = version {
            like.version = self.ask(Question::Text(version, false))?.text.parse().ok();
        }
        self.draft.value =
            Node::structure(&like, [vec![("payload".into(), payload)], fields].concat())?;
        Ok(())
    }

    /// In milliseconds since 1970.
    fn event_time(&self, column: Option<Node>) -> Result<Node, String> {
        let now = Node {
            schema: Schema::required(Type::Int64),
            origin: Origin::Fact(Fact::Now(1_000_000)),
        };
        let Some(column) = column else { return Ok(now) };
        let is_number = column.schema.kind == Type::Int64 && column.schema.name.is_none();
        if !is_number && !is_zoned(&column.schema) && timestamp_unit(&column.schema).is_none() {
            return Err(
                "`timestamp` needs a DATETIME, a TIMESTAMP, or a BIGINT of milliseconds".into()
            );
        }
        let time =
            column.converted(self.conversion(Rule::RecordTime), Schema::nullable(Type::Int64))?;
        Ok(Node { schema: now.schema.clone(), origin: Origin::Either([time, now].into()) })
    }
}
