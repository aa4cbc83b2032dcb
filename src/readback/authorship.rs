//! Decides whether this pipeline wrote a record, in a topic that others may write to. No I/O.
//!
//! Two shards can give records that are alike in every field, so the producer id decides first.
//! Where that is not known, a GTID can: one producer reads one server, so the GTIDs in some of its
//! records tell for all of them, those of its snapshots too.
//!
//! Another pipeline need not be another shard: it may be this one under an earlier identity. So its
//! rows are passed over only if something shows that it reads another source.

use std::collections::{BTreeSet, HashMap};

use foldhash::HashSet;

use super::members::{is_text, members};
use crate::model::{GtidSet, Position};
use crate::state::Producers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// Or the connector that it took over from.
    ThisPipeline,
    /// The writer of another server's table.
    Another,
    /// Another pipeline, of which nothing shows what server it reads.
    Unplaced,
    /// Nothing speaks against its rows being of the pipeline's own table, and nothing proves it.
    Unknown,
}

/// What a record tells of its writer.
pub(crate) struct Traces {
    pub maker: Maker,
    /// Whether it is of the pipeline's topic prefix, database and table.
    pub has_our_name: bool,
    pub gtid: Option<String>,
    /// A snapshot's record has 0.
    pub server_id: u32,
}

impl Traces {
    /// `source` is that of its envelope. A flattened record has the prefix only in its topic's name,
    /// or in the field that marks its key, and `is_named_by_place` says whether one of those is ours.
    pub(crate) fn of(
        source: Option<&[u8]>,
        retry_count: Option<&[u8]>,
        prefix: &str,
        is_named_by_place: bool,
    ) -> Self {
        let (mut has_our_name, mut gtid, mut server_id) =
            (source.is_none() && is_named_by_place, None, 0);
        for (name, value) in source.into_iter().flat_map(members) {
            match name {
                b"name" => has_our_name = is_text(value, prefix),
                b"gtid" => gtid = serde_json::from_slice(value).unwrap_or_default(),
                b"server_id" => server_id = serde_json::from_slice(value).unwrap_or_default(),
                _ => {}
            }
        }
        Self { maker: Maker::of(retry_count, has_our_name), has_our_name, gtid, server_id }
    }
}

/// Whether another pipeline reads this one's server, by its checkpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reads {
    OurServer,
    AnotherServer,
}

impl Reads {
    /// `end` is that of our server's log.
    fn of(checkpoint: &Position, end: &Position) -> Option<Self> {
        if checkpoint.server == end.server {
            return end.has_server_uuid().then_some(Self::OurServer);
        }
        // Before a failover, or before a shard was split off.
        let is_in_our_past = (checkpoint.gtids.as_ref().zip(end.gtids.as_ref()))
            .is_some_and(|(its, ours)| its.intervals().next().is_some() && ours.covers(its));
        (!is_in_our_past).then_some(Self::AnotherServer)
    }
}

/// The kind of program that made a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Maker {
    Binwake,
    /// Another connector under the pipeline's name, which Debezium allows only one of.
    Connector,
    #[default]
    Other,
}

impl Maker {
    /// Every record of binwake has that header, and only a relay raises it.
    pub(crate) fn of(retry_count: Option<&[u8]>, has_our_name: bool) -> Self {
        match retry_count {
            Some(b"0") => Self::Binwake,
            None if has_our_name => Self::Connector,
            _ => Self::Other,
        }
    }
}

/// Stands for records that have one author. The default is for the pipeline's own producers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WriterId(pub u32);

#[derive(Default)]
struct RecordWriter {
    producer: Option<i64>,
    maker: Maker,
    /// Whether a GTID of its records is in the server's history, whether one is not, and whether
    /// one is of a server that has no part in that history.
    has_own_gtid: bool,
    has_absent_gtid: bool,
    has_foreign_gtid: bool,
    has_own_server_id: bool,
    has_foreign_server_id: bool,
    first_server_id: Option<u32>,
    has_several_server_ids: bool,
    has_our_name: bool,
}

impl RecordWriter {
    /// Never the pipeline itself: copies of one server have its UUID, and many have one id.
    fn as_another_pipeline(&self, reads_our_server: bool) -> Author {
        let has_only_foreign_ids = self.has_foreign_server_id && !self.has_own_server_id;
        if !self.has_our_name {
            Author::Another
        } else if reads_our_server || self.has_own_gtid && !self.has_absent_gtid {
            Author::Unknown
        } else if self.has_absent_gtid || has_only_foreign_ids {
            Author::Another
        } else {
            Author::Unplaced
        }
    }
}

pub(crate) struct Authorship {
    own: HashSet<i64>,
    producers: Producers,
    of_other_pipelines: BTreeSet<i64>,
    /// By producer, for those pipelines whose state was read.
    reads: HashMap<i64, Reads>,
    /// All that the server has executed.
    executed: Option<GtidSet>,
    /// The server's, unless it is a replica, whose log has the ids of other servers.
    pub server_id: Option<u32>,
    /// The operator's word that nothing else writes to the topics.
    pub is_sole_writer: bool,
    /// By id, from 1.
    writers: Vec<RecordWriter>,
    ids: HashMap<(Option<i64>, Maker), WriterId>,
}

impl Authorship {
    pub(crate) fn new(
        producers: Producers,
        of_other_pipelines: BTreeSet<i64>,
        executed: Option<GtidSet>,
    ) -> Self {
        let (own, writers, ids) =
            (producers.ids.iter().copied().collect(), Vec::new(), HashMap::new());
        Self {
            own,
            producers,
            of_other_pipelines,
            reads: HashMap::new(),
            executed,
            server_id: None,
            is_sole_writer: false,
            writers,
            ids,
        }
    }

    /// Takes note of another pipeline's producers and checkpoint. `end` is that of our server's log.
    pub(crate) fn note_pipeline(&mut self, ids: &[i64], checkpoint: &Position, end: &Position) {
        self.of_other_pipelines.extend(ids);
        if let Some(reads) = Reads::of(checkpoint, end) {
            self.reads.extend(ids.iter().map(|&id| (id, reads)));
        }
    }

    #[inline]
    pub(crate) fn is_own(&self, producer: Option<i64>) -> bool {
        producer.is_some_and(|id| self.own.contains(&id))
    }

    /// Takes note of a record, which is examined only if need be.
    pub(crate) fn note(
        &mut self,
        producer: Option<i64>,
        examine: impl FnOnce() -> Traces,
    ) -> WriterId {
        if self.is_own(producer) {
            return WriterId::default();
        }
        let Traces { maker, has_our_name, gtid, server_id } = examine();
        let producer = producer.filter(|_| maker == Maker::Binwake);
        let id = *self.ids.entry((producer, maker)).or_insert_with(|| {
            self.writers.push(RecordWriter { producer, maker, ..RecordWriter::default() });
            WriterId(self.writers.len() as u32)
        });
        let writer = &mut self.writers[id.0 as usize - 1];
        writer.has_our_name |= has_our_name;
        writer.has_several_server_ids |=
            server_id != 0 && *writer.first_server_id.get_or_insert(server_id) != server_id;
        if let Some(ours) = self.server_id.filter(|_| server_id != 0) {
            writer.has_own_server_id |= server_id == ours;
            writer.has_foreign_server_id |= server_id != ours;
        }
        // MariaDB's GTIDs tell nothing: two servers number theirs alike.
        if (producer.is_some() || maker == Maker::Connector)
            && let Some(executed) = self.executed.as_ref().filter(|it| !it.is_empty())
            && let Some(gtid) = gtid.and_then(|text| text.parse::<GtidSet>().ok())
            && let Some((origin, _)) = gtid.intervals().next()
        {
            let is_own = executed.covers(&gtid);
            writer.has_own_gtid |= is_own;
            writer.has_absent_gtid |= !is_own;
            writer.has_foreign_gtid |= executed.intervals().all(|(it, _)| it.uuid != origin.uuid);
        }
        id
    }

    fn writer(&self, id: WriterId) -> Option<&RecordWriter> {
        self.writers.get(id.0.checked_sub(1)? as usize)
    }

    /// Whether it is known to be binwake under another identity, whatever it reads.
    pub(crate) fn is_another_pipeline(&self, id: WriterId) -> bool {
        (self.writer(id).and_then(|writer| writer.producer))
            .is_some_and(|id| self.producers.is_complete || self.of_other_pipelines.contains(&id))
    }

    /// Whether the pipeline has gone on where a connector stopped.
    pub(crate) fn took_over(&self) -> bool {
        self.producers.took_over
    }

    /// Whether it is another connector under the pipeline's name.
    #[inline]
    pub(crate) fn is_connector(&self, id: WriterId) -> bool {
        self.writer(id).is_some_and(|writer| writer.maker == Maker::Connector)
    }

    /// By the records noted so far.
    pub(crate) fn author(&self, id: WriterId) -> Author {
        let Some(writer) = self.writer(id) else { return Author::ThisPipeline };
        let is_predecessor = writer.maker == Maker::Connector && self.producers.took_over;
        let reads = writer.producer.and_then(|id| self.reads.get(&id)).copied();
        if reads == Some(Reads::AnotherServer) {
            Author::Another
        } else if self.is_sole_writer {
            Author::ThisPipeline
        } else if self.is_another_pipeline(id) {
            writer.as_another_pipeline(reads == Some(Reads::OurServer))
        } else if is_predecessor && writer.has_several_server_ids && !writer.has_own_gtid {
            // The connectors of several shards may have had one name.
            Author::Unknown
        } else if (writer.has_own_gtid || is_predecessor) && !writer.has_absent_gtid {
            Author::ThisPipeline
        } else if writer.has_foreign_gtid && !writer.has_own_gtid && !is_predecessor {
            Author::Another
        } else {
            Author::Unknown
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Author::{Another, ThisPipeline, Unknown, Unplaced};
    use super::Maker::{Binwake, Connector, Other};
    use super::*;
    use crate::model::Place;

    const OWN: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562:5";
    const LATER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562:10";
    const FOREIGN: &str = "4e11fa47-71ca-11e1-9e33-c80aa9429562:5";

    /// Of a record without a GTID, which its producer followed with these. Producer 1 is the
    /// pipeline's, and producer 2 another one's.
    fn author(known: &[&str], producer: Option<i64>, maker: Maker, gtids: &[&str]) -> Author {
        let (is_complete, took_over) = (known.contains(&"complete"), known.contains(&"took over"));
        let executed =
            if known.contains(&"MariaDB") { "0-1-9".into() } else { OWN.replace(":5", ":1-9") };
        let producers = Producers { ids: vec![1], is_complete, took_over };
        let mut authorship = Authorship::new(producers, [2].into(), executed.parse().ok());
        authorship.is_sole_writer = known.contains(&"sole writer");
        authorship.server_id = (!known.contains(&"replica")).then_some(7);
        let at = |server: &str, gtids: &str| Position {
            server: server.into(),
            place: Place::start_of("binlog.000001"),
            gtids: gtids.parse().ok(),
            landmark: None,
            evidence: Default::default(),
        };
        for (fact, checkpoint) in [
            ("reads ours", at("ours", LATER)),
            ("read our primary", at("former", OWN)),
            ("reads another", at("other", FOREIGN)),
        ] {
            if known.contains(&fact) {
                authorship.note_pipeline(&[2, 4], &checkpoint, &at("ours", &executed));
            }
        }
        let traces = |gtid: Option<&str>| Traces {
            maker,
            has_our_name: !known.contains(&"nameless"),
            gtid: gtid.map(Into::into),
            server_id: gtid.and_then(|it| it.strip_prefix("id ")?.parse().ok()).unwrap_or(0),
        };
        let id = authorship.note(producer, || traces(None));
        for gtid in gtids {
            assert_eq!(authorship.note(producer, || traces(Some(gtid))), id);
        }
        authorship.author(id)
    }

    #[test]
    fn the_operators_word_yields_only_to_a_checkpoint_on_another_server() {
        assert_eq!(author(&[], Some(1), Binwake, &[FOREIGN]), ThisPipeline);
        for fact in ["complete", "reads ours", "read our primary", "nameless"] {
            assert_eq!(author(&["sole writer", fact], Some(2), Binwake, &[FOREIGN]), ThisPipeline);
        }
        assert_eq!(author(&["sole writer", "reads another"], Some(4), Binwake, &[OWN]), Another);
    }

    #[test]
    fn another_pipelines_rows_are_passed_over_only_if_it_has_another_source() {
        for (fact, marks, expected) in [
            ("", &[][..], Unplaced),
            ("", &[OWN], Unknown),
            ("", &[OWN, "id 8"], Unknown),
            ("", &[OWN, LATER], Another),
            ("", &[FOREIGN], Another),
            ("", &["id 8"], Another),
            ("", &["id 8", "id 7"], Unplaced),
            ("replica", &["id 8"], Unplaced),
            ("reads ours", &[LATER], Unknown),
            ("read our primary", &[], Unplaced),
            ("reads another", &[], Another),
            ("nameless", &[OWN], Another),
        ] {
            assert_eq!(author(&[fact], Some(2), Binwake, marks), expected, "{fact} {marks:?}");
        }
        assert_eq!(author(&["complete"], Some(3), Binwake, &[]), Unplaced);
    }

    #[test]
    fn an_unknown_producer_is_ours_only_if_all_its_gtids_are() {
        assert_eq!(author(&[], Some(3), Binwake, &[OWN]), ThisPipeline);
        assert_eq!(author(&[], Some(3), Binwake, &[FOREIGN]), Another);
        for gtids in [&[][..], &[OWN, FOREIGN], &[OWN, LATER], &["nonsense"]] {
            assert_eq!(author(&[], Some(3), Binwake, gtids), Unknown, "{gtids:?}");
        }
        assert_eq!(author(&["MariaDB"], Some(3), Binwake, &["0-1-5"]), Unknown);
        assert_eq!(author(&["complete"], None, Binwake, &[OWN]), Unknown);
        assert_eq!(author(&["complete", "took over"], Some(3), Other, &[OWN]), Unknown);
        assert_eq!(author(&["sole writer"], Some(3), Other, &[]), ThisPipeline);
    }

    #[test]
    fn a_connector_is_ours_if_it_read_our_server_or_was_taken_over() {
        assert_eq!(author(&["complete"], None, Connector, &[]), Unknown);
        assert_eq!(author(&["complete"], Some(3), Connector, &[OWN]), ThisPipeline);
        assert_eq!(author(&["complete"], None, Connector, &[FOREIGN]), Another);
        assert_eq!(author(&["took over"], None, Connector, &[]), ThisPipeline);
        assert_eq!(author(&["took over"], None, Connector, &[FOREIGN]), Unknown);
        assert_eq!(author(&["took over"], None, Connector, &["id 7", "id 7"]), ThisPipeline);
        assert_eq!(author(&["took over"], None, Connector, &["id 7", "id 8"]), Unknown);
    }
}
