//! Compiles every `.cu` file of the plugin for the host, and lists its kernels for `launch.rs`.

use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// What `__global__` expands to while the kernels' names are collected.
const KERNEL_MARK: &str = "TEST_CUDA_KERNEL_MARK";

fn main() {
    let here = PathBuf::from(env::var("CARGO_MANIFEST_DIR").unwrap());
    let out = PathBuf::from(env::var("OUT_DIR").unwrap());
    let sources = here.join("../../../src");
    let files = |pattern: &str| {
        let root = glob::Pattern::escape(sources.to_str().unwrap());
        glob::glob(&format!("{root}/**/{pattern}"))
            .unwrap()
            .flatten()
    };
    // A new or changed kernel changes `ptx` too.
    println!("cargo::rerun-if-changed=../../../ptx");
    for file in files("*.cu*") {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    println!("cargo::rerun-if-changed=host");

    let mut build = cc::Build::new();
    build
        .cpp(true)
        .cpp_link_stdlib(None)
        .std("c++17")
        .opt_level(2)
        .debug(false)
        .warnings(false);
    build.include(here.join("host")).include(&sources);
    for flag in [
        "-ffp-contract=off",
        "-fno-exceptions",
        "-fno-math-errno",
        "-fno-strict-aliasing",
        "-fno-threadsafe-statics",
        "-fvisibility=hidden",
        "-fwrapv",
    ] {
        build.flag(flag);
    }
    if has_fused_multiply_add() {
        build.flag("-mfma");
    }
    // Objects are named after their content, so several checkouts can share one folder.
    let objects = env::var_os("TEST_CUDA_OBJECTS").map_or(out.clone(), PathBuf::from);
    fs::create_dir_all(&objects).unwrap();
    let compiler = Compiler {
        tool: build.get_compiler(),
        scratch: out.join("unit.cpp"),
        objects,
    };

    let mut all_names = Vec::new();
    build.object(compiler.object("#include \"grid.cpp\"\n"));
    for file in files("*.cu") {
        let (unit, names) = compiler.unit(file.strip_prefix(&sources).unwrap().to_str().unwrap());
        build.object(compiler.object(&unit));
        all_names.extend(names);
    }
    build.compile("host_kernels");
    write_table(&out.join("kernels.rs"), &all_names);
}

/// Without the instruction, each `fmaf` is a library call.
fn has_fused_multiply_add() -> bool {
    #[cfg(target_arch = "x86_64")]
    return env::var("HOST") == env::var("TARGET") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

struct Compiler {
    tool: cc::Tool,
    scratch: PathBuf,
    objects: PathBuf,
}

impl Compiler {
    /// The source that wraps one kernel file, and the names of its kernels.
    fn unit(&self, file: &str) -> (String, Vec<String>) {
        let mut unit = format!("#include \"cuda.h\"\nnamespace {{\n#include \"{file}\"\n}}\n");
        let marked = self.preprocess(&format!("#define __global__ {KERNEL_MARK}\n{unit}"));
        let names: Vec<String> = (marked.split(KERNEL_MARK).skip(1))
            .filter_map(|rest| {
                rest.split('(')
                    .next()?
                    .split_whitespace()
                    .last()
                    .map(String::from)
            })
            .collect();
        for name in &names {
            writeln!(unit, "EXPORT_KERNEL({name})").unwrap();
        }
        (unit, names)
    }

    fn preprocess(&self, source: &str) -> String {
        fs::write(&self.scratch, source).unwrap();
        run(self.tool.to_command().args(["-E", "-P"]).arg(&self.scratch))
    }

    /// Compiles `source`, unless neither it nor what it includes has changed.
    fn object(&self, source: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        self.preprocess(source).hash(&mut hasher);
        let flags = self
            .tool
            .args()
            .iter()
            .filter(|flag| !Path::new(flag).is_dir());
        flags.for_each(|flag| flag.hash(&mut hasher));
        let object = self.objects.join(format!("{:016x}.o", hasher.finish()));
        if !object.exists() {
            let partial = object.with_extension(std::process::id().to_string());
            run(self
                .tool
                .to_command()
                .arg("-c")
                .arg(&self.scratch)
                .arg("-o")
                .arg(&partial));
            fs::rename(partial, &object).unwrap();
        }
        object
    }
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .expect("the test driver needs a C++ compiler");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn write_table(path: &Path, names: &[String]) {
    let mut statics = String::new();
    let mut rows = String::new();
    for name in names {
        writeln!(statics, "safe static host_kernel_{name}: Kernel;").unwrap();
        writeln!(rows, "(\"{name}\", &host_kernel_{name}),").unwrap();
    }
    let table = format!(
        "unsafe extern \"C\" {{ {statics} }}\nstatic KERNELS: &[(&str, &Kernel)] = &[{rows}];\n"
    );
    fs::write(path, table).unwrap();
}
