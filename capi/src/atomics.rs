//! Atomic domains and their operations.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use standpipe_core::{AtomicWord, Domain, Op, Ops, Team};

use crate::arguments::given;
use crate::context::{Cx, sp_context, with_context};
use crate::failure::{Failure, Outcome};
use crate::memory::sp_remote;
use crate::numbers::*;
use crate::opaque::Opaque;
use crate::status::sp_status;
use crate::teams::{sp_team, with_collective};

/// What a domain's operations order beside themselves: either, both joined by `|`, or zero.
pub type sp_order = u32;
pub const SP_ACQUIRE: sp_order = 1;
pub const SP_RELEASE: sp_order = 2;

/// A way of serving atomics on words of one type. It can be copied to any context of its rank, and
/// needs no freeing.
#[repr(C)]
pub struct sp_domain {
    pub opaque: [MaybeUninit<u64>; 3],
}

#[derive(Clone, Copy)]
enum AnyDomain {
    U32(Domain<u32>),
    I32(Domain<i32>),
    U64(Domain<u64>),
    I64(Domain<i64>),
    F32(Domain<f32>),
    F64(Domain<f64>),
}

/// The first word of a domain that has been made, for the inline calls.
pub const SP_DOMAIN_MARK_: u64 = 0x6961_6D6F_6420_7073;
/// `SP_RELEASES_` of `c/inline.h`.
const RELEASES: sp_op = 0x8000;

#[repr(C)]
struct Made {
    /// The operations that the inline calls do themselves, on words of 4 bytes and of 8.
    #[cfg(target_os = "linux")]
    inline_ops: [u16; 2],
    domain: AnyDomain,
}

impl Made {
    #[cfg_attr(target_os = "none", expect(unused_variables))]
    fn new(domain: AnyDomain, ops: sp_op, order: sp_order) -> Self {
        let (is_by_card, is_wide, is_float) = match domain {
            AnyDomain::U32(it) => (it.is_by_card(), false, false),
            AnyDomain::I32(it) => (it.is_by_card(), false, false),
            AnyDomain::U64(it) => (it.is_by_card(), true, false),
            AnyDomain::I64(it) => (it.is_by_card(), true, false),
            AnyDomain::F32(it) => (it.is_by_card(), false, true),
            AnyDomain::F64(it) => (it.is_by_card(), true, true),
        };
        let loops = SP_MUL | SP_MIN | SP_MAX | if is_float { SP_ADD } else { 0 };
        let releases = if order & SP_RELEASE != 0 { RELEASES } else { 0 };
        let inline = if is_by_card { 0 } else { (ops & !loops | releases) as u16 };
        Self {
            #[cfg(target_os = "linux")]
            inline_ops: if is_wide { [0, inline] } else { [inline, 0] },
            domain,
        }
    }
}

impl Opaque for Made {
    const MARK: u64 = SP_DOMAIN_MARK_;
    const ABSENT: &'static str = "the domain has not been made";
}

fn kinds(mut ops: sp_op) -> Outcome<Ops> {
    let mut kinds = Ops::empty();
    for (op, kind) in [
        (SP_GET, Ops::GET),
        (SP_SET, Ops::SET),
        (SP_COMPARE_SWAP, Ops::COMPARE_SWAP),
        (SP_ADD, Ops::ADD),
        (SP_MUL, Ops::MUL),
        (SP_MIN, Ops::MIN),
        (SP_MAX, Ops::MAX),
        (SP_AND, Ops::AND),
        (SP_OR, Ops::OR),
        (SP_XOR, Ops::XOR),
    ] {
        kinds.set(kind, ops & op != 0);
        ops &= !op;
    }
    if ops == 0 { Ok(kinds) } else { Err(NOT_AN_OP) }
}

fn make<T: AtomicWord>(mut team: Team<'_, '_>, ops: sp_op, order: sp_order) -> Outcome<Domain<T>> {
    if order & !(SP_ACQUIRE | SP_RELEASE) != 0 {
        return Err(Failure::Invalid("that is not an sp_order"));
    }
    let domain = team.domain(kinds(ops)?)?;
    let domain = if order & SP_ACQUIRE != 0 { domain.acquire() } else { domain };
    Ok(if order & SP_RELEASE != 0 { domain.release() } else { domain })
}

/// Makes a domain for a team's atomics. Every member calls it, with the same type and operations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_domain_create(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    number: sp_type,
    ops: sp_op,
    order: sp_order,
    domain: Option<&mut MaybeUninit<sp_domain>>,
) -> sp_status {
    let create = |team: Team<'_, '_>| {
        let domain = given(domain, "domain")?;
        let made = match number {
            SP_U32 => AnyDomain::U32(make(team, ops, order)?),
            SP_I32 => AnyDomain::I32(make(team, ops, order)?),
            SP_U64 => AnyDomain::U64(make(team, ops, order)?),
            SP_I64 => AnyDomain::I64(make(team, ops, order)?),
            SP_F32 => AnyDomain::F32(make(team, ops, order)?),
            SP_F64 => AnyDomain::F64(make(team, ops, order)?),
            _ => return Err(NOT_A_TYPE),
        };
        domain.write(sp_domain { opaque: Made::new(made, ops, order).pack() });
        Ok(())
    };
    // SAFETY: by the C contract.
    unsafe { with_collective(cx, team, create) }
}

/// Its pointers follow the C contract, for the type of the domain that it is run in.
struct Request {
    word: sp_remote,
    op: sp_op,
    operands: *const c_void,
    old: Option<NonNull<c_void>>,
}

impl Request {
    /// # Safety
    /// The domain follows the C contract.
    unsafe fn run(self, cx: &mut Cx, domain: Option<&sp_domain>) -> Outcome {
        // SAFETY: by the caller's promise.
        match unsafe { Made::peek(&given(domain, "domain")?.opaque) }?.domain {
            AnyDomain::U32(domain) => self.run_in(cx, domain),
            AnyDomain::I32(domain) => self.run_in(cx, domain),
            AnyDomain::U64(domain) => self.run_in(cx, domain),
            AnyDomain::I64(domain) => self.run_in(cx, domain),
            AnyDomain::F32(domain) => self.run_in(cx, domain),
            AnyDomain::F64(domain) => self.run_in(cx, domain),
        }
    }

    fn run_in<T: AtomicWord>(self, cx: &mut Cx, domain: Domain<T>) -> Outcome {
        let operands = given(NonNull::new(self.operands.cast::<T>().cast_mut()), "operands");
        // SAFETY: by this type's invariant, there are as many as the operation takes.
        let operand = |at| operands.clone().map(|first| unsafe { first.add(at).read_unaligned() });
        let op = match self.op {
            SP_GET => Op::Get,
            SP_SET => Op::Set(operand(0)?),
            SP_COMPARE_SWAP => Op::CompareSwap { expected: operand(0)?, new: operand(1)? },
            SP_ADD => Op::Add(operand(0)?),
            SP_MUL => Op::Mul(operand(0)?),
            SP_MIN => Op::Min(operand(0)?),
            SP_MAX => Op::Max(operand(0)?),
            SP_AND => Op::And(operand(0)?),
            SP_OR => Op::Or(operand(0)?),
            SP_XOR => Op::Xor(operand(0)?),
            _ => return Err(NOT_AN_OP),
        };
        let Some(old) = self.old else { return Ok(cx.update(domain, self.word.typed(), op)?) };
        let value = cx.fetch(domain, self.word.typed(), op)?;
        // SAFETY: by this type's invariant.
        unsafe { old.cast::<T>().write_unaligned(value) };
        Ok(())
    }
}

/// Carries out an operation on the first word of a run, and gives its old value. `operands` is one
/// value of the domain's type: none for `SP_GET`, and for `SP_COMPARE_SWAP` the expected and the new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_fetch(
    cx: Option<&sp_context>,
    domain: Option<&sp_domain>,
    word: sp_remote,
    op: sp_op,
    operands: *const c_void,
    old: *mut c_void,
) -> sp_status {
    with_context(cx, |cx| {
        let old = Some(given(NonNull::new(old), "old")?);
        // SAFETY: by the C contract.
        unsafe { Request { word, op, operands, old }.run(cx, domain) }
    })
}

/// Starts an operation whose old value is not wanted. `sp_flush` completes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_update(
    cx: Option<&sp_context>,
    domain: Option<&sp_domain>,
    word: sp_remote,
    op: sp_op,
    operands: *const c_void,
) -> sp_status {
    // SAFETY: by the C contract.
    with_context(cx, |cx| unsafe { Request { word, op, operands, old: None }.run(cx, domain) })
}
