//! The steps that work on a whole record: its topic, its partition, its headers and its envelope.

use super::condition::{Bound, Condition};
use super::conversion::{Conversion, Rule, is_zoned, timestamp_unit};
use super::datum::Datum;
use super::draft::{Run, Stop};
use super::fields::{lacks, unnamed};
use super::node::{Fact, Fields, Node, Origin};
use super::partition::Partitioner;
use super::question::Question;
use crate::config::{
    Action, Addition, Block, Deletes, FieldType, Flatten, RowExpression, Side, Step, TimeForm,
    TimeUnit,
};
use crate::format::connect::{Schema, Type};
use crate::model::Operation;

impl Run<'_> {
    pub(super) fn apply(&mut self, step: &Step) -> Result<(), Stop> {
        let has_no_row = self.variant.operation == Operation::Truncate;
        match &step.action {
            Action::Drop => return Err(Stop::Dropped),
            Action::Filter(expression) => match self.evaluate(expression, false) {
                Ok(answer) if answer.is_empty() => return Err(Stop::Dropped),
                Err(_) if has_no_row => {}
                answer => _ = answer?,
            },
            Action::RouteByContent(expression) => {
                let topic = self.evaluate(expression, true)?;
                self.route(topic);
            }
            Action::RouteByField(name) => {
                let row = if self.draft.is_envelope() {
                    self.draft.image()
                } else {
                    Some(self.draft.value.clone())
                };
                let field = row.and_then(|row| row.field(name)).ok_or_else(|| lacks(name))?;
                self.trace.is_routed_by_row = true;
                let topic = self.ask(Question::Text(field, true))?.text;
                self.route(topic);
            }
            Action::RouteByTime { replacement, pattern } => {
                let logged = Node {
                    schema: Schema::required(Type::Int64),
                    origin: Origin::Fact(Fact::Logged(1_000_000)),
                };
                let time = self.draft.timestamp.clone().unwrap_or(logged);
                let form = TimeForm {
                    to: FieldType::String,
                    pattern: Some(pattern.clone()),
                    unit: TimeUnit::Milliseconds,
                };
                let text = time
                    .converted(self.conversion(Rule::Time(form)), Schema::required(Type::String))?;
                (self.trace.is_routed_by_row, self.trace.is_routed_by_time) = (true, true);
                let text = self.ask(Question::Text(text, false))?.text;
                self.draft.topic = replacement
                    .replace("${topic}", &self.draft.topic)
                    .replace("${timestamp}", &text);
            }
            Action::Route(rewrite) => {
                rewrite
                    .apply(&self.draft.topic)
                    .into_iter()
                    .for_each(|topic| self.draft.topic = topic);
            }
            Action::Flatten(flatten) => self.flatten(flatten)?,
            Action::Outbox(outbox) => self.outbox(outbox)?,
            Action::ValueToKey(names) => self.value_to_key(names)?,
            Action::InsertHeader { header, value } => {
                self.draft.headers.push((header.clone(), literal(value)))
            }
            Action::DropHeaders(names) => {
                self.draft.headers.retain(|(name, _)| !names.contains(name))
            }
            Action::FieldsToHeaders { pairs, moves } => {
                self.fields_to_headers(step, pairs, *moves)?
            }
            Action::HeadersToFields { pairs, moves } => self.headers_to_fields(pairs, *moves)?,
            Action::ChangedFields { .. }
            | Action::Partition { .. }
            | Action::ConvertTimezone { .. }
                if !self.draft.is_envelope() =>
            {
                self.pass_over()?;
            }
            Action::ChangedFields { changed, unchanged } => {
                for (header, wanted) in [(changed, true), (unchanged, false)] {
                    header.iter().for_each(|header| self.add_changed_fields(header, wanted));
                }
            }
            Action::Partition { fields, partitions, hash } => {
                let fields =
                    Vec::from_iter(fields.iter().filter_map(|path| self.partition_field(path)));
                let partitioner = Partitioner { fields, partitions: *partitions, hash: *hash };
                let (schema, origin) =
                    (Schema::nullable(Type::Int32), Origin::Partition(partitioner.into()));
                self.draft.partition = (!has_no_row).then_some(Node { schema, origin });
            }
            Action::ConvertTimezone { zone, include, exclude } => {
                self.convert_timezone(zone, [include, exclude])?
            }
            action => self.change_part(step.side, action)?,
        }
        Ok(())
    }

    pub(super) fn conversion(&self, rule: Rule) -> Conversion {
        Conversion { step: self.step_name(), rule }
    }

    /// A blank name leaves the topic as it is.
    fn route(&mut self, topic: String) {
        if !topic.trim().is_empty() {
            self.draft.topic = topic;
        }
    }

    fn evaluate(&mut self, expression: &RowExpression, names_topic: bool) -> Result<String, Stop> {
        let has_row = self.variant.operation != Operation::Truncate;
        let row = self.seed.columns().into_iter().zip(self.seed.row.fields()?).filter(|_| has_row);
        let row = row.map(|((_, column), (_, node))| (column.column.clone(), node));
        // Of two headers with one name, the later counts.
        let headers = self.draft.headers.iter().rev().cloned().collect();
        let structure = |fields: Fields| Node { schema: unnamed(), origin: Origin::Struct(fields) };
        let variables = [
            ("row", structure(row.collect())),
            ("key", self.draft.key.clone().unwrap_or_else(|| Node::null(unnamed()))),
            ("value", self.draft.value.clone()),
            ("topic", Node::text(&self.draft.topic)),
            ("header", structure(headers)),
        ];
        let variables = structure(variables.map(|(name, node)| (name.to_owned(), node)).into());
        self.trace.is_guess |=
            self.trace.is_routed_by_row && expression.paths.iter().any(|it| it[0] == "topic");
        match Condition::bind(self.step_name(), (expression, names_topic), &variables)? {
            Bound::Known(answer) => Ok(answer),
            Bound::Open(_) if !has_row => Err(Stop::Mistake(String::new())),
            Bound::Open(condition) => {
                self.trace.is_routed_by_row |= names_topic;
                Ok(self.ask(Question::Expression(condition))?.text)
            }
        }
    }

    /// As `[flatten]` does it where there are no steps.
    fn flatten(&mut self, flatten: &Flatten) -> Result<(), Stop> {
        if !self.draft.is_envelope() {
            return self.pass_over();
        }
        let (operation, draft) = (self.variant.operation, &mut self.draft);
        let mut row = draft.image().ok_or(Stop::Dropped)?;
        if flatten.before_routing {
            row.schema.name = Some(format!("{}.Value", self.seed.own_name));
        }
        let envelope = draft.value.clone();
        let added = |addition: &Addition| {
            let node = match addition.block {
                Block::Envelope => envelope.field(&addition.field),
                Block::Source => envelope.at(&["source", &addition.field]),
                Block::Transaction => envelope.at(&["transaction", &addition.field]),
            };
            let Node { schema, mut origin } = node?;
            if addition.field == "snapshot" && operation != Operation::Read {
                origin = Origin::Constant(Datum::Null);
            }
            let schema = Schema { default: None, ..schema.optional(true) };
            Some((addition.name.clone(), Node { schema, origin }))
        };
        let has_header = |it: &&Addition| operation != Operation::Tombstone || it.field == "op";
        draft.headers.extend(flatten.headers.iter().filter(has_header).filter_map(added));

        let is_gone = matches!(operation, Operation::Delete | Operation::Tombstone);
        let mut fields = row.fields()?;
        if matches!(flatten.deletes, Deletes::Rewrite | Deletes::RewriteWithTombstone) {
            fields.push(("__deleted".into(), Node::text(&is_gone.to_string()).optional(true)));
        }
        fields.extend(flatten.fields.iter().filter_map(added));
        draft.value = Node::structure(&row.schema, fields)?.optional(false);
        match (operation, flatten.deletes) {
            (Operation::Tombstone, Deletes::RewriteWithTombstone) => {}
            (Operation::Tombstone, _) | (Operation::Delete, Deletes::Drop) => {
                return Err(Stop::Dropped);
            }
            (Operation::Delete, Deletes::Tombstone) => draft.absence = Some(Some(row.schema)),
            (Operation::Delete, Deletes::DeleteToTombstone) => draft.absence = Some(None),
            _ => {}
        }
        Ok(())
    }

    fn value_to_key(&mut self, names: &[String]) -> Result<(), String> {
        let field = |name: &String| {
            let node = self.draft.value.field(name).ok_or_else(|| lacks(name))?;
            Ok((name.clone(), self.as_key(node)))
        };
        let fields = names.iter().map(field).collect::<Result<_, String>>()?;
        self.draft.key = Some(Node::structure(&unnamed(), fields)?);
        Ok(())
    }

    /// Keys have a format of their own, and keep apart some values that look alike elsewhere.
    pub(super) fn as_key(&self, node: Node) -> Node {
        let is_its = |(_, other): &&(String, Node)| match (&node.origin, &other.origin) {
            (Origin::Column(image, one), Origin::Column(same, other)) => {
                image == same && one.position == other.position
            }
            _ => false,
        };
        match (self.seed.row_as_key.iter().find(is_its), &node.origin) {
            (Some((_, key)), _) => key.clone().optional(node.schema.optional),
            (None, Origin::Struct(fields)) => {
                let fields =
                    fields.iter().map(|(name, it)| (name.clone(), self.as_key(it.clone())));
                Node::structure(&node.schema, fields.collect()).unwrap_or_else(|_| node.clone())
            }
            (None, _) => {
                let is_number = node.schema.is_number && self.seed.has_decimal_numbers_in_keys;
                Node { schema: Schema { is_number, ..node.schema }, ..node }
            }
        }
    }

    fn fields_to_headers(
        &mut self,
        step: &Step,
        pairs: &[(String, String)],
        moves: bool,
    ) -> Result<(), Stop> {
        let part =
            if step.side == Side::Key { self.draft.key.as_ref() } else { Some(&self.draft.value) };
        let Some(part) = part.cloned() else { return Ok(()) };
        for (name, header) in pairs {
            match part.field(name) {
                Some(node) => self.draft.headers.push((header.clone(), node)),
                None if self.draft.absence.is_some() && step.side == Side::Value => {}
                None => return Err(lacks(name).into()),
            }
        }
        if moves {
            let (include, rename) = Default::default();
            let exclude = pairs.iter().map(|(name, _)| name.clone()).collect();
            self.change_part(step.side, &Action::ReplaceFields { include, exclude, rename })?;
        }
        Ok(())
    }

    fn headers_to_fields(&mut self, pairs: &[(String, String)], moves: bool) -> Result<(), String> {
        if self.draft.absence.is_some() {
            return Ok(());
        }
        for (_, header) in pairs {
            let is_found = self.draft.headers.iter().any(|(name, _)| name == header);
            self.mention(Some(header), is_found);
        }
        for (name, node) in &self.draft.headers {
            if let Some((path, _)) = pairs.iter().find(|(_, header)| header == name) {
                self.draft.value = with_field(&self.draft.value, path, node)?.optional(false);
            }
        }
        self.draft.headers.retain(|(name, _)| !moves || pairs.iter().all(|it| it.1 != *name));
        Ok(())
    }

    fn add_changed_fields(&mut self, header: &str, wanted: bool) {
        let names = Type::Array(Schema::nullable(Type::String).into());
        let schema = Schema { name: Some(header.into()), ..Schema::nullable(names) };
        let is_update = self.variant.operation == Operation::Update;
        let origin =
            Origin::Changed(wanted, if is_update { self.seed.columns() } else { Vec::new() });
        if self.draft.absence.is_none() {
            self.draft.headers.push((header.into(), Node { schema, origin }));
        }
    }

    /// `change` stands for the image that has the row.
    fn partition_field(&mut self, path: &str) -> Option<Node> {
        let names = Vec::from_iter(path.split('.').map(str::trim));
        let node = match names[..] {
            ["change", ref rest @ ..] => self.draft.image().and_then(|row| row.at(rest)),
            _ => self.draft.value.at(&names),
        };
        self.mention(Some(path), node.is_some());
        node
    }

    fn convert_timezone(
        &mut self,
        zone: &jiff::tz::TimeZone,
        [include, exclude]: [&[String]; 2],
    ) -> Result<(), String> {
        let mut blocks = self.draft.value.fields()?;
        for (block, node) in &mut blocks {
            if node.is_null() || !["before", "after", "source"].contains(&block.as_str()) {
                continue;
            }
            let mut fields = node.fields()?;
            for (name, field) in &mut fields {
                let rule = match (block.as_str(), &field.origin, timestamp_unit(&field.schema)) {
                    ("source", &Origin::Fact(Fact::Logged(unit)), _) => {
                        Rule::ToZone(zone.clone(), unit as i64)
                    }
                    (.., Some(unit)) => Rule::FromZone(zone.clone(), unit),
                    _ if is_zoned(&field.schema) => Rule::ToZone(zone.clone(), 1),
                    _ => continue,
                };
                let (full, is_row) = (format!("{block}.{name}"), block != "source");
                let names_it = |it: &String| *it == full || is_row && it == name;
                include
                    .iter()
                    .chain(exclude)
                    .filter(|it| names_it(it))
                    .for_each(|it| self.mention(Some(it), true));
                if (include.is_empty() && is_row || include.iter().any(names_it))
                    && !exclude.iter().any(names_it)
                {
                    *field =
                        field.clone().converted(self.conversion(rule), field.schema.clone())?;
                }
            }
            *node = Node::structure(&node.schema, fields)?;
        }
        include.iter().chain(exclude).for_each(|name| self.mention(Some(name), false));
        self.draft.value = Node::structure(&self.draft.value.schema, blocks)?;
        Ok(())
    }
}

/// Dots in `path` lead into structs, which are made where they are missing.
fn with_field(node: &Node, path: &str, added: &Node) -> Result<Node, String> {
    if node.is_null() {
        let like = with_field(&Node::structure(&node.schema, node.fields()?)?, path, added)?;
        return Ok(Node::null(like.schema));
    }
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let mut fields = node.fields()?;
    let at = fields.iter().position(|(known, _)| known == name).unwrap_or(fields.len());
    if at == fields.len() {
        fields.push((name.into(), Node::structure(&unnamed().optional(true), Vec::new())?));
    }
    fields[at].1 =
        rest.map_or_else(|| Ok(added.clone()), |rest| with_field(&fields[at].1, rest, added))?;
    Node::structure(&node.schema, fields)
}

/// Connect gives a truth value or a whole number its type, which shows once it is a field.
fn literal(text: &str) -> Node {
    let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let kind = match (number, text.parse()) {
        (_, Ok(value)) => {
            return Node::constant(Schema::required(Type::Boolean), Datum::Boolean(value));
        }
        (None, _) => return Node::text(text),
        (Some(number), _) if i8::try_from(number).is_ok() => Type::Int8,
        (Some(number), _) if i16::try_from(number).is_ok() => Type::Int16,
        (Some(number), _) if i32::try_from(number).is_ok() => Type::Int32,
        (Some(_), _) => Type::Int64,
    };
    Node::constant(Schema::required(kind), Datum::Integer(number.unwrap_or(0).into()))
}
