//! One database, and plain SQL on it.

use std::{net::SocketAddr, sync::LazyLock};

use tokio_postgres::{Client, NoTls, Row, types::FromSqlOwned};

use super::Cluster;

static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&["max_connections=500"]));

#[derive(Clone, Debug)]
pub struct Database {
    pub address: SocketAddr,
    pub name: String,
    /// For the user `actonce`.
    pub password: String,
}

impl Database {
    /// An empty database in the cluster that the tests share.
    pub async fn fresh() -> Self {
        SHARED.database().sibling().await
    }

    /// An empty database in the same cluster.
    pub async fn sibling(&self) -> Self {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        self.execute(&format!("CREATE DATABASE {name} TEMPLATE template0")).await;
        Self { name, ..self.clone() }
    }

    pub fn url(&self) -> String {
        self.url_through(self.address)
    }

    /// Its URL by way of a proxy or a pooler.
    pub fn url_through(&self, address: SocketAddr) -> String {
        format!("postgres://actonce:{}@{address}/{}?sslmode=disable", self.password, self.name)
    }

    /// A connection of its own, for parameters or to hold a transaction open.
    pub async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub async fn execute(&self, statements: &str) {
        self.connect().await.batch_execute(statements).await.unwrap();
    }

    pub async fn rows(&self, query: &str) -> Vec<Row> {
        self.connect().await.query(query, &[]).await.unwrap()
    }

    /// The one value that a query returns.
    pub async fn value<T: FromSqlOwned>(&self, query: &str) -> T {
        self.connect().await.query_one(query, &[]).await.unwrap().get(0)
    }

    /// `count("jobs WHERE ...")`.
    pub async fn count(&self, from: &str) -> i64 {
        self.value(&format!("SELECT count(*) FROM {from}")).await
    }
}
