//! A copy with non-temporal loads and stores, which bypass the CPU's caches.
//!
//! Ordinary loads from uncached capture memory fetch a few bytes at a time; streaming loads fetch a
//! whole line. Streaming stores keep a frame that only the GPU will read out of the cache.

/// The fast path needs source and destination to be equally far from a multiple of this.
pub const CACHE_LINE: usize = 64;

/// The range is split into this many segments, whose lines are copied alternately. A CPU prefetches only within
/// a page, so a single segment would stall at every page of a frame that is not in the cache.
#[cfg(target_arch = "x86_64")]
const SEGMENTS: usize = 4;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if from.addr() % CACHE_LINE == to.addr() % CACHE_LINE
        && len >= (SEGMENTS + 1) * CACHE_LINE
        && is_x86_feature_detected!("avx2")
    {
        let head = from.align_offset(CACHE_LINE);
        let segment = (len - head) / (SEGMENTS * CACHE_LINE) * CACHE_LINE;
        let body = SEGMENTS * segment;
        // SAFETY: the three parts tile the caller's ranges, and the middle one is whole, aligned lines.
        return unsafe {
            std::ptr::copy_nonoverlapping(from, to, head);
            copy_lines(from.add(head), to.add(head), segment);
            std::ptr::copy_nonoverlapping(
                from.add(head + body),
                to.add(head + body),
                len - head - body,
            );
        };
    }
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from, to, len) };
}

/// # Safety
/// As for [`copy`] of [`SEGMENTS`] times `segment` bytes, on a CPU with AVX2. Both addresses and `segment` are
/// non-zero multiples of [`CACHE_LINE`].
#[cfg(target_arch = "x86_64")]
unsafe fn copy_lines(from: *const u8, to: *mut u8, segment: usize) {
    // Assembly, because the compiler may turn the streaming-load intrinsic into an ordinary load.
    // SAFETY: it touches only the caller's ranges, a prefetch never faults, and the fence publishes the stores.
    unsafe {
        std::arch::asm!(
            "mov rcx, rdx",
            "2:",
            "xor eax, eax",
            ".rept {segments}",
            "prefetcht1 [rsi + rax + 1024]",
            "vmovntdqa ymm0, [rsi + rax]",
            "vmovntdqa ymm1, [rsi + rax + 32]",
            "vmovntdq [rdi + rax], ymm0",
            "vmovntdq [rdi + rax + 32], ymm1",
            "add rax, rdx",
            ".endr",
            "add rsi, 64",
            "add rdi, 64",
            "sub rcx, 64",
            "jnz 2b",
            "sfence",
            "vzeroupper",
            segments = const SEGMENTS,
            inout("rsi") from => _,
            inout("rdi") to => _,
            inout("rdx") segment => _,
            clobber_abi("C"),
            options(nostack),
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_exactly_its_range_at_every_alignment() {
        let source: Vec<u8> = (0..1024u32)
            .map(|index| (index * 7 % 251 + 1) as u8)
            .collect();
        for (from, to, len) in (0..64).flat_map(|from| {
            (0..64).flat_map(move |to| [0, 319, 320, 321, 900].map(|len| (from, to, len)))
        }) {
            let mut copy = vec![0u8; 1024];
            // SAFETY: both ranges lie inside separate vectors.
            unsafe { super::copy(source[from..].as_ptr(), copy[to..].as_mut_ptr(), len) };
            let mut expected = vec![0u8; 1024];
            expected[to..to + len].copy_from_slice(&source[from..from + len]);
            assert!(copy == expected, "{from} to {to}, {len} bytes");
        }
    }
}
