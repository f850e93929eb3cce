# shellcheck shell=bash disable=SC2154
# The loom models, and that each ordering is needed by one of them.

# suite_loom [short | record]
suite_loom() {
    local program
    # Most of what loom depends on only writes logs, and is not worth optimising.
    program=$(RUSTFLAGS='--cfg loom' cargo test -p rdmem-core --lib --no-run --target-dir "$target/loom" \
        --config 'profile.test.package."*".opt-level=0' --config profile.test.package.loom.opt-level=1 \
        --config profile.test.debug=false --config profile.test.incremental=false \
        --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    python3 tests/loom/weaken.py "$program" "$@"
}
