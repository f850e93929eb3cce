//! The queue, within one process.

#[cfg(target_os = "linux")]
extern crate rdmem_linux as rdmem;
#[cfg(windows)]
extern crate rdmem_windows as rdmem;

mod closing;
mod conformance;
mod faults;
mod mixed;
mod model;
mod outsiders;
mod refusals;
mod ring;
mod shortcuts;

/// Makes each function a test over every transport.
#[macro_export]
macro_rules! over_every_transport {
    (@nd $test:ident, $name:ident, $text:literal) => {
        #[test]
        #[cfg(windows)]
        fn $name() {
            if rdmem_tests::can_run(rdmem::Transports::open($text)) {
                super::$test(Transport::Nd($text));
            }
        }
    };
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use rdmem_tests::Transport;

            #[test]
            fn shm() {
                super::$test(Transport::Shm);
            }

            #[test]
            fn mock() {
                super::$test(Transport::Mock);
            }

            #[test]
            fn unruly_mock() {
                super::$test(Transport::Unruly);
            }

            #[test]
            #[cfg(target_os = "linux")]
            #[ignore = "needs two RDMA devices; `tests/run guest` runs it"]
            fn verbs() {
                super::$test(Transport::Verbs);
            }

            #[test]
            #[cfg(target_os = "linux")]
            #[ignore = "needs two RDMA devices; `tests/run guest` runs it"]
            fn striped_verbs() {
                super::$test(Transport::Striped);
            }

            $crate::over_every_transport!(@nd $test, nd, "nd");
            $crate::over_every_transport!(@nd $test, late_nd, "nd:192.0.2.2");
            $crate::over_every_transport!(@nd $test, cramped_nd, "nd:192.0.2.3");
        }
    )+};
}
