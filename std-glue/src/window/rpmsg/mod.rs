//! A channel on the kernel's `rpmsg_char` and `rpmsg_ctrl`.

mod endpoint;
mod holder;
mod name;
mod sysfs;
mod target;
mod watcher;

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use standpipe_core::port::RPMSG_PACKET_BYTES;

use self::endpoint::Endpoint;
use self::name::Name;
use self::sysfs::Survey;
use self::target::Target;
use self::watcher::Watcher;
use super::Channel;
use crate::{JobError, Result};

/// How long udev may take to give a new device its permissions.
const SETTLING: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);

/// A [`Channel`] to an RPMsg endpoint of a remote processor.
///
/// When the processor stops, the other side is lost. The channel comes back by itself once the
/// processor has started again. It has one thread, which watches the device and blocks all signals.
///
/// ```no_run
/// use std::time::Duration;
///
/// use standpipe::Config;
/// use standpipe::window::{Rpmsg, Window};
///
/// let channel = Rpmsg::open("motor-control", Duration::from_secs(5))?;
/// let job = Config::from_env()?.window(Window::over(channel)?)?;
/// # Ok::<(), standpipe::JobError>(())
/// ```
pub struct Rpmsg {
    watcher: Watcher,
    packet_bytes: usize,
}

impl Rpmsg {
    /// Opens an endpoint, and waits up to `wait` for it to appear. One that is in use is refused at
    /// once.
    ///
    /// | `name` | Is |
    /// |---|---|
    /// | `SERVICE` | The service that the firmware has announced by this name |
    /// | `PROCESSOR/SERVICE`, `SERVICE:ADDRESS`, or both | One of several. A processor is `remoteproc0`, or its name in sysfs. |
    /// | `/dev/rpmsg0` | An endpoint's device, or a link to one |
    /// | `/dev/rpmsg_ctrl0:ADDRESS` | An endpoint of that processor's, which need not be announced |
    ///
    /// If the endpoint has no device, this makes one, and destroys it when it is dropped.
    pub fn open(name: &str, wait: Duration) -> Result<Self> {
        let (parsed, start) = (Name::parse(name).map_err(failed(name))?, Instant::now());
        let mut unsettled_since = None;
        loop {
            let error = match connect(name, &parsed) {
                Ok((target, endpoint)) => {
                    let watcher = Watcher::start(target, endpoint).map_err(failed(name))?;
                    return Ok(Self { watcher, packet_bytes: RPMSG_PACKET_BYTES });
                }
                Err(error) => error,
            };
            let may_pass = match &error {
                JobError::System { source, .. } => match source.kind() {
                    ErrorKind::NotFound => start.elapsed() < wait,
                    ErrorKind::PermissionDenied | ErrorKind::Interrupted => {
                        unsettled_since.get_or_insert_with(Instant::now).elapsed() < SETTLING
                    }
                    _ => false,
                },
                _ => false,
            };
            if !may_pass {
                return Err(error);
            }
            thread::sleep(RETRY);
        }
    }

    /// Sets the most bytes in a packet. The default, 496, is all that the kernel's virtio buffers hold.
    #[must_use]
    pub fn with_packet_bytes(self, packet_bytes: usize) -> Self {
        Self { packet_bytes, ..self }
    }
}

fn connect(text: &str, name: &Name) -> Result<(Target, Endpoint)> {
    let target = Survey::take().and_then(|survey| name.locate(text, &survey));
    let target = target.map_err(failed(text))?;
    target.connect().map(|endpoint| (target, endpoint))
}

fn failed(name: &str) -> impl FnOnce(io::Error) -> JobError + use<> {
    JobError::system(format!("open the RPMsg endpoint `{name}`"))
}

impl Channel for Rpmsg {
    fn packet_bytes(&self) -> usize {
        self.packet_bytes
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        self.watcher.send(packet)
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        self.watcher.receive(into)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.watcher.descriptor()
    }
}
