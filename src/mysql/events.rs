//! The binlog as a stream of events: checksums verified, offsets in full, silence noticed.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use mysql_common::packets::binlog_request::BinlogRequest;
use mysql_common::packets::{BinlogDumpFlags, GnoInterval, Sid, Tag};
use tokio::time::{Sleep, sleep};

use super::direct::{self, Packets};
use super::errors::{self, Doing};
use super::event::{Checksums, Event};
use super::payload::Payload;
use super::{Endpoint, Server, dump};
use crate::binlog::kind;
use crate::identity::Identity;
use crate::model::{Fault, GtidSet, Place, fix};

/// The host that the server lists a shared reader under.
pub(crate) const SHARED_READER: &str = "binwake-shared-reader";
const HEARTBEAT: Duration = Duration::from_secs(1);

/// In what role the log is read.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    /// Registered under the pipeline's id, waiting at the end of the log.
    AsReplica(Identity),
    /// For several pipelines, under a name that evicts nobody, waiting at the end of the log.
    Shared,
    /// Under a name that evicts nobody. The stream ends where the log does.
    Aside,
}

/// What a look at the bytes that have arrived finds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NextEvent {
    /// [`Events::current`] has it.
    Event,
    /// [`Events::poll_read`] must bring more.
    Missing,
    /// The end of the log for a side reader, and a shutdown otherwise.
    End,
}

/// How far a compressed transaction in the current packet has been read.
#[derive(Default)]
enum Inside {
    /// The packet has another kind of event.
    #[default]
    Nothing,
    /// Its own events come next.
    Unopened,
    Open(Payload),
}

pub(super) struct Events {
    packets: Packets,
    framing: Checksums,
    /// Of the event in the current packet: its length without the checksum, and its end.
    current: (usize, Option<u64>),
    inside: Inside,
    endpoint: Endpoint,
    /// The end of the last event.
    place: Place,
    /// Until the first header of a file arrives, checksums pass for content.
    has_format: bool,
    patience: Duration,
    /// Runs from the first look that found no byte.
    silence: Option<Pin<Box<Sleep>>>,
}

impl Events {
    /// The protocol has 32 bits for an offset, so a larger one means the start of its file.
    pub(super) async fn from_place(
        server: &Server,
        reading: &Reading,
        place: &Place,
    ) -> Result<Self, Fault> {
        let fits = u32::try_from(place.offset).is_ok();
        let place = if fits { place.clone() } else { Place::start_of(&place.file) };
        Self::open(server, reading, &place, None).await
    }

    /// Reads one of the events that every file begins with.
    pub(super) async fn head_of<T>(
        server: &Server,
        file: &str,
        wanted: u8,
        read: fn(Event<'_>) -> T,
    ) -> Result<T, Fault> {
        let mut events = Self::from_place(server, &Reading::Aside, &Place::start_of(file)).await?;
        while let Some(event) = events.next().await? {
            if event.kind() == wanted {
                return Ok(read(event));
            }
        }
        Err(server.ended_early())
    }

    pub(super) async fn after_gtids(
        server: &Server,
        reading: &Reading,
        gtids: &GtidSet,
    ) -> Result<Self, Fault> {
        Self::open(server, reading, &Place::start_of(""), Some(gtids)).await
    }

    async fn open(
        server: &Server,
        reading: &Reading,
        place: &Place,
        gtids: Option<&GtidSet>,
    ) -> Result<Self, Fault> {
        let endpoint = server.endpoint.clone();
        let patience = endpoint.settings.timeout;
        let heartbeat = HEARTBEAT.min(patience / 4).as_nanos();
        // While Kafka holds us up we do not read, and the server must not take that for our death.
        let mut session = format!(
            "SET net_write_timeout = 86400, @master_heartbeat_period = {heartbeat}, @mariadb_slave_capability = 4"
        );
        let aside = |id| BinlogRequest::new(id).with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
        let (mut request, name) = match reading {
            // MariaDB evicts by id, but for this one.
            Reading::Aside if server.version.is_mariadb() => (aside(0), String::new()),
            // MySQL never takes id 0 off its list of replicas. On 5.7 the entry then points to a
            // freed session, and the next SHOW SLAVE HOSTS may crash the server.
            Reading::Aside | Reading::Shared => {
                let uuid = format!("00000000-0000-4000-8000-{:012x}", fastrand::u64(..1 << 48));
                session += &format!(", @slave_uuid = '{uuid}', @replica_uuid = '{uuid}'");
                let id = fastrand::u32(1 << 31..);
                match reading {
                    Reading::Aside => (aside(id), "binwake-side-reader".into()),
                    _ => (BinlogRequest::new(id), SHARED_READER.into()),
                }
            }
            Reading::AsReplica(identity) => {
                // MySQL evicts by UUID where there is one, which makes a shared id harmless.
                session += &format!(
                    ", @slave_uuid = '{0}', @replica_uuid = '{0}'",
                    identity.replica_uuid()
                );
                (BinlogRequest::new(endpoint.settings.server_id), identity.replica_name())
            }
        };
        match gtids {
            None => {
                request =
                    request.with_filename(place.file.as_bytes().to_vec()).with_pos(place.offset)
            }
            Some(gtids) if server.version.is_mariadb() => {
                // Else a later transaction of the same server passes for one that is missing.
                session +=
                    &format!(", @slave_connect_state = '{gtids}', @slave_gtid_strict_mode = 1")
            }
            Some(gtids) => request = request.with_use_gtid(true).with_sids(sids(gtids)),
        }
        Ok(Self {
            packets: dump::open(server, session, name, request).await?,
            framing: Checksums::default(),
            current: (0, None),
            inside: Inside::Nothing,
            endpoint,
            place: place.clone(),
            has_format: false,
            patience,
            silence: None,
        })
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    /// The server is silent while it reads an event, and one may be a gigabyte on a slow disk.
    pub(super) fn multiply_patience(&mut self, factor: u32) {
        self.patience = self.patience.saturating_mul(factor);
    }

    /// `None` is [`NextEvent::End`]. Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Option<Event<'_>>, Fault> {
        loop {
            match self.advance()? {
                NextEvent::Event => return Ok(Some(self.current())),
                NextEvent::Missing => poll_fn(|context| self.poll_read(context)).await?,
                NextEvent::End => return Ok(None),
            }
        }
    }

    /// Only directly after an event was found.
    #[inline]
    pub(super) fn current(&self) -> Event<'_> {
        let (length, end) = self.current;
        match &self.inside {
            Inside::Open(payload) => payload.current(),
            _ => Event::new(&self.packets.current()[1..=length], end),
        }
    }

    #[inline]
    pub(super) fn advance(&mut self) -> Result<NextEvent, Fault> {
        if !matches!(self.inside, Inside::Nothing)
            && self.advance_in_payload().map_err(|it| self.damaged(it))?
        {
            return Ok(NextEvent::Event);
        }
        if !self.packets.advance().map_err(|error| self.fault(&error.into()))? {
            return Ok(NextEvent::Missing);
        }
        let packet = self.packets.current();
        let [direct::OK, bytes @ ..] = packet else {
            return direct::ending(packet)
                .map(|()| NextEvent::End)
                .map_err(|error| self.fault(&error));
        };
        let length = self.framing.open(bytes).map_err(|problem| self.damaged(problem))?;
        self.current = (length, self.follow(length)?);
        Ok(NextEvent::Event)
    }

    #[cold]
    fn advance_in_payload(&mut self) -> Result<bool, &'static str> {
        let mut payload = match std::mem::take(&mut self.inside) {
            Inside::Open(payload) => payload,
            _ => Payload::open(self.current().body())?,
        };
        let has_event = payload.advance()?;
        if has_event {
            self.inside = Inside::Open(payload);
        }
        Ok(has_event)
    }

    pub(super) fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        if let Poll::Ready(outcome) = self.packets.poll_read(context) {
            self.silence = None;
            return Poll::Ready(outcome.map_err(|error| self.fault(&error.into())));
        }
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(self.patience)));
        ready!(silence.as_mut().poll(context));
        Poll::Ready(Err(errors::silence(
            &self.endpoint,
            Doing::Other("no heartbeat"),
            self.patience,
        )))
    }

    fn fault(&self, error: &mysql_async::Error) -> Fault {
        errors::fault(&self.endpoint, Doing::ReadingLog, error)
    }

    /// `problem` completes "the event ...".
    pub(super) fn damaged(&self, problem: &str) -> Fault {
        self.endpoint.refusal(
            format!("the binlog event at or after {} {problem}", self.place),
            fix!(
                "start again, in case the network damaged it. If `mysqlbinlog --verify-binlog-checksum` \
                 fails on that file too, point [mysql] host at another server with the same GTIDs, or \
                 start afresh with `binwake state reset " FILE "`"
            ),
        )
    }

    /// Moves the place past the current packet's event, and gives that event's end.
    #[inline]
    fn follow(&mut self, length: usize) -> Result<Option<u64>, Fault> {
        let event = Event::new(&self.packets.current()[1..=length], None);
        let event_kind = event.kind();
        self.has_format |= event_kind == kind::FORMAT_DESCRIPTION;
        if event_kind == kind::TRANSACTION_PAYLOAD {
            self.inside = Inside::Unopened;
        }
        let mut end = None;
        if event_kind == kind::ROTATE {
            self.place = self.rotated(event.body()).ok_or_else(|| self.damaged("names no file"))?;
        } else if event_kind == kind::HEARTBEAT {
            // It tells how far the server has skipped. Its offset wraps, so it may only move ours on.
            if event.body() == self.place.file.as_bytes() {
                self.place.offset = self.place.offset.max(event.told_end().into());
            }
        } else if !event.is_made_up() {
            // Offsets wrap at 4 GiB, which one transaction can exceed.
            let advance = event.told_end().wrapping_sub(self.place.offset as u32);
            let is_repeated_header =
                event_kind == kind::FORMAT_DESCRIPTION && self.place.offset > Place::FIRST_OFFSET;
            if !is_repeated_header {
                self.place.offset += u64::from(advance);
                end = Some(self.place.offset);
            }
        }
        Ok(end)
    }

    fn rotated(&self, body: &[u8]) -> Option<Place> {
        let (offset, mut name) = body.split_first_chunk::<8>()?;
        let is_file_name = |name: &[u8]| {
            let number = name.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
            number.len() >= 6 && number.iter().all(u8::is_ascii_digit)
        };
        // MariaDB ends the very first one with a checksum, whatever its settings.
        if !self.has_format
            && let Some((bare, _)) = name.split_last_chunk::<4>()
            && is_file_name(bare)
        {
            name = bare;
        }
        let file: Arc<str> = str::from_utf8(name).ok()?.into();
        Some(Place { file, offset: u64::from_le_bytes(*offset) })
    }
}

fn sids(gtids: &GtidSet) -> Vec<Sid<'static>> {
    let sid = |(origin, intervals): (&crate::model::Origin, &[(u64, u64)])| {
        let intervals =
            intervals.iter().map(|&(first, last)| GnoInterval::new(first, last.saturating_add(1)));
        let sid = Sid::new(origin.uuid).with_intervals(intervals.collect());
        match Tag::new(origin.tag.clone()) {
            Ok(tag) => sid.with_tag(tag),
            Err(_) => sid,
        }
    };
    gtids.intervals().map(sid).collect()
}
