//! The timing of the nodes, and of the test that waits for them.

use std::time::Duration;

use runnel_consensus::Timing;

/// Five unoptimised nodes on a busy machine cannot keep up with a faster heartbeat.
const HEARTBEAT: Duration = Duration::from_millis(150);
pub(crate) const TIMING: Timing =
    Timing { heartbeat: HEARTBEAT, log_retention: HEARTBEAT.saturating_mul(120) };
/// Far longer than anything should take. It only keeps a broken run from hanging.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(90);
