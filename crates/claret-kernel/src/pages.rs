//! Memory for weights. A fault for each small page would cost more than filling it does.

use std::io;

use memmap2::MmapMut;

/// At least `len` zero bytes, of which that many are about to be written. The rest take no memory.
#[cfg(target_os = "linux")]
pub fn pages_to_fill(len: usize) -> io::Result<MmapMut> {
    use memmap2::Advice;

    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let in_huge_pages = len - len % HUGE_PAGE_BYTES;
    // Linux starts a mapping on a huge page only if it is a whole number of them.
    let whole = len.checked_next_multiple_of(HUGE_PAGE_BYTES).filter(|_| in_huge_pages > 0);
    let pages = MmapMut::map_anon(whole.unwrap_or(len))?;
    // It is only advice, so a refusal is no error.
    if in_huge_pages > 0 {
        let _ = pages.advise_range(Advice::HugePage, 0, in_huge_pages);
    }
    if in_huge_pages < len {
        let _ = pages.advise_range(Advice::PopulateWrite, in_huge_pages, len - in_huge_pages);
    }
    Ok(pages)
}

/// At least `len` zero bytes, of which that many are about to be written.
#[cfg(not(target_os = "linux"))]
pub fn pages_to_fill(len: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(len)
}
