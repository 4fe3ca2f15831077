//! CUPTI's counter functions. Each takes one struct that starts with its size, and an old CUPTI lacks them.

use std::ffi::c_void;

use super::failure::Failure;
use crate::cupti::Cupti;

/// `call!(cupti, function, Struct { field: value, .. } ending last_field)` gives the struct as the call left it.
/// It is unsafe: the values must be what the function's header asks for.
macro_rules! call {
    ($cupti:expr, $function:ident, $type:ident { $($field:ident: $value:expr),* $(,)? } ending $last:ident) => {{
        let mut params: cudarc::cupti::sys::$type = std::mem::zeroed();
        let size = std::mem::offset_of!(cudarc::cupti::sys::$type, $last) + size_of_val(&params.$last);
        (&raw mut params).cast::<usize>().write(size);
        $(params.$field = $value;)*
        $crate::cupti::counters::call::make($cupti, stringify!($function), (&raw mut params).cast()).map(|()| params)
    }};
}

pub(super) use call;

/// # Safety
/// `params` is the struct that the function takes.
pub unsafe fn make(cupti: &Cupti, name: &'static str, params: *mut c_void) -> Result<(), Failure> {
    let address = cupti.address_of(name).ok_or(Failure::Missing(name))?;
    // SAFETY: each of these functions takes a pointer to one struct and returns a code, and `params` is that struct.
    match unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(*mut c_void) -> u32>(address)(params) } {
        0 => Ok(()),
        code => Err(Failure::Returned(name, code)),
    }
}
