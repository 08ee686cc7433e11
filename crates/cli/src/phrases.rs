//! The phrases of Kafka's log that Testcontainers and health checks wait for, on standard output.

use std::io::Write;
use std::sync::Arc;

use klamm_engine::Engine;
use klamm_metadata::settings::ADVERTISED;

/// Call it once the listeners answer.
pub(crate) async fn print(engine: Arc<Engine>) {
    let (id, mut images) = (engine.settings().node_id, engine.quorum().watch());
    say(&format!(
        "Klamm is ready. In Kafka's words: [KafkaServer id={id}] started, \
         Transitioning from RECOVERY to RUNNING, Kafka Server started, Creating new log file"
    ));
    // Rust's Confluent module starts a change of the addresses, and then waits only for this.
    if images
        .wait_for(|it| it.broker_overrides().of(Some(id)).contains_key(ADVERTISED))
        .await
        .is_ok()
    {
        say("Klamm advertises the addresses that were set at run time. In Kafka's words: \
             Checking need to trigger auto leader balancing");
    }
}

fn say(line: &str) {
    // Nobody may be reading.
    let _ = writeln!(std::io::stdout(), "{line}");
}
