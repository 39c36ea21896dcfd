//! x
pub async fn all() {}
