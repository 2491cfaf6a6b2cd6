//! Makes the randomness that no `Env` supplies follow from the seed too: the keys of hash maps, the
//! order of tokio's `select!`, and openraft's election timeouts.
//!
//! They all come from the C library's `getrandom`, which the standard library looks up by name so
//! that a program can replace it.

use std::{
    cell::Cell,
    ffi::{c_uint, c_void},
    ptr,
};

use rand::{Rng, RngCore, SeedableRng, rngs::SmallRng};

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
}

/// Seeds the calling thread.
pub(crate) fn seed(seed: u64) {
    STATE.set(seed);
}

/// # Safety
///
/// `buffer` must be valid for writes of `length` bytes.
#[expect(unsafe_code, reason = "it replaces a function of the C library")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, _flags: c_uint) -> isize {
    let mut random = SmallRng::seed_from_u64(STATE.get());
    STATE.set(random.next_u64());
    for index in 0..length {
        // SAFETY: the caller vouches for the buffer.
        unsafe { ptr::write(buffer.cast::<u8>().add(index), random.random()) };
    }
    length.cast_signed()
}
