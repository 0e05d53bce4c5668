//! A device's register.

pub struct Register<T>(*mut T);

impl<T> Register<T> {
    /// # Safety
    /// The board has such a register there, and no access to it touches memory.
    pub const unsafe fn at(address: usize) -> Self {
        Self(core::ptr::with_exposed_provenance_mut(address))
    }

    pub fn read(&self) -> T {
        // SAFETY: by the promise to `at`.
        unsafe { self.0.read_volatile() }
    }

    pub fn write(&self, value: T) {
        // SAFETY: by the promise to `at`.
        unsafe { self.0.write_volatile(value) }
    }
}

macro_rules! registers {
    ($($name:ident: $type:ty = $address:expr;)*) => {$(
        // SAFETY: each board lists registers of its own, and none of them starts a DMA.
        const $name: super::register::Register<$type> =
            unsafe { super::register::Register::at($address) };
    )*};
}

pub(super) use registers;
