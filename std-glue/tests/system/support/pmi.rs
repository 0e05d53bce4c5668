//! A launcher that serves PMI-1, and never ends a job. Like the real ones, it shows no put before
//! the next barrier, and takes a key only once. Like Slurm, it answers only the first `init`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use super::{Outcome, Program, Running};

#[derive(Clone, Copy)]
pub struct PmiLauncher {
    pub ranks: usize,
    pub longest_value: usize,
    /// A command, and what it gets in place of its reply.
    pub fault: Option<(&'static str, Fault)>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    Says(&'static str),
    SaysAndHangsUp(&'static str),
    /// Ends no line, however much it sends.
    Rambles,
}

#[derive(Default)]
struct Store {
    pending: HashMap<String, String>,
    visible: HashMap<String, String>,
    in_barrier: Vec<UnixStream>,
}

pub struct Ended {
    pub outcome: Outcome,
    pub said_goodbye: bool,
}

impl PmiLauncher {
    pub fn of(ranks: usize) -> Self {
        Self { ranks, longest_value: 1024, fault: None }
    }

    pub fn run(self, program: &Program) -> Vec<Ended> {
        self.run_each(&vec![program.clone(); self.ranks])
    }

    /// Ranks past the last program never arrive.
    pub fn run_each(self, programs: &[Program]) -> Vec<Ended> {
        let store = Arc::new(Mutex::default());
        let started = Vec::from_iter(programs.iter().enumerate().map(|(rank, program)| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let program = program.with("PMI_RANK", rank).with("PMI_SIZE", self.ranks);
            let mut command = program.with("PMI_FD", 0).unstarted();
            let store = store.clone();
            let running = Running::start(command.stdin(OwnedFd::from(theirs)));
            (running, thread::spawn(move || self.serve(&ours, &store)))
        }));
        Vec::from_iter(started.into_iter().map(|(mut running, server)| Ended {
            outcome: running.finish(),
            said_goodbye: server.join().unwrap(),
        }))
    }

    /// Says whether the rank said goodbye.
    fn serve(self, mut socket: &UnixStream, store: &Mutex<Store>) -> bool {
        let mut is_greeted = false;
        for line in BufReader::new(socket).lines().map_while(Result::ok) {
            assert!(line.len() < 1024, "Slurm would cut this short: {line}");
            let request = HashMap::from_iter(line.split(' ').map(|it| it.split_once('=').unwrap()));
            let fault = self.fault.filter(|(command, _)| *command == request["cmd"]);
            let reply = match fault.map(|(_, fault)| fault) {
                Some(Fault::Says(text) | Fault::SaysAndHangsUp(text)) => text.into(),
                Some(Fault::Rambles) => "and so on ".repeat(1000),
                None if request["cmd"] == "init" && mem::replace(&mut is_greeted, true) => continue,
                None => self.reply(&request, socket, &mut store.lock().unwrap()),
            };
            // The rank may have given up.
            let _ = socket.write_all(reply.as_bytes());
            if request["cmd"] == "finalize" || matches!(fault, Some((_, Fault::SaysAndHangsUp(_))))
            {
                return request["cmd"] == "finalize";
            }
        }
        false
    }

    /// Its replies take the liberties that the protocol allows.
    fn reply(
        self,
        request: &HashMap<&str, &str>,
        socket: &UnixStream,
        store: &mut Store,
    ) -> String {
        let longest = self.longest_value;
        match request["cmd"] {
            "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n".into(),
            "get_maxes" => format!("vallen_max={longest}  cmd=maxes keylen_max=64 mood=good \n"),
            "get_my_kvsname" => "cmd=my_kvsname kvsname=store\n".into(),
            "put" => {
                let (key, value) = (request["key"], request["value"]);
                assert!(request["kvsname"] == "store" && key.len() < 64 && value.len() < longest);
                assert!(!value.contains('=') && !store.visible.contains_key(key));
                assert_eq!(store.pending.insert(key.into(), value.into()), None);
                "cmd=put_result rc=0 msg=success\n".into()
            }
            "barrier_in" => {
                store.in_barrier.push(socket.try_clone().unwrap());
                if store.in_barrier.len() == self.ranks {
                    store.visible.extend(store.pending.drain());
                    for mut waiting in store.in_barrier.drain(..) {
                        let _ = waiting.write_all(b"cmd=barrier_out\n");
                    }
                }
                String::new()
            }
            "get" => match store.visible.get(request["key"]) {
                Some(value) => format!("cmd=get_result rc=0 msg=success value={value}\n"),
                None => "cmd=get_result rc=-1 msg=key_not_found value=unknown\n".into(),
            },
            "finalize" => "cmd=finalize_ack\n".into(),
            other => panic!("{other} is not a command of start-up"),
        }
    }
}
