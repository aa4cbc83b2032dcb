//! A start does not wait for one answer after another where it can ask for all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use memchr::memmem;

use crate::support::{Pipeline, packet_relay, wait_until};

#[test]
fn a_first_start_asks_for_the_definitions_of_all_uncaptured_tables_before_it_has_the_first() {
    const TABLES: usize = 12;
    let tables =
        (0..TABLES).map(|it| format!("CREATE TABLE bystander{it} (asked_for_in_bulk INT);"));
    let pipeline = Pipeline::new(&(String::from_iter(tables) + "CREATE TABLE t (id INT KEY)"));
    let question = format!("\x03SHOW CREATE TABLE `{}`.`bystander", pipeline.database);
    let (asked, answered) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let answers = Arc::clone(&answered);
    let port = packet_relay(pipeline.mysql.port(), move |packet| {
        if packet.starts_with(question.as_bytes()) {
            asked.fetch_add(1, Ordering::Relaxed);
        } else if memmem::find(packet, b"`asked_for_in_bulk`").is_some() {
            wait_until("the other questions", || asked.load(Ordering::Relaxed) >= TABLES);
            answered.fetch_add(1, Ordering::Relaxed);
        }
        None
    });
    let captured = vec![format!("{}.t", pipeline.database)];
    let pipeline = pipeline
        .with("mysql.port", i64::from(port))
        .with("mysql.ssl_mode", "disabled")
        .with("capture.tables", captured);
    assert_eq!(pipeline.catch_up().summary()["retries"], 0);
    assert!(answers.load(Ordering::Relaxed) >= TABLES);
}
