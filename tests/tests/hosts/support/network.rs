//! Two network namespaces, and the link between them.

use std::process::{self, Command};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Each host's end of the link.
pub const DEVICE: &str = "wire";

pub struct Network {
    hosts: [String; 2],
}

fn ip(line: &str) {
    let output = Command::new("ip").args(line.split(' ')).output().expect("iproute2 is installed");
    assert!(output.status.success(), "ip {line}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Network {
    pub fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let stem = format!("standpipe-{}-{}", process::id(), MADE.fetch_add(1, Relaxed));
        let network = Self { hosts: ["a", "b"].map(|host| format!("{stem}-{host}")) };
        let [one, other] = &network.hosts;
        network.hosts.iter().for_each(|host| ip(&format!("netns add {host}")));
        ip(&format!("-n {one} link add {DEVICE} type veth peer name {DEVICE} netns {other}"));
        for (host, number) in network.hosts.iter().zip(1..) {
            ip(&format!("-n {host} address add 192.0.2.{number}/24 dev {DEVICE}"));
            ip(&format!("-n {host} link set lo up"));
            ip(&format!("-n {host} link set {DEVICE} up"));
        }
        // UCX passes over a device that is not running yet.
        for host in 0..2 {
            super::eventually("the link is up", || {
                let mut state = network.command(host);
                state.args(["cat", &format!("/sys/class/net/{DEVICE}/operstate")]);
                state.output().unwrap().stdout == b"up\n"
            });
        }
        network
    }

    /// The words that run a command on a host, in the same process.
    pub fn wrapper(&self, host: usize) -> [&str; 4] {
        ["ip", "netns", "exec", &self.hosts[host]]
    }

    pub fn command(&self, host: usize) -> Command {
        let [program, arguments @ ..] = self.wrapper(host);
        let mut command = Command::new(program);
        command.args(arguments);
        command
    }

    /// Drops packets as they arrive, so that their sender is told nothing.
    pub fn cut(&self) {
        let rules = format!(
            "add table inet cut; add chain inet cut input {{ type filter hook input priority 0; }}; \
             add rule inet cut input iifname {DEVICE} drop"
        );
        self.nft(&rules);
    }

    pub fn mend(&self) {
        self.nft("delete table inet cut");
    }

    /// Whether every byte that a socket was given has been read at its other end.
    pub fn is_drained(&self) -> bool {
        (0..2).all(|host| {
            let sockets = self.command(host).args(["ss", "-Htn"]).output().unwrap();
            assert!(sockets.status.success());
            let sockets = String::from_utf8(sockets.stdout).unwrap();
            sockets.lines().all(|line| line.split_whitespace().skip(1).take(2).eq(["0", "0"]))
        })
    }

    fn nft(&self, rules: &str) {
        for host in 0..2 {
            assert!(self.command(host).args(["nft", rules]).status().unwrap().success(), "{rules}");
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in &self.hosts {
            // It may never have been made.
            let _ = Command::new("ip").args(["netns", "delete", host]).output();
        }
    }
}
