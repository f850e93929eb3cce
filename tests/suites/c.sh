# shellcheck shell=bash disable=SC2154
# Installs librdmem, and builds and runs C and C++ programs against it outside the checkout.

c_snapshot=$PWD/api/c.txt
c_warnings=(-O2 -g -Wall -Wextra -Wpedantic -Wshadow -Werror)

# suite_c [PART]...
suite_c() {
    local part parts=("$@")
    (($#)) || parts=(header linux inline verbs mingw msvc)
    make_c_scratch
    for part in "${parts[@]}"; do
        [[ $(type -t "c_part_$part") == function ]] ||
            fail "the parts are $(compgen -A function c_part_ | cut -c8- | paste -sd' '), not $part"
        echo "== $part"
        ("c_part_$part")
    done
}

make_c_scratch() {
    scratch=$(mktemp -d -t rdmem-c-XXXXXX)
    trap 'rm -rf "$scratch"' EXIT
}

# with_librdmem NAME [INSTALL_OPTION]...: installs it, and enters a new folder with copies of the
# programs' sources. The prefix is moved once installed, as a package's would be.
with_librdmem() {
    prefix=$scratch/$1/prefix
    DESTDIR=$scratch/$1/staged capi/install "${@:2}" /opt/rdmem
    mv "$scratch/$1/staged/opt/rdmem" "$prefix"
    cp -r tests/c capi/{examples,mpi,speed} "$scratch/$1"
    cd "$scratch/$1" || exit
    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
    read -ra with_rdmem < <(pkg-config --cflags --libs rdmem)
}

# ends_with LINE COMMAND...: fails unless the command succeeds, and that is its last line.
ends_with() {
    local output status=0
    # Not a pipe, which Wine's own services would inherit and keep open.
    "${@:2}" &>output || status=$?
    output=$(tr -d '\r' <output)
    rm output
    if ((status != 0)) || [[ ${output##*$'\n'} != "$1" ]]; then
        echo "$output"
        fail "${*:2} gave status $status, and should end with: $1"
    fi
    echo "${*:2}: $1"
}

# run_c_examples FOLDER SUFFIX [RUNNER]...
run_c_examples() {
    ends_with 'received hello, and got hello back' "${@:3}" "$1/put_get$2"
    rm -f numbers.bin
    ends_with 'wrote 400000 bytes to numbers.bin' "${@:3}" "$1/pmr$2"
    od -An -v -w4 -td4 numbers.bin | tr -d ' ' | cmp - <(seq 0 99999)
}

declared_functions() {
    sed -nE 's/^(rdmem_status |const char \*)(rdmem_[a-z_]+)\(.*/\2/p' "$1" | sort
}

# The input must name exactly the functions of the installed header, and of the API's snapshot:
# exports_match WHAT
exports_match() {
    local exported
    exported=$(sort)
    diff <(declared_functions "$prefix/include/rdmem.h") - <<<"$exported" || fail "$1 does not export what rdmem.h declares"
    diff <(sed -nE 's/^export [^(]*(rdmem_[a-z_]+)\(.*/\1/p' "$c_snapshot" | sort) - <<<"$exported" ||
        fail "$1 does not export what api/c.txt promises; see tests/run api"
    echo "$1 exports the header's $(declared_functions "$prefix/include/rdmem.h" | wc -l) functions, and nothing else"
}

c_part_header() {
    local header=capi/include/rdmem.h name
    capi/header/make | diff "$header" - || fail "the header is stale; run capi/header/make >$header"
    cp -r capi/src "$scratch/changed"
    sed -i 's/pub target_offset: u64/pub target_offset: u32/' "$scratch/changed/request.rs"
    [[ $(capi/header/make "$scratch/changed") == *'uint32_t target_offset;'* ]] ||
        fail "the header does not follow a change of the source"
    awk -v RS= '/\n(static inline )?(rdmem_status |const char \*)rdmem_[a-z_]+\(/ && !/Threads:/ { print; bad = 1 }
        END { exit bad }' "$header" || fail "that function has no rule for threads"
    for name in $(declared_functions "$header"); do
        grep -rq "$name(" tests/c || fail "no test calls $name"
    done
    echo "rdmem.h matches the source"
}

c_part_linux() {
    local checked=(valgrind -q --error-exitcode=9 --leak-check=full --fair-sched=yes) needed
    with_librdmem linux
    nm -D --defined-only --format=just-symbols "$prefix/lib/librdmem.so" | exports_match librdmem.so
    nm -g --defined-only "$prefix/lib/librdmem.a" | awk 'NF == 3 { print $3 }' | exports_match librdmem.a

    gcc -std=c99 "${c_warnings[@]}" -c c/*.c "${with_rdmem[@]}"
    gcc -o shared ./*.o "${with_rdmem[@]}" -pthread
    read -ra needed < <(pkg-config --static --libs rdmem)
    gcc -static -o static ./*.o "${needed[@]}"
    g++ -std=c++17 "${c_warnings[@]}" -o header c/alone/header.cpp "${with_rdmem[@]}"
    gcc -std=c99 "${c_warnings[@]}" -o unload c/alone/unload.c -ldl
    g++ -std=c++11 "${c_warnings[@]}" -Wconversion -Wold-style-cast -fsyntax-only -xc++ "$prefix/include/rdmem.h"
    [[ $(readelf -d shared) == *'Shared library: [librdmem.so.0]'* ]] || fail "the soname is not librdmem.so.0"
    build_c_examples

    ends_with 'all tests have passed' ./static
    run_c_examples built '' "${checked[@]}"
    export LD_LIBRARY_PATH=$prefix/lib
    ends_with 'all tests have passed' ./shared
    ends_with 'all tests have passed' "${checked[@]}" ./shared
    ends_with 'all tests have passed' "${checked[@]}" ./header
    ends_with 'all tests have passed' ./unload
}

# build_c_examples [CMAKE_OPTION]...
build_c_examples() {
    cmake -S examples -B built --log-level=WARNING -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_RULE_MESSAGES=OFF \
        -DCMAKE_C_FLAGS="-std=c99 ${c_warnings[*]}" -DCMAKE_CXX_FLAGS="-std=c++17 ${c_warnings[*]}" "$@"
    cmake --build built
}

c_part_verbs() {
    local guest=$PWD/tests/guest
    build_c libibverbs.so.1 stand-in.c -shared -fPIC -pthread -Wl,-soname,libibverbs.so.1
    reuse_verbs_bindings
    with_librdmem verbs --features verbs
    nm -D --defined-only --format=just-symbols "$prefix/lib/librdmem.so" | exports_match librdmem.so
    [[ $(readelf -d "$prefix/lib/librdmem.so"; pkg-config --static --libs rdmem) != *ibverbs* ]] ||
        fail "a program that uses librdmem would not start without libibverbs"
    gcc -std=c99 "${c_warnings[@]}" -o transfers c/*.c "${with_rdmem[@]}" -pthread
    gcc -std=c99 "${c_warnings[@]}" -o handles c/alone/verbs.c c/check.c "${with_rdmem[@]}" -libverbs
    gcc -std=c99 "${c_warnings[@]}" -o overdue c/alone/overdue.c c/{check,pair}.c "${with_rdmem[@]}" -ldl
    STAND_IN_DEVICES=roce0 LD_LIBRARY_PATH=$prefix/lib:$built ends_with 'all tests have passed' ./overdue
    LD_LIBRARY_PATH=$prefix/lib ends_with 'all tests have passed' "$guest" sh -c './handles rxe0 && ./transfers verbs'
}

dll_exports() {
    llvm-readobj --coff-exports "$prefix/bin/rdmem.dll" | awk '$1 == "Name:" && NF > 1 { print $2 }'
}

c_part_mingw() {
    local tools=x86_64-w64-mingw32 needed
    with_wine x86_64-pc-windows-gnu
    with_librdmem mingw --target x86_64-pc-windows-gnu
    dll_exports | exports_match rdmem.dll

    "$tools-gcc" -std=c99 "${c_warnings[@]}" -c c/*.c "${with_rdmem[@]}"
    "$tools-gcc" -o shared.exe ./*.o "${with_rdmem[@]}"
    read -ra needed < <(pkg-config --static --libs rdmem)
    "$tools-gcc" -static -o static.exe ./*.o "${needed[@]}"
    "$tools-g++" -std=c++17 "${c_warnings[@]}" -o header.exe c/alone/header.cpp "${with_rdmem[@]}"
    build_c_examples -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_{C_COMPILER="$tools-gcc",CXX_COMPILER="$tools-g++"} \
        -DCMAKE_EXE_LINKER_FLAGS='-static-libgcc -static-libstdc++'

    ends_with 'all tests have passed' wine static.exe
    export WINEPATH=$prefix/bin
    ends_with 'all tests have passed' wine shared.exe
    ends_with 'all tests have passed' wine header.exe
    run_c_examples built .exe wine
}

# Wine's headers stand in for Microsoft's. They have no C++ library, and so cannot build pmr.cpp.
c_part_msvc() {
    local headers=/usr/include/wine/wine needed
    with_wine x86_64-pc-windows-msvc
    with_librdmem msvc --target x86_64-pc-windows-msvc
    dll_exports | exports_match rdmem.dll

    local cl=(clang --driver-mode=cl --target=x86_64-pc-windows-msvc /c /O2 /MD /GS- /W4 /WX
        -imsvc "$headers/msvcrt" -imsvc "$headers/windows" "/I$prefix/include")
    local link=(lld-link /WX /entry:mainCRTStartup /subsystem:console "/libpath:$prefix/lib" kernel32.lib)
    mkdir objects
    "${cl[@]}" /clang:-std=c99 /Foobjects/ c/*.c
    "${cl[@]}" /clang:-std=c99 examples/put_get.c
    "${cl[@]}" /std:c++17 c/alone/header.cpp
    read -ra needed < <(sed -n 's/^Libs.private: //p' "$PKG_CONFIG_PATH/rdmem.pc")
    "${link[@]}" /out:static.exe objects/*.obj rdmem.lib "${needed[@]}"
    "${link[@]}" /out:shared.exe objects/*.obj rdmem.dll.lib
    "${link[@]}" /out:put_get.exe put_get.obj rdmem.dll.lib
    "${link[@]}" /out:header.exe header.obj rdmem.dll.lib

    ends_with 'all tests have passed' wine static.exe
    export WINEPATH=$prefix/bin
    ends_with 'all tests have passed' wine shared.exe
    ends_with 'all tests have passed' wine header.exe
    ends_with 'received hello, and got hello back' wine put_get.exe
}

with_magazine_loops() {
    cargo build --release -p rdmem-capi --example magazine_speed
    rust_loops=$(readlink -f "$target/release/examples/magazine_speed")
    with_librdmem "$1"
    export LD_LIBRARY_PATH=$prefix/lib
    gcc -std=c99 "${c_warnings[@]}" -o gcc speed/magazine.c "${with_rdmem[@]}"
    clang -std=c99 "${c_warnings[@]}" -gdwarf-4 -o clang speed/magazine.c "${with_rdmem[@]}"
}

# The instructions of 64,000 more allocations and frees: magazine_instructions PROGRAM WORKLOAD
magazine_instructions() {
    local count counts=()
    for count in 128000 192000; do
        valgrind --tool=callgrind --callgrind-out-file=/dev/null "$1" "$2" $count &>counted || fail "$(<counted)"
        counts+=("$(awk '$2 == "Collected" { print $4 }' counted)")
    done
    echo $((counts[1] - counts[0]))
}

c_part_inline() {
    local workload compiler rust inline
    with_magazine_loops inline
    for workload in pair burst; do
        rust=$(magazine_instructions "$rust_loops" $workload)
        for compiler in gcc clang; do
            inline=$(magazine_instructions ./$compiler $workload)
            echo "$workload: $(((inline + 32000) / 64000)) instructions with $compiler, $(((rust + 32000) / 64000)) in Rust"
            ((inline > 64000 && 10 * inline <= 12 * rust)) || fail "the inline magazine is not within 1.2 times Rust's"
        done
    done
}

# median_of COLUMN: prints the median of that column of the file `rounds`, and then its range.
median_of() {
    cut -d' ' -f"$1" rounds | sort -g |
        awk '{ value[NR] = $1 } END { printf "%.2f (%.2f-%.2f)", value[int((NR + 1) / 2)], value[1], value[NR] }'
}

# A benchmark, and so not among the usual parts.
c_part_speed() {
    local workload compiler count=10000000
    with_magazine_loops speed
    printf '%-12s %-20s %-20s %-20s %s\n' '' 'Rust, ns' 'C, ns' 'C / Rust' 'checked C, ns'
    for compiler in gcc clang; do
        for workload in pair burst; do
            for _ in {1..21}; do
                echo "$("$rust_loops" $workload $count) $(./$compiler $workload $count)" \
                    "$(./$compiler $workload $((count / 20)) checked)"
            done | awk '{ print $1, $2, $2 / $1, $3 }' >rounds
            printf '%-12s %-20s %-20s %-20s %s\n' "$compiler $workload" \
                "$(median_of 1)" "$(median_of 2)" "$(median_of 3)" "$(median_of 4)"
        done
    done
}
