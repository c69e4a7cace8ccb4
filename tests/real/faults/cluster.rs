//! Kafka brokers that one test owns, and may therefore kill. Broker 0 is also the controller.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;

use crate::support::{Kafka, eventually, send_signal};

pub struct Cluster {
    pub folder: TempDir,
    addresses: Vec<String>,
    brokers: Vec<Option<Child>>,
    _turn: MutexGuard<'static, ()>,
}

/// Below the ephemeral range, where an outgoing connection could take the port while its broker is down.
pub fn free_address() -> String {
    let bind = || TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..32_000))).ok();
    eventually("a free port", bind).local_addr().unwrap().to_string()
}

fn java(class: &str) -> Command {
    let jars = std::env::var("KAFKA_JARS").expect("KAFKA_JARS is not set; see ops/fault-suite");
    let mut command = Command::new("java");
    command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", &format!("{jars}/*")]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.args(["-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info", class]);
    command
}

impl Cluster {
    pub fn of_three() -> Self {
        Self::start(TempDir::new().unwrap(), 3, "", "", &[])
    }

    /// `listener` and `settings` are added to each broker's, and `format_args` to those that format its storage.
    pub fn start(folder: TempDir, size: usize, listener: &str, settings: &str, format_args: &[&str]) -> Self {
        // On a small machine, brokers would not start in time beside another test's.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let (controller, addresses) = (free_address(), (0..size).map(|_| free_address()).collect());
        let mut cluster = Self { folder, addresses, brokers: (0..size).map(|_| None).collect(), _turn };
        let formatting = cluster.addresses.iter().enumerate().map(|(id, address)| {
            let (roles, quorum) = if id == 0 {
                ("broker,controller", format!(",CONTROLLER://{controller}"))
            } else {
                ("broker", "".into())
            };
            let properties = format!(
                "process.roles={roles}\nnode.id={id}\nlisteners=PLAINTEXT://{address}{quorum}{listener}\n\
                 controller.listener.names=CONTROLLER\ncontroller.quorum.voters=0@{controller}\nlog.dirs={}\n\
                 auto.create.topics.enable=false\ngroup.initial.rebalance.delay.ms=0\nmin.insync.replicas={}\n\
                 offsets.topic.replication.factor={size}\noffsets.topic.num.partitions=3\n\
                 log.cleaner.dedupe.buffer.size=8388608\n{settings}",
                cluster.path(id, "data").display(),
                size.min(2),
            );
            fs::write(cluster.path(id, "properties"), properties).unwrap();
            let mut format = java("kafka.tools.StorageTool");
            format.args(["format", "-t", "cnVuYm91bmQtZmF1bHRzMQ", "-c"]).arg(cluster.path(id, "properties"));
            format.args(format_args).stdout(File::create(cluster.path(id, "log")).unwrap()).spawn().unwrap()
        });
        for mut format in formatting.collect::<Vec<_>>() {
            assert!(format.wait().unwrap().success());
        }
        cluster.revive();
        cluster
    }

    fn path(&self, broker: usize, extension: &str) -> PathBuf {
        self.folder.path().join(format!("{broker}.{extension}"))
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::at(&self.addresses.join(","))
    }

    pub fn signal(&self, broker: usize, signal: &str) {
        send_signal(self.brokers[broker].as_ref().unwrap(), signal);
    }

    /// Sends the signal, and waits for the broker to end.
    pub fn end(&mut self, broker: usize, signal: &str) {
        self.signal(broker, signal);
        self.brokers[broker].take().unwrap().wait().unwrap();
    }

    /// Starts the brokers that are down, and waits until every replica has caught up.
    pub fn revive(&mut self) {
        for id in 0..self.brokers.len() {
            if self.brokers[id].is_none() {
                let (log, mut command) = (File::create(self.path(id, "log")).unwrap(), java("kafka.Kafka"));
                command.arg(self.path(id, "properties")).stdout(log.try_clone().unwrap()).stderr(log);
                self.brokers[id] = Some(command.spawn().unwrap());
            }
        }
        for id in 0..self.brokers.len() {
            eventually("a broker to start", || {
                let log = fs::read_to_string(self.path(id, "log")).unwrap();
                assert!(self.brokers[id].as_mut().unwrap().try_wait().unwrap().is_none(), "a broker exited:\n{log}");
                log.contains("Kafka Server started").then_some(())
            });
        }
        let kafka = self.kafka();
        eventually("the replicas to catch up", || {
            let metadata = kafka.admin.inner().fetch_metadata(None, std::time::Duration::from_secs(5)).ok()?;
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            let is_whole = partitions.all(|partition| partition.isr().len() == partition.replicas().len());
            (is_whole && metadata.brokers().len() == self.brokers.len()).then_some(())
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for broker in self.brokers.iter_mut().flatten() {
            let _ = broker.kill();
            let _ = broker.wait();
        }
    }
}
