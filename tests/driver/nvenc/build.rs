//! Sets the SONAME to the driver's. `dlopen` of that name then finds a stand-in that is already loaded.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvidia-encode.so.1");
}
