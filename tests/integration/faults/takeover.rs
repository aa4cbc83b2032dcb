//! A second copy that takes long from its fence to its claim.

use std::time::Duration;

use super::rig::Rig;
use crate::support::Distant;

/// The first copy is always writing, so it notices each fence at once, and finds no claim yet.
#[test]
fn a_slow_second_copy_is_not_fenced_back_for_ever() {
    let mut rig = Rig::shared().with("kafka.timeout", "50s").with("mysql.timeout", "30s").busy();
    let (first, far) =
        (rig.take_process(), Distant::server(rig.mysql.port(), Duration::from_millis(60)));
    rig.set("mysql.port", i64::from(far.port()));
    let second = rig.spawn(&[]);
    rig.adopt(second);
    first.wait().exits(1).says(&["has taken over"]);
    rig.assert_exact();
}
