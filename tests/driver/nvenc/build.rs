//! Sets the SONAME to the driver's. Once a test has loaded the stand-in, a `dlopen` of that name finds
//! it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvidia-encode.so.1");
}
