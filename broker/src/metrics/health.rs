//! The series of the broker itself: its store, its disk, its clients and its process.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::page::{Page, Table, flag, seconds};
use super::{Scrape, catalog};

impl Scrape<'_> {
    pub(super) fn store(&self, page: &mut Page) {
        let (broker, metadata) = (self.broker, &self.broker.metadata);
        let renewals = *broker.metrics.renewals.borrow();
        page.set(catalog::LEASE_AGE, renewals.last.map_or(0.0, |last| last.elapsed().as_secs_f64()));
        page.set(catalog::LEASE_DURATION, broker.settings.lease.as_secs_f64());
        page.set(catalog::LEASE_FAILURES, renewals.failures as f64);
        page.set(catalog::STORE_SILENCE, metadata.last_contact().elapsed().as_secs_f64());
        page.set(catalog::ISOLATED, flag(*broker.isolated.borrow()));
        page.set(catalog::SEQUENCE, self.hosted.image.sequence as f64);
        page.set(catalog::METADATA_STALL, metadata.stalled_for().as_secs_f64());
        page.set(catalog::FALSE_FENCES, broker.me.find(&self.image).map_or(0, |own| own.false_fences).into());
        let (counters, read) = (metadata.counters(), |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64);
        page.set(catalog::SWAPS, read(&counters.swaps));
        page.set(catalog::SWAP_ATTEMPTS, read(&counters.attempts));
        page.set(catalog::SWAP_SECONDS, read(&counters.attempts_us) / 1e6);
        page.set(catalog::SWAP_CONFLICTS, read(&counters.conflicts));
        page.set(catalog::METADATA_FAILURES, read(&counters.failures));
        page.set(catalog::FENCES, read(&counters.fences));
        page.set(catalog::UNCLEAN_ELECTIONS, read(&counters.unclean_elections));
    }

    pub(super) fn disk(&self, page: &mut Page) {
        if let Ok(disk) = rustix::fs::statvfs(&self.broker.data_path) {
            page.set(catalog::DISK_BYTES, disk.f_blocks as f64 * disk.f_frsize as f64);
            page.set(catalog::DISK_FREE_BYTES, disk.f_bavail as f64 * disk.f_frsize as f64);
        }
        page.set(catalog::DISK_FULL, flag(self.broker.engine.is_disk_full()));
        page.set(catalog::DISK_STALL, seconds(self.broker.engine.stalled_ms() as i64));
    }

    pub(super) fn clients(&self, page: &mut Page) {
        let broker = self.broker;
        page.set(catalog::MAX_CONNECTIONS, broker.settings.connections.in_all as f64);
        page.set(catalog::CLIENT_MEMORY, broker.memory.used_bytes() as f64);
        page.set(catalog::MAX_CLIENT_MEMORY, broker.settings.client_memory_bytes as f64);
        let mut table = Table::new([catalog::CERTIFICATE_EXPIRY], self.detail);
        for listener in &broker.metrics.listeners {
            let Some(expiry) = listener.tls.as_ref().map(|tls| tls.expiry()) else { continue };
            for (certificate, unix_s) in [("server", expiry.server_s), ("client_ca", expiry.client_ca_s)] {
                table.row(&[&listener.name, certificate], [unix_s.map(|unix_s| unix_s as f64)]);
            }
        }
        page.add(table);
    }

    pub(super) fn process(&self, page: &mut Page) {
        let mut build = Table::new([catalog::BUILD], self.detail);
        build.row(&[env!("CARGO_PKG_VERSION")], [1.0]);
        page.add(build);
        page.set(catalog::START_TIME, seconds(self.broker.metrics.started_ms));
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        page.set(catalog::CPU_SECONDS, cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        if let Some(pages) = statm.split(' ').nth(1).and_then(|pages| pages.parse::<f64>().ok()) {
            page.set(catalog::RESIDENT_BYTES, pages * rustix::param::page_size() as f64);
        }
        if let Ok(files) = std::fs::read_dir("/proc/self/fd") {
            page.set(catalog::OPEN_FILES, files.count() as f64);
        }
        if let Some(limit) = getrlimit(Resource::Nofile).current {
            page.set(catalog::MAX_FILES, limit as f64);
        }
    }
}
