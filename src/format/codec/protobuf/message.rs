//! A `.proto` file as plain data: what a Connect schema becomes, and how it follows earlier ones.

use crate::config::ProtobufNulls;
use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;
use crate::format::names::avro_name;

/// The package of the messages that hold one value.
pub(super) const WRAPPERS: &str = "google.protobuf";
/// Protobuf keeps these numbers for itself.
const NOT_FOR_FIELDS: std::ops::Range<u32> = 19_000..20_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct File {
    pub package: String,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Message {
    pub name: String,
    pub fields: Vec<Field>,
    /// The only ones that its fields can have.
    pub nested: Vec<Self>,
    pub reserved_numbers: Vec<[u32; 2]>,
    pub reserved_names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Field {
    pub name: String,
    pub number: u32,
    pub label: Label,
    pub kind: Kind,
    /// What Connect knows of it besides, sorted.
    pub params: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Label {
    /// A scalar that is absent is zero.
    None,
    Optional,
    Repeated,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Scalar(Scalar),
    Wrapper(Scalar),
    Decimal,
    Date,
    Time,
    Timestamp,
    Message(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scalar {
    Double,
    Float,
    Int64,
    UInt64,
    Int32,
    UInt32,
    Bool,
    String,
    Bytes,
}

impl Scalar {
    /// In the order of their messages in `wrappers.proto`.
    pub(super) const ALL: [Self; 9] = {
        use Scalar::*;
        [Double, Float, Int64, UInt64, Int32, UInt32, Bool, String, Bytes]
    };

    pub(super) fn wrapper(self) -> String {
        format!("{self:?}Value")
    }

    /// `None` for an array or a struct.
    fn of(kind: &Type) -> Option<Self> {
        Some(match kind {
            Type::Int8 | Type::Int16 | Type::Int32 => Self::Int32,
            Type::Int64 => Self::Int64,
            Type::Float => Self::Float,
            Type::Double => Self::Double,
            Type::Boolean => Self::Bool,
            Type::String => Self::String,
            Type::Bytes => Self::Bytes,
            Type::Array(_) | Type::Struct(_) => return None,
        })
    }
}

impl File {
    /// With the place of the message that stands for the schema.
    pub(super) fn derive(
        schema: &Schema,
        nulls: ProtobufNulls,
    ) -> Result<(Self, usize), EncodeError> {
        if let Some(scalar) = Scalar::of(&schema.kind) {
            let wrapper = |scalar: Scalar| {
                let (name, kind) = ("value".into(), Kind::Scalar(scalar));
                let value = Field { name, number: 1, label: Label::None, kind, params: Vec::new() };
                Message { name: scalar.wrapper(), fields: vec![value], ..Message::default() }
            };
            let messages = Scalar::ALL.map(wrapper).into();
            return Ok((Self { package: WRAPPERS.into(), messages }, scalar as usize));
        }
        let mut deriver = Deriver { nulls, unnamed: 0 };
        let full_name = deriver.full_name(schema);
        let (package, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
        let messages = vec![deriver.message(name, schema)?];
        Ok((Self { package: package.into(), messages }, 0))
    }
}

struct Deriver {
    nulls: ProtobufNulls,
    unnamed: u32,
}

impl Deriver {
    fn full_name(&mut self, schema: &Schema) -> String {
        let Some(name) = &schema.name else {
            self.unnamed += 1;
            return format!("ConnectDefault{}", self.unnamed);
        };
        name.split('.').map(avro_name).collect::<Vec<_>>().join(".")
    }

    fn message(&mut self, name: &str, schema: &Schema) -> Result<Message, EncodeError> {
        let Type::Struct(fields) = &schema.kind else { return Err(EncodeError::ProtobufList) };
        let names = Vec::from_iter(fields.iter().map(|(name, _)| avro_name(name)));
        let mut message = Message { name: name.into(), ..Message::default() };
        for (at, (own_name, schema)) in fields.iter().enumerate() {
            if let Some(first) = names[..at].iter().position(|other| *other == names[at]) {
                let (first, second) = (fields[first].0.clone(), own_name.clone());
                return Err(EncodeError::AvroNames { first, second, field: names[at].clone() });
            }
            let (label, schema) = match &schema.kind {
                Type::Array(items) => (Label::Repeated, &**items),
                _ if schema.optional && self.nulls == ProtobufNulls::Optional => {
                    (Label::Optional, schema)
                }
                _ => (Label::None, schema),
            };
            let kind = match self.kind_of(schema) {
                Some(kind) => kind,
                None => Kind::Message(self.nest(schema, &names, &mut message.nested)?),
            };
            let (name, number) = (names[at].clone(), at as u32 + 1);
            message.fields.push(Field { name, number, label, kind, params: params(schema) });
        }
        Ok(message)
    }

    fn kind_of(&self, schema: &Schema) -> Option<Kind> {
        let scalar = Scalar::of(&schema.kind)?;
        Some(match schema.connect_type() {
            Some("Decimal") if scalar == Scalar::Bytes => Kind::Decimal,
            Some("Date") if scalar == Scalar::Int32 => Kind::Date,
            Some("Time") if scalar == Scalar::Int32 => Kind::Time,
            Some("Timestamp") if scalar == Scalar::Int64 => Kind::Timestamp,
            _ if schema.optional && self.nulls == ProtobufNulls::Wrapper => Kind::Wrapper(scalar),
            _ => Kind::Scalar(scalar),
        })
    }

    /// Gives the name of its message, which no field and no other message may have.
    fn nest(
        &mut self,
        schema: &Schema,
        fields: &[String],
        nested: &mut Vec<Message>,
    ) -> Result<String, EncodeError> {
        let full_name = self.full_name(schema);
        let mut own = self.message(full_name.rsplit('.').next().unwrap_or_default(), schema)?;
        while fields.contains(&own.name)
            || nested.iter().any(|it| it.name == own.name && *it != own)
        {
            own.name += "Message";
        }
        let name = own.name.clone();
        if !nested.contains(&own) {
            nested.push(own);
        }
        Ok(name)
    }
}

fn params(schema: &Schema) -> Vec<(String, String)> {
    let names = [("precision", "connect.decimal.precision"), ("scale", "scale")];
    let of_decimal = names.into_iter().filter_map(|(name, parameter)| {
        Some((name.into(), schema.parameter_of(parameter)?.into()))
    });
    match schema.kind {
        Type::Int8 | Type::Int16 => vec![("connect.type".into(), schema.kind.name().into())],
        Type::Bytes => of_decimal.collect(),
        _ => Vec::new(),
    }
}

impl Message {
    pub(super) fn nested(&self, name: &str) -> Option<&Self> {
        self.nested.iter().find(|nested| nested.name == name)
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// `None` unless `other` has the same fields. If that `is_loose`, it may have more.
    pub(super) fn numbered_as(&self, other: &Self, is_loose: bool) -> Option<Self> {
        if !is_loose && (&self.name, self.fields.len()) != (&other.name, other.fields.len()) {
            return None;
        }
        let (mut numbered, mut done) = (self.clone(), Vec::new());
        for field in &mut numbered.fields {
            let its =
                other.field(&field.name).filter(|it| is_loose || it.params == field.params)?;
            // Only a scalar can lack the means to be absent.
            let label = |it: &Field| match (it.label, &it.kind) {
                (Label::Repeated, _) | (_, Kind::Scalar(_)) => it.label,
                _ => Label::Optional,
            };
            if label(its) != label(field) {
                return None;
            }
            field.number = its.number;
            let (Kind::Message(name), Kind::Message(its_name)) = (&field.kind, &its.kind) else {
                (field.kind == its.kind).then_some(())?;
                continue;
            };
            let nested = self.nested(name)?.numbered_as(other.nested(its_name)?, is_loose)?;
            let own = numbered.nested.iter_mut().find(|it| it.name == *name)?;
            // Fields that share a message must agree on its numbers.
            if done.contains(name) && *own != nested {
                return None;
            }
            *own = nested;
            done.push(name.clone());
        }
        Some(numbered)
    }

    /// Gives each field the number that it had, or one that none has had. The latest comes first.
    pub(super) fn follow(&mut self, earlier: &[&Self]) {
        let Some(latest) = earlier.first() else { return };
        let used = earlier.iter().flat_map(|it| it.fields.iter().map(|field| field.number));
        let mut last = used.max().unwrap_or(0);
        for field in &mut self.fields {
            let is_compatible = |old: &&Field| {
                let widened = (&Kind::Scalar(Scalar::Int32), &Kind::Scalar(Scalar::Int64));
                (old.kind == field.kind || (&old.kind, &field.kind) == widened)
                    && (old.label == Label::Repeated) == (field.label == Label::Repeated)
            };
            field.number = match latest.field(&field.name).filter(is_compatible) {
                Some(old) => old.number,
                None => {
                    last = latest.free_after(last);
                    last
                }
            };
        }

        let is_gone = |old: &&Field| self.fields.iter().all(|it| it.number != old.number);
        let gone = Vec::from_iter(latest.fields.iter().filter(is_gone));
        let numbers = gone.iter().map(|field| [field.number; 2]);
        self.reserved_numbers = latest.reserved_numbers.iter().copied().chain(numbers).collect();
        let names = latest.reserved_names.iter().chain(gone.iter().map(|field| &field.name));
        self.reserved_names = names.filter(|name| self.field(name).is_none()).cloned().collect();

        for nested in &mut self.nested {
            nested.follow(&Vec::from_iter(earlier.iter().filter_map(|it| it.nested(&nested.name))));
        }
        // A registry takes the loss of a message for a break.
        for old in &latest.nested {
            if self.nested(&old.name).is_none() && self.field(&old.name).is_none() {
                self.nested.push(old.clone());
            }
        }
    }

    fn free_after(&self, last: u32) -> u32 {
        let mut taken = self.reserved_numbers.clone();
        taken.push([NOT_FOR_FIELDS.start, NOT_FOR_FIELDS.end - 1]);
        taken.sort_unstable();
        taken.into_iter().fold(last + 1, |number, [from, to]| match (from..=to).contains(&number) {
            true => to + 1,
            false => number,
        })
    }
}
