//! A CUDA context that is known to exist.

use std::marker::PhantomData;

use super::driver::{Driver, Handle};

/// A context that is not destroyed during `'a`, so calls that take one are safe. Any thread may use it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context<'a> {
    address: usize,
    lifetime: PhantomData<&'a ()>,
}

impl Context<'_> {
    /// # Safety
    /// `handle` is a context that is not destroyed while the result, or a copy of it, is in use.
    #[inline]
    pub(super) unsafe fn from_handle(handle: Handle) -> Self {
        Self { address: handle as usize, lifetime: PhantomData }
    }

    /// Lets the context be used after the launch in which it was found has returned.
    ///
    /// # Safety
    /// The caller stops using the result, and its copies, before the program destroys the context.
    pub unsafe fn extend_lifetime(self) -> Context<'static> {
        Context { address: self.address, lifetime: PhantomData }
    }

    #[inline]
    pub fn handle(self) -> Handle {
        self.address as Handle
    }

    /// Makes it the calling thread's context. False if the driver refuses.
    pub fn make_current(self, driver: &Driver) -> bool {
        // SAFETY: a `Context` is live for as long as it is in use.
        unsafe { driver.adopt(self.handle()) }
    }
}
