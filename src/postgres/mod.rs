//! The store, on PostgreSQL.
