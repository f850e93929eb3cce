# shellcheck shell=bash disable=SC2154
# Changes the core in one place at a time, and lists the changes that no test notices.

# The arguments are those of cargo-mutants, such as `--shard 0/100` or `--re ring.rs`.
# Changed code runs with wrong values, so do this as an ordinary user.
suite_mutants() {
    build_c libibverbs.so.1 stand-in.c -shared -fPIC -pthread -Wl,-soname,libibverbs.so.1
    reuse_verbs_bindings
    LD_LIBRARY_PATH=$built command cargo mutants --package rdmem-core --output "$target" \
        --features rdmem-tests/verbs \
        --cargo-arg="--config=target.'cfg(all())'.runner=['$PWD/tests/verbs/with-stand-in']" \
        ${RDMEM_BINDINGS_CONFIG:+"--cargo-arg=--config=$RDMEM_BINDINGS_CONFIG"} "$@"
}
