//! A loopback port that stays ours while the program that listens on it restarts.

use std::net::SocketAddr;

use tokio::net::TcpSocket;

pub struct Port {
    pub address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        // Linux hands a bound port to nobody else, yet lets a program that asks for it listen there.
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            address: socket.local_addr().unwrap(),
            _reservation: cfg!(target_os = "linux").then_some(socket),
        }
    }
}
