//! With the feature `ime`, builds the shim against the site's own header, and links its library.

fn main() {
    println!("cargo::rerun-if-changed=src/files/ime.c");
    #[cfg(feature = "ime")]
    if std::env::var_os("CARGO_CFG_TARGET_OS").is_some_and(|os| os == "linux") {
        println!("cargo::rerun-if-env-changed=IME_DIR");
        let prefix = std::env::var_os("IME_DIR").unwrap_or("/opt/ddn/ime".into());
        let prefix = std::path::Path::new(&prefix);
        let mut shim = cc::Build::new();
        if shim
            .file("src/files/ime.c")
            .include(prefix.join("include"))
            .try_compile("rdmem_ime")
            .is_err()
        {
            let prefix = prefix.display();
            println!(
                "cargo::error=cannot build with {prefix}/include/ime_native.h; set IME_DIR to where IME is installed"
            );
        }
        println!("cargo::rustc-link-search={}", prefix.join("lib").display());
        println!("cargo::rustc-link-lib=im_client");
    }
}
