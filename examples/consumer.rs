//! Handles every outcome, and carries on after a restart from the cursor that it saved.
//!
//! With `actonce dev` running: `cargo run --example consumer -- outcomes.cursor`.

use std::{env, error::Error, fs, io::ErrorKind};

use actonce::{
    client::{Client, Server, Start, Verdict},
    wire::pb::CommandFilter,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("Give a file to keep the cursor in.")?;
    let url = env::var("ACTONCE_SERVER").unwrap_or_else(|_| Server::DEFAULT_URL.to_owned());
    let start = match fs::read_to_string(&path) {
        Ok(cursor) => Start::After(cursor),
        Err(error) if error.kind() == ErrorKind::NotFound => Start::Beginning,
        Err(error) => return Err(error.into()),
    };

    let mut outcomes = Client::new(&Server::new(&url)?).outcomes(CommandFilter::default(), start);
    loop {
        let response = outcomes.next().await?;
        for event in response.events {
            let transition = event.transition.unwrap_or_default();
            let verdict = Verdict::of(transition.to_state(), transition.effect());
            println!("{} step {}: {verdict}", event.command_id, transition.step);
        }
        // A crash before this line repeats the events above. To handle each exactly once, save the cursor
        // in the same transaction as their effects.
        let draft = format!("{path}.new");
        fs::write(&draft, response.cursor)?;
        fs::rename(draft, &path)?;
    }
}
