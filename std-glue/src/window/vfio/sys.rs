//! VFIO's system calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::{io, ptr};

use bytemuck::{Pod, try_pod_read_unaligned};
use rustix::ioctl::opcode;
use standpipe_core::firehose::Region;
use vfio_bindings::bindings::vfio::*;

/// The requests of `linux/vfio.h`, counted from `VFIO_BASE`. They are macros, which the bindings lack.
#[derive(Clone, Copy)]
enum Request {
    SetIommu = 2,
    GroupStatus = 3,
    SetContainer = 4,
    DeviceFile = 6,
    RegionInfo = 8,
    IrqInfo = 9,
    SetIrqs = 10,
    IommuInfo = 12,
    MapDma = 13,
    UnmapDma = 14,
}

/// # Safety
/// The argument is what the request takes.
unsafe fn ioctl(file: &File, request: Request, argument: *const c_void) -> io::Result<i32> {
    let request = opcode::none(VFIO_TYPE, VFIO_BASE as u8 + request as u8);
    // SAFETY: by the caller's promise.
    match unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// # Safety
/// `T` is the request's struct, and its `argsz` is at most its size.
unsafe fn exchange<T>(file: &File, request: Request, mut argument: T) -> io::Result<T> {
    // SAFETY: by the caller's promise.
    unsafe { ioctl(file, request, (&raw mut argument).cast()) }.map(|_| argument)
}

const fn argsz<T>() -> u32 {
    size_of::<T>() as u32
}

pub fn is_viable(group: &File) -> io::Result<bool> {
    let status = vfio_group_status { argsz: argsz::<vfio_group_status>(), flags: 0 };
    // SAFETY: it is the request's struct.
    Ok(unsafe { exchange(group, Request::GroupStatus, status) }?.flags & VFIO_GROUP_FLAGS_VIABLE
        != 0)
}

pub fn set_container(group: &File, container: &File) -> io::Result<()> {
    let number = container.as_raw_fd();
    // SAFETY: the request reads one descriptor.
    unsafe { ioctl(group, Request::SetContainer, (&raw const number).cast()) }.map(drop)
}

pub fn set_iommu(container: &File) -> io::Result<()> {
    let kind = ptr::without_provenance(VFIO_TYPE1v2_IOMMU as usize);
    // SAFETY: the request takes a number.
    unsafe { ioctl(container, Request::SetIommu, kind) }.map(drop)
}

pub fn open_device(group: &File, name: &CStr) -> io::Result<File> {
    // SAFETY: the request reads a string, and gives a new descriptor.
    unsafe { Ok(File::from_raw_fd(ioctl(group, Request::DeviceFile, name.as_ptr().cast())?)) }
}

pub fn region_info(device: &File, index: u32) -> io::Result<vfio_region_info> {
    let info = vfio_region_info { argsz: argsz::<vfio_region_info>(), index, ..Default::default() };
    // SAFETY: it is the request's struct.
    unsafe { exchange(device, Request::RegionInfo, info) }
}

pub fn count_vectors(device: &File, index: u32) -> io::Result<u32> {
    let info = vfio_irq_info { argsz: argsz::<vfio_irq_info>(), index, ..Default::default() };
    // SAFETY: it is the request's struct.
    Ok(unsafe { exchange(device, Request::IrqInfo, info) }?.count)
}

/// Has the first vectors signal these eventfds, where -1 is none. No vectors turn the kind off.
pub fn set_triggers(device: &File, index: u32, events: &[RawFd]) -> io::Result<()> {
    let data = if events.is_empty() { VFIO_IRQ_SET_DATA_NONE } else { VFIO_IRQ_SET_DATA_EVENTFD };
    set_irqs(device, data | VFIO_IRQ_SET_ACTION_TRIGGER, index, events.len() as u32, events)
}

pub fn unmask_intx(device: &File) -> io::Result<()> {
    let flags = VFIO_IRQ_SET_DATA_NONE | VFIO_IRQ_SET_ACTION_UNMASK;
    set_irqs(device, flags, VFIO_PCI_INTX_IRQ_INDEX, 1, &[])
}

fn set_irqs(device: &File, flags: u32, index: u32, count: u32, data: &[RawFd]) -> io::Result<()> {
    const { assert!(size_of::<vfio_irq_set>() == 5 * size_of::<u32>()) };
    let header = [argsz::<vfio_irq_set>() + size_of_val(data) as u32, flags, index, 0, count];
    let words = [&header[..], bytemuck::cast_slice(data)].concat();
    // SAFETY: the words are a `vfio_irq_set` with its data, of which the kernel reads `argsz` bytes.
    match unsafe { ioctl(device, Request::SetIrqs, words.as_ptr().cast()) }? {
        0 => Ok(()),
        most => Err(io::Error::other(format!("the system has only {most} vectors for it"))),
    }
}

/// What an IOMMU can map. Old kernels tell only the page.
pub struct IommuInfo {
    pub smallest_page: u64,
    /// The first and the last address of each valid range, in order.
    pub ranges: Option<Vec<[u64; 2]>>,
    pub mappings_left: Option<u32>,
}

pub fn iommu_info(container: &File) -> io::Result<IommuInfo> {
    let mut bytes = vec![0_u8; size_of::<vfio_iommu_type1_info>()];
    loop {
        let room = bytes.len() as u32;
        bytes[..4].copy_from_slice(&room.to_ne_bytes());
        // SAFETY: the kernel writes at most `argsz` bytes, which is the first word.
        unsafe { ioctl(container, Request::IommuInfo, bytes.as_mut_ptr().cast()) }?;
        // The kernel leaves there the room that its capabilities need.
        match field::<u32>(&bytes, 0)? {
            needed if needed > room => bytes = vec![0; needed as usize],
            _ => return parse_iommu_info(&bytes),
        }
    }
}

fn parse_iommu_info(bytes: &[u8]) -> io::Result<IommuInfo> {
    use std::mem::offset_of;
    let pages: u64 = field(bytes, offset_of!(vfio_iommu_type1_info, iova_pgsizes))?;
    let smallest_page = pages & pages.wrapping_neg();
    let mut info = IommuInfo { smallest_page, ranges: None, mappings_left: None };
    let mut at = field::<u32>(bytes, offset_of!(vfio_iommu_type1_info, cap_offset))? as usize;
    while at != 0 {
        type Ranges = vfio_iommu_type1_info_cap_iova_range;
        match field::<u16>(bytes, at + offset_of!(vfio_info_cap_header, id))?.into() {
            VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE => {
                let count = field::<u32>(bytes, at + offset_of!(Ranges, nr_iovas))? as usize;
                let first = at + offset_of!(Ranges, iova_ranges);
                let all =
                    (0..count).map(|it| field(bytes, first + it * size_of::<vfio_iova_range>()));
                info.ranges = Some(all.collect::<io::Result<_>>()?);
            }
            VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL => {
                let place = at + offset_of!(vfio_iommu_type1_info_dma_avail, avail);
                info.mappings_left = Some(field(bytes, place)?);
            }
            _ => {}
        }
        at = field::<u32>(bytes, at + offset_of!(vfio_info_cap_header, next))? as usize;
    }
    Ok(info)
}

fn field<T: Pod>(bytes: &[u8], at: usize) -> io::Result<T> {
    let value = bytes.get(at..at + size_of::<T>()).and_then(|it| try_pod_read_unaligned(it).ok());
    value.ok_or(io::ErrorKind::InvalidData.into())
}

/// Pins a region, and opens it to the container's devices. `Vfio::pinner` has their promise.
pub fn map_dma(container: &File, region: Region, iova: u64) -> io::Result<()> {
    let map = vfio_iommu_type1_dma_map {
        argsz: argsz::<vfio_iommu_type1_dma_map>(),
        flags: VFIO_DMA_MAP_FLAG_READ | if region.writable { VFIO_DMA_MAP_FLAG_WRITE } else { 0 },
        vaddr: region.address as u64,
        iova,
        size: region.len as u64,
    };
    // SAFETY: it is the request's struct. The kernel checks the range, and keeps its pages alive.
    unsafe { exchange(container, Request::MapDma, map) }.map(drop)
}

/// No device reaches the range once this has returned.
pub fn unmap_dma(container: &File, iova: u64, size: u64) -> io::Result<()> {
    let argsz = argsz::<vfio_iommu_type1_dma_unmap>();
    let unmap = vfio_iommu_type1_dma_unmap { argsz, iova, size, ..Default::default() };
    // SAFETY: it is the request's struct.
    unsafe { exchange(container, Request::UnmapDma, unmap) }.map(drop)
}

/// Gives writable memory pages of its own, as a first write would. It fails on any other memory.
pub fn populate_for_writing(region: Region) {
    let start = ptr::without_provenance_mut(region.address);
    // SAFETY: the kernel checks the range, and changes neither its contents nor its access.
    unsafe { libc::madvise(start, region.len, libc::MADV_POPULATE_WRITE) };
}
