//! A launch that a hook has intercepted and not yet returned from.

use kerntap_trace::Place;

use super::context::Context;
use super::driver::Driver;
use super::launch::Launch;

/// Its stream, its function or graph, and the thread's context are live during `'a`, so it is safe to ask about them.
/// It cannot leave the launching thread.
#[derive(Clone, Copy)]
pub struct PendingLaunch<'a>(&'a Launch);

impl<'a> PendingLaunch<'a> {
    /// # Safety
    /// `launch` holds the arguments of a driver call that the program is making on this thread, and that call does not
    /// return to the program during `'a`.
    #[inline]
    pub unsafe fn new(launch: &'a Launch) -> Self {
        Self(launch)
    }

    #[inline]
    pub fn arguments(self) -> &'a Launch {
        self.0
    }

    #[inline]
    pub fn context(self, driver: &Driver) -> Option<Context<'a>> {
        // SAFETY: cuda.h forbids destroying a context while a call is in progress in it, as this launch is during `'a`.
        driver.context().map(|handle| unsafe { Context::from_handle(handle) })
    }

    /// Whether the launch goes into a graph instead of running. `None` if its stream cannot take work.
    #[inline]
    pub fn is_captured(self, driver: &Driver) -> Option<bool> {
        // SAFETY: the program is launching on this stream.
        unsafe { driver.is_capturing(self.0.stream) }
    }

    /// Its device, context and stream, by the driver's ids.
    pub fn place(self, driver: &Driver) -> Option<Place> {
        // SAFETY: the stream of a pending launch is live.
        unsafe { driver.place(self.0.stream) }
    }
}
