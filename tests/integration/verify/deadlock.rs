//! The server may end a look at a definition for the sake of someone's DDL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{BIRDS, loaded, verify};
use crate::support::{DEADLOCK, packet_relay};

/// Answers every other `SHOW CREATE TABLE` of a connection as a deadlock's victim, and counts those.
fn deadlocking_relay(target: u16, count: Arc<AtomicUsize>) -> u16 {
    let mut has_lost = false;
    packet_relay(target, move |packet| {
        has_lost = !has_lost && packet.starts_with(b"\x03SHOW CREATE TABLE");
        count.fetch_add(usize::from(has_lost), Ordering::Relaxed);
        has_lost.then_some(DEADLOCK)
    })
}

#[test]
fn a_definition_is_asked_for_again_after_a_deadlock() {
    let (mut pipeline, count) = (loaded(BIRDS), Arc::new(AtomicUsize::new(0)));
    let port = deadlocking_relay(pipeline.mysql.port(), Arc::clone(&count));
    pipeline.set("mysql.ssl_mode", "disabled");
    pipeline.set("mysql.port", i64::from(port));
    verify(&pipeline, &[]).succeeds();
    assert!(count.load(Ordering::Relaxed) > 0);
}
