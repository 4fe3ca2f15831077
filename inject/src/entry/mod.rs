//! Every exported symbol. Each translates its arguments and calls down.

// A test binary would interpose `dlsym` and `exec` on itself.
#![cfg(not(test))]

mod allocator;
mod attach;
mod dlclose;
mod dlsym;
mod doctor;
mod entry_points;
mod load;
mod nvtx;
mod nvtx_payload;
mod process;
mod profilers;
mod scrubbed;
mod signals;
mod thunk;
