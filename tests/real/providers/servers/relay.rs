//! A TCP relay that can be cut, which makes a shared server unreachable for one test alone.

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub struct Relay {
    pub port: u16,
    connected: watch::Sender<bool>,
    _runtime: Runtime,
}

impl Relay {
    pub fn to(target_port: u16) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (connected, state) = watch::channel(true);
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut state = state.clone();
                let carry = async move {
                    let mut server = TcpStream::connect(("127.0.0.1", target_port)).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                };
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|connected| !connected) => {}
                        _ = carry => {}
                    }
                });
            }
        });
        Self { port, connected, _runtime: runtime }
    }

    pub fn set_connected(&self, connected: bool) {
        self.connected.send_replace(connected);
    }
}
