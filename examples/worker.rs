//! A whole worker. Run it, then: `actonce send door-1 door.unlock`

use actonce::{client::Server, worker::*};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (journal, server) = (FileJournal::open("doors.journal")?, Server::new(Server::DEFAULT_URL)?);
    let worker = Worker::new("doors".parse()?, journal, server);
    let worker = worker.types("types.'door.unlock'.side_effect = 'action'");
    worker.devices().serve(&"door-1".parse()?);
    Ok(worker.run(unlock, tokio::signal::ctrl_c()).await?)
}

async fn unlock(execution: Execution) -> Outcome {
    println!("Unlocking {} for {}", execution.attempt.device_id, execution.attempt.command_id);
    Ok(Succeeded::replied().result("unlocked"))
}
