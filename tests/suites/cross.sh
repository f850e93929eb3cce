# shellcheck shell=bash disable=SC2154
# Gives the suites a Rust toolchain for other targets, and checks the source for each.

# with_target TARGET: makes `cargo --target TARGET` work in this shell. Where micromamba is
# installed, rustup may have nothing to download from, so the standard library then goes into a
# private copy of the toolchain.
with_target() {
    if ! command -v micromamba >/dev/null; then
        rustup target add "$1"
        return
    fi
    local version root
    version=$(rustc --version | cut -d' ' -f2)
    root=$cache/rust-$version
    mkdir -p "$root"
    (flock 9 && copy_toolchain "$root" "$version") 9>"$root/lock" || fail "cannot copy the toolchain"
    PATH=$root/bin:$PATH
    (flock 9 && add_library "$root" "$1") 9>"$root/lock-$1" || fail "cannot build the library of $1"
}

# copy_toolchain FOLDER VERSION
copy_toolchain() {
    [[ ! -e $1/seed ]] || return 0
    cp -a "$(rustc --print sysroot)"/{bin,lib,libexec} "$1" &&
        micromamba create -y -q -p "$1/conda" -c conda-forge --no-deps \
            "rust-src=$2" "rust-std-x86_64-pc-windows-msvc=$2" &&
        cp -a "$1"/conda/lib/rustlib/{src,x86_64-pc-windows-msvc} "$1/lib/rustlib" &&
        cargo new -q --lib --vcs none "$1/seed" &&
        echo '#![no_std]' >"$1/seed/src/lib.rs"
}

# add_library FOLDER TARGET
add_library() {
    local place=$1/lib/rustlib/$2 crates=std,panic_abort,test made=$1/built-$2 object
    [[ ! -e $place ]] || return 0
    [[ $2 != *-none* ]] || crates=core
    export RUSTC_BOOTSTRAP=1
    # The lowest level that optimises builds soonest. Bare metal is measured, so it gets the usual.
    [[ $crates == core ]] || export CARGO_PROFILE_RELEASE_OPT_LEVEL=1
    RUSTFLAGS='-Zforce-unstable-if-unmarked -Cembed-bitcode=yes' cargo build -q --release \
        --manifest-path "$1/seed/Cargo.toml" --target "$2" --target-dir "$made" "-Zbuild-std=$crates" || return
    mkdir -p "$made/place/lib"
    find "$made/$2/release/deps" -name '*.rlib' ! -name 'libseed-*' -exec cp -t "$made/place/lib" {} +
    [[ $2 != *-windows-gnu ]] || for object in rsbegin rsend; do
        rustc --target "$2" --sysroot "$made/sysroot" -L "$made/place/lib" --emit=obj -O \
            -o "$made/place/lib/$object.o" "$1/lib/rustlib/src/rust/library/rtstartup/$object.rs" || return
    done
    mv "$made/place" "$place" && rm -r "$made"
}

# with_wine TARGET: as `with_target`, for a Windows target whose programs then run under Wine.
with_wine() {
    # Every Windows process needs the page at 0x7ffe0000. Unless the preloader reserves it, Linux
    # may put the C library's heap there by chance, and `CreateProcess` fails with error 1359.
    [[ ! -e /usr/lib/wine/wine64 || -x /usr/lib/wine/wine64-preloader ]] ||
        fail "install wine64-preloader: without it, about one process in 8,000 fails to start under Wine"
    with_target "$1"
    export WINEPREFIX=$cache/wine WINEDEBUG=-all WINEDLLOVERRIDES=winedbg.exe=d LIB=$cache/msvc LC_ALL=C.UTF-8
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUNNER=wine
    export CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_LINKER=lld-link
    (flock 9 && make_wine_prefix 9>&- && make_msvc_libraries) 9>"$cache/lock-wine" || fail "cannot set Wine up"
}

make_wine_prefix() {
    local random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [[ ! -e $WINEPREFIX/ready ]] || return 0
    wineboot -i &>/dev/null && wine winecfg -v win10 &>/dev/null || return
    [[ -e $random ]] || x86_64-w64-mingw32-gcc -shared -o "$random" tests/windows/random.c -ladvapi32 || return
    touch "$WINEPREFIX/ready"
}

# Wine's import libraries stand in for the Windows SDK. What is linked with them is only for tests.
make_msvc_libraries() {
    local library name
    [[ ! -e $LIB/oldnames.lib ]] || return 0
    mkdir -p "$LIB"
    for library in /usr/lib/x86_64-linux-gnu/wine/x86_64-windows/lib*.a; do
        name=${library##*/lib}
        ln -sf "$library" "$LIB/${name%.a}.lib"
    done
    rm "$LIB/msvcrt.lib"
    clang --target=x86_64-pc-windows-msvc -c -o "$LIB/startup.obj" tests/windows/startup.c &&
        (cd "$LIB" && llvm-ar qcL msvcrt.lib startup.obj ucrtbase.lib winecrt0.lib && llvm-ar rc oldnames.lib)
}

suite_targets() {
    local bare system tests
    for bare in thumbv7m-none-eabi riscv32imac-unknown-none-elf aarch64-unknown-none; do
        with_target "$bare"
        RUSTFLAGS='-D warnings' cargo build -p rdmem-core --target "$bare"
    done
    for system in x86_64-pc-windows-{gnu,msvc} aarch64-unknown-linux-gnu; do
        with_target "$system"
        # The tests have no code for one target alone, but for Windows.
        [[ $system == *-windows-gnu ]] && tests=(--all-targets) || tests=()
        cargo clippy --workspace "${tests[@]}" --profile test --target "$system" -- -D warnings
    done
    RUSTDOCFLAGS='-D warnings' cargo doc --no-deps --profile test -p rdmem-windows --target x86_64-pc-windows-gnu
}
