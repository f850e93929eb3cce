# shellcheck shell=bash
# Fails each call of a source, a device and a driver in turn, and shows how many there were.

suite_faults() {
    passes 1 cargo test -p rdmem-tests --test faults -- --show-output
}
