# shellcheck shell=bash disable=SC2154
# Runs the targets of fuzz/ under libFuzzer and AddressSanitizer, two at a time.

# fuzz [short | SECONDS] [TARGET]...
suite_fuzz() {
    local seconds=${1:-180} names=("${@:2}") host first failed=0 seed=$RANDOM
    [[ $seconds != short ]] || seconds=5 seed=1
    ((${#names[@]})) || names=(shm text envelopes firmware nic machine smaps)
    host=$(rustc --print host-tuple)
    # Debian's build of libFuzzer saves a minute of compiling.
    export CUSTOM_LIBFUZZER_PATH=${CUSTOM_LIBFUZZER_PATH:-$(llvm-config --libdir)/libFuzzer.a}
    # With a target named, the flags leave build scripts alone. The sanitizer repeats the `ub-checks`.
    RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Zub-checks=no -Cpasses=sancov-module $(printf -- \
        '-Cllvm-args=-sanitizer-coverage-%s ' level=3 inline-8bit-counters pc-table)" \
        cargo build --locked --manifest-path fuzz/Cargo.toml --target "$host" --target-dir "$target/fuzz"
    fuzz_plant "$target/fuzz/$host/debug/rdmem-fuzz"
    set -- "${names[@]}"
    while (($#)); do
        fuzz_target "$target/fuzz/$host/debug/rdmem-fuzz" "$1" "$seconds" &
        first=$!
        (($# == 1)) || fuzz_target "$target/fuzz/$host/debug/rdmem-fuzz" "$2" "$seconds" || failed=1
        wait "$first" || failed=1
        ((failed == 0)) || fail "a target has failed, on the input whose file is named above"
        shift $(($# == 1 ? 1 : 2))
    done
}

# fuzz_plant PROGRAM
fuzz_plant() {
    local output
    rm -rf "$target/fuzz/plant"
    ! output=$(fuzz_target "$1" plant 60) || fail "the planted fault went unnoticed"
    grep -q 'AddressSanitizer: heap-buffer-overflow' "$target/fuzz/plant/log" || fail "the plant gave: $output"
    echo "a planted fault is found"
}

# fuzz_target PROGRAM NAME SECONDS: what it finds worth keeping starts its next run.
fuzz_target() {
    local folder=$target/fuzz/$2 options=()
    rm -rf "$folder/seeds"
    mkdir -p "$folder/corpus" "$folder/seeds"
    # A mutation brings few new steps to a script, so long random ones reach further at first.
    python3 -c "import random, sys; sys.stdout.buffer.write(random.Random($seed).randbytes(1000 * 511))" |
        split -b 511 -a 3 - "$folder/seeds/"
    [[ $2 != text && $2 != machine ]] || options=("-dict=$PWD/fuzz/words")
    # The rig's ledger finds leaks, and more cheaply than the sanitizer.
    export RDMEM_FUZZ=$2 ASAN_OPTIONS=malloc_context_size=0:detect_stack_use_after_return=0
    if (cd "$folder" && "$1" corpus seeds "-seed=$seed" "-max_total_time=$3" -max_len=512 -len_control=0 \
        -entropic=0 -detect_leaks=0 -timeout=20 "-artifact_prefix=$folder/" "${options[@]}" &>log); then
        sed -n "s/^#\([0-9]*\).DONE *cov: \([0-9]*\).*/$2: \1 inputs reached \2 edges/p" "$folder/log" | grep .
    else
        tail -n 60 "$folder/log"
        return 1
    fi
}
