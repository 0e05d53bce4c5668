//! Reductions, with built-in operators and with C's own.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;
use standpipe_core::Number;
use standpipe_core::internal::{Form, Reduction};
use standpipe_core::reduce::{And, Max, Min, Operator, Or, Product, Sum, Xor};

use crate::arguments::{Loan, User, array, given, unless_overlapping};
use crate::context::sp_context;
use crate::failure::{Failure, Outcome};
use crate::handles::sp_handle;
use crate::numbers::*;
use crate::status::sp_status;
use crate::teams::{sp_team, start_collective, with_collective};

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

/// A reduction with its type hidden, so that each operator and each call is compiled once.
struct Plan {
    reduction: Reduction,
    /// Checks an array of its elements, and gives the bytes in that.
    measure: fn(*const c_void, usize, &'static str) -> Outcome<usize>,
}

impl Plan {
    fn new(form: Form, how: Option<&sp_operator>) -> Outcome<Self> {
        let how = given(how, "how")?;
        if how.combine.is_some() {
            return Self::by_size(form, how);
        }
        match how.number {
            SP_U32 => Self::integers::<u32>(form, how.op),
            SP_I32 => Self::integers::<i32>(form, how.op),
            SP_U64 => Self::integers::<u64>(form, how.op),
            SP_I64 => Self::integers::<i64>(form, how.op),
            SP_F32 => Self::numbers::<f32>(form, how.op),
            SP_F64 => Self::numbers::<f64>(form, how.op),
            _ => Err(NOT_A_TYPE),
        }
    }

    fn integers<T>(form: Form, op: sp_op) -> Outcome<Self>
    where
        T: Number + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    {
        match op {
            SP_AND => Self::of::<T>(form, And),
            SP_OR => Self::of::<T>(form, Or),
            SP_XOR => Self::of::<T>(form, Xor),
            _ => Self::numbers::<T>(form, op),
        }
    }

    fn numbers<T: Number>(form: Form, op: sp_op) -> Outcome<Self> {
        match op {
            SP_ADD => Self::of::<T>(form, Sum),
            SP_MUL => Self::of::<T>(form, Product),
            SP_MIN => Self::of::<T>(form, Min),
            SP_MAX => Self::of::<T>(form, Max),
            _ => Err(NOT_AN_OP),
        }
    }

    fn by_size(form: Form, how: &sp_operator) -> Outcome<Self> {
        match how.size {
            1 => Self::elements::<1>(form, how),
            2 => Self::elements::<2>(form, how),
            4 => Self::elements::<4>(form, how),
            8 => Self::elements::<8>(form, how),
            12 => Self::elements::<12>(form, how),
            16 => Self::elements::<16>(form, how),
            24 => Self::elements::<24>(form, how),
            32 => Self::elements::<32>(form, how),
            48 => Self::elements::<48>(form, how),
            64 => Self::elements::<64>(form, how),
            _ => Err(Failure::Invalid("an element has 1, 2, 4, 8, 12, 16, 24, 32, 48 or 64 bytes")),
        }
    }

    fn elements<const SIZE: usize>(form: Form, how: &sp_operator) -> Outcome<Self> {
        let (combine, user) = (given(how.combine, "combine")?, User::new(how.user));
        Self::of(form, move |first: [u8; SIZE], second: [u8; SIZE]| {
            let (mut first, second) = (Aligned(first), Aligned(second));
            combine((&raw mut first).cast(), (&raw const second).cast(), user.pointer());
            first.0
        })
    }

    fn of<T: Pod>(form: Form, operator: impl Operator<T>) -> Outcome<Self> {
        Ok(Self { reduction: Reduction::new(form, operator), measure: measure::<T> })
    }

    /// # Safety
    /// As for [`Loan::new`], for the plan's elements.
    unsafe fn lend(&self, start: *const c_void, count: usize, name: &'static str) -> Outcome<Loan> {
        // SAFETY: by the caller's promise.
        unsafe { Loan::new(start, (self.measure)(start, count, name)?, name) }
    }

    /// # Safety
    /// As for [`Plan::lend`].
    unsafe fn apart(
        &self,
        from: *const c_void,
        from_count: usize,
        into: *mut c_void,
        into_count: usize,
    ) -> Outcome<(Loan, Loan)> {
        // SAFETY: by the caller's promise.
        unsafe {
            unless_overlapping(
                self.lend(from, from_count, "from")?,
                self.lend(into, into_count, "into")?,
            )
        }
    }
}

fn measure<T>(start: *const c_void, count: usize, name: &'static str) -> Outcome<usize> {
    array(start.cast::<T>(), count, name).map(|_| count * size_of::<T>())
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
        with_collective(cx, team, |mut team| {
            let plan = Plan::new(Form::reduce(root), how)?;
            Ok(team.run_reduction(
                &plan.reduction,
                &[],
                plan.lend(data, count, "data")?.as_mut(),
            )?)
        })
    }
}

/// Starts an `sp_reduce`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_reduce(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    how: Option<&sp_operator>,
    data: *mut c_void,
    count: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let plan = Plan::new(Form::reduce(root), how)?;
            Ok(team.start_reduction(&plan.reduction, [], plan.lend(data, count, "data")?)?)
        })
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
        with_collective(cx, team, |mut team| {
            let plan = Plan::new(Form::all_reduce(), how)?;
            Ok(team.run_reduction(
                &plan.reduction,
                &[],
                plan.lend(data, count, "data")?.as_mut(),
            )?)
        })
    }
}

/// Starts an `sp_all_reduce`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_reduce(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    data: *mut c_void,
    count: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let plan = Plan::new(Form::all_reduce(), how)?;
            Ok(team.start_reduction(&plan.reduction, [], plan.lend(data, count, "data")?)?)
        })
    }
}

/// Combines, one by one and in order of rank, the `count` elements of the members up to this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_scan(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    from: *const c_void,
    into: *mut c_void,
    count: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let plan = Plan::new(Form::scan(), how)?;
            let (from, mut into) = plan.apart(from, count, into, count)?;
            Ok(team.run_reduction(&plan.reduction, from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_scan`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_scan(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    from: *const c_void,
    into: *mut c_void,
    count: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let plan = Plan::new(Form::scan(), how)?;
            let (from, into) = plan.apart(from, count, into, count)?;
            Ok(team.start_reduction(&plan.reduction, from, into)?)
        })
    }
}

/// As `sp_scan`, without this member's own. Member 0's `into` stays as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_exclusive_scan(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    from: *const c_void,
    into: *mut c_void,
    count: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let plan = Plan::new(Form::exclusive_scan(), how)?;
            let (from, mut into) = plan.apart(from, count, into, count)?;
            Ok(team.run_reduction(&plan.reduction, from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_exclusive_scan`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_exclusive_scan(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    from: *const c_void,
    into: *mut c_void,
    count: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let plan = Plan::new(Form::exclusive_scan(), how)?;
            let (from, into) = plan.apart(from, count, into, count)?;
            Ok(team.start_reduction(&plan.reduction, from, into)?)
        })
    }
}

/// Combines the members' `from`, element by element. The result has a block of `into_count` elements
/// for each member, which becomes its `into`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_reduce_scatter(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    from: *const c_void,
    from_count: usize,
    into: *mut c_void,
    into_count: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let plan = Plan::new(Form::reduce_scatter(), how)?;
            let (from, mut into) = plan.apart(from, from_count, into, into_count)?;
            Ok(team.run_reduction(&plan.reduction, from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_reduce_scatter`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_reduce_scatter(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    how: Option<&sp_operator>,
    from: *const c_void,
    from_count: usize,
    into: *mut c_void,
    into_count: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let plan = Plan::new(Form::reduce_scatter(), how)?;
            let (from, into) = plan.apart(from, from_count, into, into_count)?;
            Ok(team.start_reduction(&plan.reduction, from, into)?)
        })
    }
}
