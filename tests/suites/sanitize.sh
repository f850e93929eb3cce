# shellcheck shell=bash disable=SC2154
# Runs the tests under AddressSanitizer, which includes LeakSanitizer, and under ThreadSanitizer.

# suite_sanitize [short] [address|thread]: the short form has fewer test programs, and none in C.
suite_sanitize() {
    local is_short=0 sanitizer jobs=() job status=0 host
    [[ ${1:-} != short ]] || { is_short=1 && shift; }
    [[ $* =~ ^(|address|thread)$ ]] || fail "usage: tests/run sanitize [short] [address|thread]"
    host=$(rustc --print host-tuple)
    # The sources of the standard library.
    with_target "$host"
    command -v micromamba >/dev/null || rustup component add rust-src
    # Side by side, since many tests leave a processor idle.
    for sanitizer in ${1:-thread address}; do
        (sanitize 2>&1 | sed -u "s/^/$sanitizer: /") &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || status=$?
    done
    return "$status"
}

sanitize() {
    local folder=$target/$sanitizer-sanitizer lists=$PWD/tests/sanitize
    local build=(--profile test --target "$host" --target-dir "$folder") made=$folder/$host/debug
    local packages=(--workspace --exclude rdmem-examples) tests=(--tests)
    ((!is_short)) || tests=(--test memory --test heap --test cache --test queue --test faults)
    # A sanitizer learns of mappings and descriptors from the C library, which rustix would bypass.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=$sanitizer --cfg rustix_use_libc" CARGO_INCREMENTAL=0
    export ASAN_OPTIONS=detect_leaks=1:allocator_may_return_null=1
    export TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0:atexit_sleep_ms=0
    # It must see the locks and atomics of the standard library too.
    [[ $sanitizer != thread ]] || build+=(-Zbuild-std)

    cargo build "${build[@]}" "${packages[@]}" "${tests[@]}" --example sanitizer_plants
    if [[ $sanitizer == address ]]; then
        is_reported overflow 'AddressSanitizer: heap-buffer-overflow'
        is_reported leak 'LeakSanitizer: detected memory leaks'
    else
        is_reported race 'ThreadSanitizer: data race'
    fi
    sanitize_rust
    ((is_short)) || sanitize_c
}

# is_reported PLANT WORDS
is_reported() {
    local output
    ! output=$("$made/examples/sanitizer_plants" "$1" 2>&1) || fail "a planted $1 went unnoticed"
    [[ $output == *"$2"* ]] || fail "a planted $1 gave: $output"
    echo "a planted $1 is reported"
}

# list_tests CARGO_OPTION...
list_tests() {
    cargo test --quiet "${build[@]}" "${packages[@]}" "$@" -- --list | sed -n 's/: test$//p'
}

sanitize_rust() {
    local run=(cargo test --no-fail-fast "${build[@]}" "${packages[@]}" "${tests[@]}" -- --quiet --exact)
    local listed names=() name skips=()
    listed=$(list_tests "${tests[@]}")
    add_listed "$sanitizer-skipped" skipped
    local skipped=${#names[@]}
    [[ $sanitizer != address ]] || add_listed leaks-unchecked 'no check for leaks in'
    for name in "${names[@]}"; do
        skips+=(--skip "$name")
    done
    without_reports "${run[@]}" "${skips[@]}"
    ((${#names[@]} == skipped)) ||
        ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 without_reports "${run[@]}" "${names[@]:skipped}"
}

# add_listed LIST WORDS: adds the tests in a list to `names`, and prints the reason for each.
add_listed() {
    local line reason
    while read -r line; do
        if [[ $line == *: ]]; then
            reason=${line%:}
        elif [[ $line == 'all of '* ]]; then
            [[ ${tests[*]} == --tests || ${tests[*]} == *"${line##* }"* ]] || continue
            echo "$2 $line: $reason"
            mapfile -t -O "${#names[@]}" names < <(list_tests --test "${line##* }")
        elif grep -qxF "$line" <<<"$listed"; then
            echo "$2 $line: $reason"
            names+=("$line")
        elif ((!is_short)); then
            fail "$lists/$1 names $line, which is not a test; correct or remove it"
        fi
    done < <(grep '^[^#]' "$lists/$1")
}

# Fails on any report, even from a process that a test kills or expects to fail.
without_reports() {
    "$@" 2>&1 | tee "$folder/output"
    ! grep -E '(WARNING|ERROR|FATAL): [A-Za-z]+Sanitizer' "$folder/output" || fail "there were reports"
}

# Rust's own runtime serves both languages, since a program can have only one.
sanitize_c() {
    local runtime
    runtime=$(echo "$(rustc --print target-libdir)"/librustc-*_rt."${sanitizer:0:1}"san.a)
    # In the profile of the tests, this command would build a test program.
    CARGO_PROFILE_DEV_OPT_LEVEL=1 cargo rustc "${build[@]:2}" -p rdmem-capi --lib --crate-type staticlib
    rm -rf "$folder/c" && cp -r tests/c "$folder/c" && cp capi/include/rdmem.h "$folder/c" && cd "$folder/c" || exit
    clang -std=c99 -O1 -g "-fsanitize=$sanitizer" -I. -c ./*.c
    clang -o tests ./*.o -Wl,--whole-archive "$runtime" -Wl,--no-whole-archive "$made/librdmem.a" -pthread -lm
    without_reports ./tests
    grep -qx 'all tests have passed' "$folder/output"
}
