//! A hypervisor may take back a guest's free memory. The first write to such a page costs several times the usual,
//! which a broker that has long filled its page cache never pays. So rows begin on memory that was just in use.

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};

use crate::usage::status_kib;

/// Touches and frees this much, or half of what is free.
pub fn warm_memory(bytes: u64) -> Result<()> {
    let free_kib = status_kib(&std::fs::read_to_string("/proc/meminfo")?, "MemFree").context("MemFree is missing")?;
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    let mut memory = MmapMut::map_anon(bytes.min(limit.unwrap_or(u64::MAX).min(free_kib << 10) / 2).max(1) as usize)?;
    // Only to be quicker.
    let _ = memory.advise(Advice::HugePage);
    memory.iter_mut().step_by(rustix::param::page_size()).for_each(|byte| *byte = 1);
    std::hint::black_box(&memory);
    Ok(())
}
