//! What a JVM spends on compiling, which a broker or a worker that has run for long does not.

use std::time::{Duration, Instant};

use crate::measure;

const LOOK: Duration = Duration::from_secs(3);
/// Of one core, for all compilers together.
const SETTLED: f64 = 0.05;

pub(crate) fn compiling_seconds(jvms: &[u32]) -> f64 {
    let threads = jvms.iter().flat_map(|&jvm| measure::threads(jvm));
    threads.filter(|thread| thread.name.contains("CompilerThre")).map(|thread| thread.cpu).sum()
}

/// Returns once the compilers have little left to do under the present load, or after `longest`.
pub(crate) fn wait_for_compilers(jvms: &[u32], longest: Duration) {
    let began = Instant::now();
    while began.elapsed() < longest {
        let before = compiling_seconds(jvms);
        std::thread::sleep(LOOK);
        if compiling_seconds(jvms) - before < LOOK.as_secs_f64() * SETTLED {
            return;
        }
    }
}
