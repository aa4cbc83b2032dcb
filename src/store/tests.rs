use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde_json::json;

use super::*;
use crate::format::{TableEncoder, Target};
use crate::model::{
    Held, IndexQuery, IndexRow, Listing, Occupants, Operation, Record, Records, RowState,
    ServerVersion, TableName, TopicId,
};
use crate::readback::{Authorship, RecordReader, TopicRecord, key_tag};
use crate::schema::{Session, table_from_show_create};
use crate::state::Producers;

const OURS: i64 = 1;

/// A topic of one partition, and the rows that a repair of the table `d.t` finds there.
struct Topic {
    rows: TopicRows,
    authorship: Authorship,
    end: i64,
}

impl Topic {
    fn of(columns: &str) -> Self {
        let config = crate::tests::pipeline(
            "routing.rules = [{ regex = '.*', replacement = 'all', unique_keys = false }]",
        );
        let (name, session) =
            (TableName::new("d", "t"), Session::plain(ServerVersion::parse("8.4.2")));
        let sql = format!("CREATE TABLE `t` ({columns}) DEFAULT CHARSET=utf8mb4");
        let session = Session { default_database: "d".into(), ..session };
        let table = table_from_show_create(name.clone(), &sql, &session).unwrap();
        let encoder = TableEncoder::plan(&table, &Default::default(), &config, &Default::default());
        let target = Target { topic: TopicId(0), schema_ids: [0, 0] };
        let reader =
            RecordReader::new(&name, (&encoder.unwrap(), target), &config, &BTreeSet::new(), false);
        let producers = Producers { ids: vec![OURS], ..Producers::default() };
        let authorship = Authorship::new(producers, BTreeSet::new(), None);
        Self { rows: TopicRows::new(&std::env::temp_dir(), reader.into()), authorship, end: 0 }
    }

    /// Takes JSON, with no key for none.
    fn add(&mut self, (producer, table): (i64, &str), key: &str, [before, after]: [&str; 2]) {
        let source = json!({ "name": "fx", "db": "d", "table": table });
        let value = format!(r#"{{"before":{before},"after":{after},"source":{source}}}"#);
        let key = Some(key.as_bytes()).filter(|key| !key.is_empty());
        let record = TopicRecord {
            partition: 0,
            offset: self.end,
            timestamp: self.end,
            producer: Some(producer),
            retry_count: Some(b"0"),
            raw_key: key,
            key,
            value: Some(value.as_bytes()),
        };
        self.rows.add(&record, &mut self.authorship).unwrap();
        self.end += 1;
    }

    fn fold(&mut self) {
        self.rows.fold(&self.authorship, &[self.end]).unwrap();
    }

    fn compare(&mut self, key: &str, row: &str) -> Held {
        let digest = self.rows.reader.digest(row.as_bytes());
        let tag = if key.is_empty() { digest } else { key_tag(key.as_bytes()) };
        self.rows.compare(&[(tag, digest as u64)]).unwrap()[0]
    }

    /// Their offsets, and how many were spared.
    fn leftovers(&mut self, is_former: bool, kept: &[i64]) -> (Vec<i64>, u64) {
        let (listing, mut offsets) =
            (Listing { is_former, kept: kept.into(), after: None }, vec![]);
        loop {
            match self.rows.next_leftovers(&listing, 3).unwrap() {
                ControlFlow::Continue(places) => offsets.extend(places.iter().map(|it| it.1)),
                ControlFlow::Break(spared) => return (offsets, spared.foreign + spared.kept),
            }
        }
    }
}

const KEYED: &str = "`id` int NOT NULL, `n` int, `added` int, PRIMARY KEY (`id`)";
const OWN: (i64, &str) = (OURS, "t");

#[test]
fn a_topic_that_is_folded_in_parts_holds_what_a_consumer_would() {
    let (mut random, mut topic, mut model) =
        (fastrand::Rng::with_seed(2), Topic::of(KEYED), BTreeMap::new());
    let (key, row) =
        (|id| format!(r#"{{"id":{id}}}"#), |id, n| format!(r#"{{"id":{id},"n":{n}}}"#));
    for _ in 0..4 {
        for _ in 0..300 {
            let (id, n) = (random.u32(..200), random.u32(..2));
            if random.u8(..3) == 0 {
                topic.add(OWN, &key(id), [&row(id, n), "null"]);
                model.remove(&id);
            } else {
                model.insert(id, (n, topic.end));
                topic.add(OWN, &key(id), ["null", &row(id, n)]);
            }
        }
        topic.fold();
        topic.rows.touch(&Vec::from_iter((0..20).map(|id| key_tag(key(id).as_bytes())))).unwrap();
        for id in 0..100 {
            let expected = match model.get(&id) {
                _ if id < 20 => Held::Settled,
                None => Held::None,
                Some((0, _)) => Held::Equal,
                Some(_) => Held::Different,
            };
            assert_eq!(topic.compare(&key(id), &row(id, 0)), expected, "{id}");
        }
        let unmet = BTreeSet::from_iter(model.range(100..).map(|(_, &(_, offset))| offset));
        assert_eq!(topic.leftovers(false, &[]), (Vec::from_iter(unmet), 0));
    }
}

#[test]
fn a_row_is_equal_whatever_the_order_the_nulls_and_the_dropped_columns() {
    let mut topic = Topic::of(KEYED);
    topic.add(OWN, r#"{"id":1}"#, ["null", r#"{"dropped":3,"n":2,"id":1}"#]);
    topic.add(OWN, r#"{"id":2}"#, ["null", r#"{"id":2,"n":5}"#]);
    topic.fold();
    assert_eq!(topic.compare(r#"{"id":1}"#, r#"{"id":1,"n":2,"added":null}"#), Held::Equal);
    assert_eq!(topic.compare(r#"{"id":2}"#, r#"{"id":2,"n":null,"added":5}"#), Held::Different);
}

#[test]
fn only_rows_that_are_surely_ours_alone_and_not_kept_are_left_over() {
    let (mut topic, row) = (Topic::of(KEYED), ["null", r#"{"n":1}"#]);
    let (shard, stranger) = ((OURS, "other"), (9, "t"));
    let writers =
        [vec![OWN], vec![OWN], vec![shard], vec![stranger], vec![shard, OWN], vec![OWN, shard]];
    for (id, writers) in writers.into_iter().enumerate() {
        writers.into_iter().for_each(|it| topic.add(it, &format!(r#"{{"id":{id}}}"#), row));
    }
    topic.add(OWN, r#"{"hall":1,"id":1}"#, row);
    topic.fold();
    assert_eq!(topic.leftovers(false, &[]), (vec![0, 1], 2));
    assert_eq!(topic.leftovers(false, &[1]), (vec![1], 3));
    assert_eq!(topic.leftovers(true, &[]), (vec![8], 0));
}

#[test]
fn rows_without_a_key_are_counted_and_a_delete_of_none_takes_none() {
    let (mut topic, [one, two]) = (Topic::of("`n` int"), [r#"{"n":1}"#, r#"{"n":2}"#]);
    for images in [[one, "null"], ["null", one], ["null", one], ["null", one], [one, two]] {
        topic.add(OWN, "", images);
    }
    topic.fold();
    assert_eq!([one; 3].map(|row| topic.compare("", row)), [Held::Equal, Held::Equal, Held::None]);
    assert_eq!(topic.leftovers(false, &[]), (vec![4], 0));
    topic.fold();
    assert_eq!([one, two].map(|row| topic.compare("", row)), [Held::Equal; 2]);
    assert_eq!(topic.leftovers(false, &[]), (vec![1], 0));
}

#[test]
fn the_cache_finds_the_latest_rows_of_a_link_across_loadings() {
    let (mut random, directory) = (fastrand::Rng::with_seed(3), std::env::temp_dir());
    let (mut cache, mut model) = (IndexCache::new(&directory), BTreeMap::<Vec<u8>, Vec<u8>>::new());
    for _ in 0..3 {
        cache.begin_loading();
        let mut loaded = IndexLog::new(&directory);
        model.iter().for_each(|(key, value)| loaded.add(key, Some(value)).unwrap());
        let mut records = Records::default();
        for _ in 0..2000 {
            let key = vec![0, 0, 0, random.u8(1..3), random.u8(..)];
            let state = if random.u8(..20) == 0 { RowState::Doubted } else { RowState::Known };
            let hashes = vec![random.u64(2..30), random.u64(2..30)];
            let (sent_links, occupants) = (random.bool().then_some(7), Occupants::UNKNOWN);
            let value =
                IndexRow { state, links: 2, hashes, sent_links, occupants, key_values: Vec::new() }
                    .to_bytes();
            let value = Some(value).filter(|_| random.u8(..4) > 0);
            model.remove(&key);
            model.extend(value.clone().map(|value| (key.clone(), value)));
            let (key, value) = (Some(records.write(key)), value.map(|it| records.write(it)));
            let (topic, operation) = (TopicId(0), Operation::Notice);
            records.list.push(Record { topic, operation, key, value, headers: 0..0 });
        }
        cache.add(&records).unwrap();
        cache.end_loading(loaded);

        let matching = |is_it: &dyn Fn(&[u8], &[u8]) -> bool| {
            Vec::from_iter(model.clone().into_iter().filter(|(key, value)| is_it(key, value)))
        };
        for hash in 2..30 {
            let expected =
                matching(&|key, it| key[3] == 2 && IndexRow::links_in(it).nth(1) == Some(hash));
            let mut search = |most| {
                cache.search(&IndexQuery::Children { id: 2, link: 1, hashes: vec![hash], most })
            };
            assert!(expected.is_empty() || search(expected.len() - 1).unwrap().is_none());
            assert_eq!(search(1000).unwrap(), Some(expected));
        }
        let keys = IndexQuery::Keys((0..=255).map(|last| vec![0, 0, 0, 2, last]).collect());
        assert_eq!(cache.search(&keys).unwrap(), Some(matching(&|key, _| key[3] == 2)));
        assert_eq!(cache.doubted().unwrap(), matching(&|_, value| IndexRow::is_doubted(value)));
    }
    let obsolete = cache.upkeep(&[2].into()).unwrap().obsolete;
    assert_eq!(obsolete, Vec::from_iter(model.into_keys().filter(|key| key[3] == 1)));
    assert_eq!(cache.upkeep(&[2].into()).unwrap().obsolete, Vec::<Vec<u8>>::new());
}

#[test]
fn tags_tell_keys_apart_and_keep_at_most_a_few_hundred_together() {
    let json = |id: u32| format!(r#"{{"id":{id}}}"#).into_bytes();
    let avro = |id: u32| [&[0, 0, 0, 0, 7][..], &[id as u8 | 0x80, (id >> 7) as u8]].concat();
    let text = |id: u32| format!("7{}", char::from_u32(0x100 + id).unwrap()).into_bytes();
    for (key, groups) in [(&json as &dyn Fn(u32) -> Vec<u8>, 50), (&avro, 40), (&text, 5000)] {
        let tags = Vec::from_iter((1000..6000).map(|id| key_tag(&key(id))));
        let distinct = |shift: u32| BTreeSet::from_iter(tags.iter().map(|it| it >> shift)).len();
        assert_eq!((distinct(0), distinct(64)), (5000, groups));
    }
}
