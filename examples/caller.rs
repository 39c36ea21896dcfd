//! Unlocks a door for an order, and acts on what is known afterwards.
//!
//! With `actonce dev` running: `cargo run --example caller -- order-8841 DOOR`. A second run with the same
//! order opens nothing.

use std::{
    env,
    error::Error,
    time::{Duration, SystemTime},
};

use actonce::client::{Client, Command, SendError, Server, Verdict};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let (order, door) = arguments.next().zip(arguments.next()).ok_or("Give an order's ID and a door's.")?;
    let url = env::var("ACTONCE_SERVER").unwrap_or_else(|_| Server::DEFAULT_URL.to_owned());
    let client = Client::new(&Server::new(&url)?);

    // The ID comes from the intent, so a crash and a rerun of this program make a copy, not a second command.
    let unlock = Command::new(format!("unlock/{order}"), door, "door.unlock")
        .correlation_id(order)
        .expire_time(SystemTime::now() + Duration::from_secs(20));

    match client.send(unlock).await {
        Ok(sent) => match sent.receipt.verdict() {
            Verdict::Succeeded => println!("The door was unlocked."),
            Verdict::DidNotAct => println!("The door stayed locked: {:?}", sent.receipt.message),
            Verdict::FailedAfterActing => println!("The lock moved and failed: {:?}", sent.receipt.message),
            Verdict::InDoubt | Verdict::Live => println!("The door may be open. Someone must look."),
        },
        Err(SendError::NotStored(cause)) => println!("This run sent nothing. {cause}"),
        Err(doubt) => println!("{doubt}"),
    }
    Ok(())
}
