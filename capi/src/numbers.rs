//! The types and operations that atomics and reductions share.

use crate::failure::Failure;

/// The type of an atomic's word, or of a reduction's elements.
pub type sp_type = u32;
pub const SP_U32: sp_type = 1;
pub const SP_I32: sp_type = 2;
pub const SP_U64: sp_type = 3;
pub const SP_I64: sp_type = 4;
pub const SP_F32: sp_type = 5;
pub const SP_F64: sp_type = 6;

/// An operation, or for a domain several joined by `|`. Integers wrap, and only they have `SP_AND`,
/// `SP_OR` and `SP_XOR`. Only atomics have `SP_GET`, `SP_SET` and `SP_COMPARE_SWAP`.
pub type sp_op = u32;
pub const SP_GET: sp_op = 0x001;
pub const SP_SET: sp_op = 0x002;
pub const SP_COMPARE_SWAP: sp_op = 0x004;
pub const SP_ADD: sp_op = 0x008;
pub const SP_MUL: sp_op = 0x010;
pub const SP_MIN: sp_op = 0x020;
pub const SP_MAX: sp_op = 0x040;
pub const SP_AND: sp_op = 0x080;
pub const SP_OR: sp_op = 0x100;
pub const SP_XOR: sp_op = 0x200;

pub(crate) const NOT_A_TYPE: Failure = Failure::Invalid("that is not an sp_type");
pub(crate) const NOT_AN_OP: Failure =
    Failure::Invalid("that is not an sp_op for this call and type");
