//! How long a worker group takes to replace a worker.

use std::time::Instant;

use crate::Bench;
use crate::support::Fleet;

const SHARED_PIPELINES: usize = 12;

pub(crate) fn takeover(bench: &Bench) {
    let mut fleet = Fleet::on(&bench.mysql, &bench.kafka, SHARED_PIPELINES);
    let mut workers = Vec::from_iter((0..3).map(|_| fleet.worker()));
    fleet.settled_on(&Vec::from_iter(&workers));
    fleet.start_writing();
    println!(
        "| | pipelines moved | seconds until all of them commit records again |\n|---|--:|--:|"
    );
    for (name, signal) in [("kill -9", libc::SIGKILL), ("SIGTERM", libc::SIGTERM)] {
        let before = fleet.settled_on(&Vec::from_iter(&workers));
        let (mut leaver, began) = (workers.remove(0), Instant::now());
        leaver.signal(signal);
        let shares = fleet.settled_on(&Vec::from_iter(&workers));
        let mut moved = 0;
        for ((worker, share), had) in workers.iter().zip(&shares).zip(&before[1..]) {
            for pipeline in share.iter().filter(|pipeline| !had.contains(pipeline)) {
                worker.wait_for(pipeline, "a record", |status| status["records"] != 0);
                moved += 1;
            }
        }
        println!(
            "| {name} | {moved} of {SHARED_PIPELINES} | {:.1} |",
            began.elapsed().as_secs_f64()
        );
        workers.push(fleet.worker());
    }
    fleet.assert_exact();
}
