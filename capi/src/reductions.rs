//! Reductions, with built-in operators and with C's own.

use core::ffi::c_void;
use core::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;
use standpipe_core::reduce::{And, Max, Min, Operator, Or, Product, Sum, Xor};
use standpipe_core::{Number, Team};

use crate::arguments::{User, given, slice_mut};
use crate::context::sp_context;
use crate::failure::{Failure, Outcome};
use crate::numbers::*;
use crate::status::sp_status;
use crate::teams::{sp_team, with_collective};

/// Replaces `first`, which comes from the earlier ranks, with the two combined. It is associative.
pub type sp_combine =
    Option<extern "C" fn(first: *mut c_void, second: *const c_void, user: *mut c_void)>;

/// What a reduction does to its elements: `op` on numbers of type `number`, unless `combine` is given.
#[repr(C)]
pub struct sp_operator {
    pub number: sp_type,
    pub op: sp_op,
    pub combine: sp_combine,
    /// The bytes in an element for `combine`: 1, 2, 4, 8, 12, 16, 24, 32, 48 or 64.
    pub size: usize,
    pub user: *mut c_void,
}

/// Enough for any C type.
#[repr(C, align(16))]
struct Aligned<T>(T);

/// Its data follows the C contract, for whichever type the operator names.
struct Reduction<'a> {
    team: Team<'a, 'static>,
    root: Option<usize>,
    data: *mut c_void,
    count: usize,
}

impl Reduction<'_> {
    fn run(self, how: Option<&sp_operator>) -> Outcome {
        let how = given(how, "how")?;
        if how.combine.is_some() {
            return self.by_size(how);
        }
        match how.number {
            SP_U32 => self.integers::<u32>(how.op),
            SP_I32 => self.integers::<i32>(how.op),
            SP_U64 => self.integers::<u64>(how.op),
            SP_I64 => self.integers::<i64>(how.op),
            SP_F32 => self.numbers::<f32>(how.op),
            SP_F64 => self.numbers::<f64>(how.op),
            _ => Err(NOT_A_TYPE),
        }
    }

    fn integers<T>(self, op: sp_op) -> Outcome
    where
        T: Number + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    {
        match op {
            SP_AND => self.apply::<T>(And),
            SP_OR => self.apply::<T>(Or),
            SP_XOR => self.apply::<T>(Xor),
            _ => self.numbers::<T>(op),
        }
    }

    fn numbers<T: Number>(self, op: sp_op) -> Outcome {
        match op {
            SP_ADD => self.apply::<T>(Sum),
            SP_MUL => self.apply::<T>(Product),
            SP_MIN => self.apply::<T>(Min),
            SP_MAX => self.apply::<T>(Max),
            _ => Err(NOT_AN_OP),
        }
    }

    fn by_size(self, how: &sp_operator) -> Outcome {
        match how.size {
            1 => self.elements::<1>(how),
            2 => self.elements::<2>(how),
            4 => self.elements::<4>(how),
            8 => self.elements::<8>(how),
            12 => self.elements::<12>(how),
            16 => self.elements::<16>(how),
            24 => self.elements::<24>(how),
            32 => self.elements::<32>(how),
            48 => self.elements::<48>(how),
            64 => self.elements::<64>(how),
            _ => Err(Failure::Invalid("an element has 1, 2, 4, 8, 12, 16, 24, 32, 48 or 64 bytes")),
        }
    }

    fn elements<const SIZE: usize>(self, how: &sp_operator) -> Outcome {
        let (combine, user) = (given(how.combine, "combine")?, User::new(how.user));
        self.apply(move |first: [u8; SIZE], second: [u8; SIZE]| {
            let (mut first, second) = (Aligned(first), Aligned(second));
            combine((&raw mut first).cast(), (&raw const second).cast(), user.pointer());
            first.0
        })
    }

    fn apply<T: Pod>(mut self, operator: impl Operator<T>) -> Outcome {
        // SAFETY: by this type's invariant.
        let data = unsafe { slice_mut(self.data.cast::<T>(), self.count, "data") }?;
        Ok(match self.root {
            Some(root) => self.team.reduce(root, operator, data),
            None => self.team.all_reduce_slice(operator, data),
        }?)
    }
}

/// Combines the members' `count` elements, one by one, into the root's. The others' are unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_reduce(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    how: Option<&sp_operator>,
    data: *mut c_void,
    count: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |team| Reduction { team, root: Some(root), data, count }.run(how))
    }
}

/// As `sp_reduce`, into every member's. All get the same bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_reduce(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    data: *mut c_void,
    count: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |team| Reduction { team, root: None, data, count }.run(how))
    }
}
