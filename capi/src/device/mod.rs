//! Joining an agent through a UIO or a VFIO device.

mod doorbell;
mod vfio;

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;

use standpipe::Config;
use standpipe::window::{Registers, Window};

use self::doorbell::{sp_accesses, sp_pci_interrupt};
use self::vfio::sp_vfio;
use crate::arguments::given;
use crate::client::sp_client;
use crate::config::sp_config;
use crate::failure::{Failure, Outcome, call};
use crate::io_addresses::sp_io_pinner;
use crate::linux::{configure, join_window, path};
use crate::status::sp_status;

/// Memory or registers: either in a file, or in a BAR.
#[repr(C)]
pub struct sp_place<'a> {
    /// A UIO map such as `/dev/uio0:1` or `/dev/uio0:NAME`, or another file.
    pub path: *const c_char,
    pub vfio: Option<&'a sp_vfio>,
    pub bar: u32,
    /// Both are zero for all of a file, and for registers in a BAR.
    pub offset: u64,
    pub len: usize,
}

/// A window in a device, with its doorbell and its DMA: see docs/devices.md. Zero leaves a part out.
#[repr(C)]
pub struct sp_device_window<'a> {
    pub memory: sp_place<'a>,
    /// The UIO device whose interrupt says that the other side has rung.
    pub uio_path: *const c_char,
    /// Or else an interrupt of the PCI device that has `registers`, or failing that `memory`.
    pub pci_interrupt: sp_pci_interrupt,
    pub vector: u32,
    /// The mailbox.
    pub registers: sp_place<'a>,
    /// Once, as the window opens: has the mailbox interrupt this side.
    pub enable: sp_accesses,
    /// After each interrupt, and before the line is unmasked: has the mailbox lower it.
    pub clear: sp_accesses,
    /// Interrupts the other side.
    pub ring: sp_accesses,
    /// Where `ring` goes, if not to `registers`.
    pub ring_registers: sp_place<'a>,
    /// The device in whose IOMMU pins are mapped, within the `budget` of an `sp_config` that has no
    /// `pinner`. The IOMMU opens whole pages, so the device can reach what shares a page with a pin.
    pub dma: Option<&'a sp_vfio>,
    /// The bits in an address of its DMA engine.
    pub dma_address_bits: u32,
    /// As in `sp_window_file`.
    pub heartbeat_ms: u32,
    pub as_agent: bool,
    /// The memory is cached and coherent, although it is a device's. Only then can it have segments.
    pub is_ordinary_memory: bool,
}

const ONE_PLACE: Failure = Failure::Invalid("an sp_place has either a `path` or a `vfio`");

/// Each method's `self` follows the C contract, which is its condition for safety.
impl sp_place<'_> {
    fn is_given(&self) -> bool {
        !self.path.is_null() || self.vfio.is_some()
    }

    unsafe fn window(&self) -> Outcome<Window> {
        // SAFETY: by the caller's promise.
        Ok(match (unsafe { path(self.path) }, self.vfio, self.offset, self.len) {
            (Some(file), None, 0, 0) => Window::open_whole(file),
            (Some(file), None, offset, len) => Window::open(file, offset, len),
            (None, Some(vfio), offset, len) => vfio.device.window(self.bar, offset, len),
            _ => return Err(ONE_PLACE),
        }?)
    }

    unsafe fn registers(&self) -> Outcome<Registers> {
        // SAFETY: by the caller's promise.
        match (unsafe { path(self.path) }, self.vfio, self.offset, self.len) {
            (Some(file), None, 0, 0) => Ok(Registers::open(file)?),
            (Some(file), None, offset, len) => Ok(Registers::open_part(file, offset, len)?),
            (None, Some(vfio), 0, 0) => vfio.registers(self.bar).cloned(),
            (None, Some(_), ..) => Err(Failure::Invalid("registers are all of a BAR")),
            (None, None, ..) => Err(Failure::Null("registers")),
            _ => Err(ONE_PLACE),
        }
    }
}

impl sp_device_window<'_> {
    fn configure(&self, own: Option<&sp_config>) -> Outcome<Config> {
        let config = configure(own)?;
        let Some(dma) = self.dma else { return Ok(config) };
        let own = given(own, "config")?;
        if own.pinner.pin.is_some() {
            return Err(Failure::Invalid("`dma` takes the place of a `pinner`"));
        }
        let budget = given(sp_config { pinner: sp_io_pinner(), ..*own }.pin_budget()?, "budget")?;
        // SAFETY: the cache gets this budget, and the header says what the device can reach.
        let pinner = unsafe { dma.device.pinner(&budget, self.dma_address_bits) }?;
        Ok(config.firehose(budget, Arc::new(pinner)))
    }
}

/// As `sp_init_window`, for a window in a device. It copies what it needs of `window`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_init_device(
    config: Option<&sp_config>,
    window: Option<&sp_device_window<'_>>,
    client: Option<&mut MaybeUninit<*mut sp_client>>,
) -> sp_status {
    call(|| {
        let (own, client) = (given(window, "window")?, given(client, "client")?);
        let config = own.configure(config)?;
        // SAFETY: by the C contract.
        let mut window = unsafe { own.add_doorbell(own.memory.window()?) }?;
        if own.is_ordinary_memory {
            window = window.assume_ordinary_memory();
        }
        client.write(join_window(&config, window, own.heartbeat_ms, own.as_agent)?);
        Ok(())
    })
}
