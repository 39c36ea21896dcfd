//! Tokens, and what they allow.
//!
//! [`Tokens::check`] turns a token's text into a [`Principal`]. A handler asks [`Principal::may`] about
//! its role, and hands its `reach` to the engine, which keeps it to its devices and types.

mod budget;
mod grant;
mod issue;
mod keeper;
mod principal;
mod secret;
mod store;
mod tokens;

pub use budget::{Quota, Share};
pub use grant::{Grant, Permission, Role};
pub use issue::{Issued, Minted};
pub use principal::Principal;
pub use secret::{Digest, check_plain_name, fleet_of, named_fleet};
pub use store::{Found, SecretStore, Token, TokenStore};
pub use tokens::{Tokens, invalid_token};
