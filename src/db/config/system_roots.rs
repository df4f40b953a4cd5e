//! Hides the system's root certificates from the database driver, which can only add `ssl-ca` to
//! them and cannot replace them.

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::pki_types::CertificateDer;

static ARE_HIDDEN: AtomicBool = AtomicBool::new(false);

/// Returns the system's root certificates. Afterwards, `rustls-native-certs` loads none.
///
/// # Safety
///
/// This function modifies the environment, so no other thread may be running.
pub(super) unsafe fn take_system_roots() -> Vec<CertificateDer<'static>> {
    let roots = rustls_native_certs::load_native_certs().certs;
    // SAFETY: the caller guarantees that no other thread reads the environment.
    unsafe {
        env::set_var("SSL_CERT_FILE", "/dev/null");
        env::remove_var("SSL_CERT_DIR");
    }
    ARE_HIDDEN.store(true, Ordering::Relaxed);
    roots
}

pub(super) fn are_system_roots_hidden() -> bool {
    ARE_HIDDEN.load(Ordering::Relaxed)
}
