//! Run-time selection of SIMD instructions, and prefetching. Neither changes the result.

use rayon::prelude::*;

/// Runs `work` on each row of `values` with its index, on all cores and [`with_widest_vectors`]. Mark the closure
/// `#[inline(always)]`.
pub fn each_row<T: Send>(values: &mut [T], width: usize, work: impl Fn(usize, &mut [T]) + Sync) {
    (values.par_chunks_mut(width).enumerate()).for_each(|(index, row)| {
        with_widest_vectors(
            #[inline(always)]
            || work(index, row),
        );
    });
}

/// Runs `work`, and all that is inlined into it, with the widest vectors that this processor has.
#[inline(always)]
pub fn with_widest_vectors(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("popcnt") {
        return work();
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl") {
        #[target_feature(enable = "avx512bw,avx512vl,popcnt")]
        fn with_avx512(work: impl FnOnce()) {
            work()
        }
        // SAFETY: the checks above found the target features that the function needs.
        return unsafe { with_avx512(work) };
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2(work: impl FnOnce()) {
            work()
        }
        // SAFETY: the checks above found the target features that the function needs.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Starts fetching `bytes` into the cache.
#[inline(always)]
pub fn prefetch(bytes: &[u8]) {
    const CACHE_LINE: usize = 64;
    for _byte in bytes.iter().step_by(CACHE_LINE).chain(bytes.last()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it reads nothing.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(_byte).cast());
        }
    }
}
