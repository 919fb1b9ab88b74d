//! `include/` against the sources that use it, and against the functions that the library exports.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::{Missing, ROOT, Test, on_path, output_of};

/// Compiles `tests/headers/SOURCE` as C99 and as C++. A warning is a failure.
fn compiles(source: &str, flags: &[&str]) -> Test {
    for (compiler, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++11"])] {
        let mut command = Command::new(on_path(compiler)?);
        command.args(language).args(["-fsyntax-only", "-Wall", "-Wextra", "-pedantic-errors", "-Werror"]);
        command.arg(format!("-I{ROOT}/include")).args(flags);
        output_of(command.arg(format!("{ROOT}/tests/headers/{source}")));
    }
    Ok(())
}

fn compiles_with_both_headers(source: &str, flags: &[&str]) -> Test {
    for [first, second] in [["pmi.h", "pmi2.h"], ["pmi2.h", "pmi.h"]] {
        compiles(source, &[flags, &["-include", first, "-include", second]].concat())?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Int,
    /// `const char *`. A buffer that the function fills is an `OtherPointer`.
    String,
    IntPointer,
    OtherPointer,
    /// One that the library never follows.
    AnyPointer,
}

#[derive(Debug)]
struct Parameter {
    name: String,
    kind: Kind,
}

type Functions = BTreeMap<String, Vec<Parameter>>;

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Splits text such as `const char *key` before the name that it ends with.
fn split_last_name(text: &str) -> (&str, &str) {
    text.split_at(text.trim_end_matches(is_name_character).len())
}

fn declared_functions() -> Result<Functions, Missing> {
    let mut functions = Functions::new();
    for header in ["pmi.h", "pmi2.h"] {
        let path = format!("{ROOT}/include/{header}");
        let text = output_of(Command::new(on_path("cc")?).args(["-E", "-P", &path]));
        for declaration in text.split(';') {
            let Some((start, list)) = declaration.split_once('(') else { continue };
            let (_, name) = split_last_name(start);
            // A struct's member that points to a function.
            if name.is_empty() {
                continue;
            }
            let list = list.trim_end_matches(')');
            let parameters =
                if list == "void" { Vec::new() } else { list.split(',').map(c_parameter).collect() };
            functions.insert(name.to_owned(), parameters);
        }
    }
    Ok(functions)
}

fn c_parameter(text: &str) -> Parameter {
    let (c_type, name) = split_last_name(text.trim_end_matches("[]"));
    let mut c_type = c_type.trim().replace(" *", "*");
    if text.ends_with("[]") {
        c_type.push('*');
    }
    let kind = match c_type.as_str() {
        "int" => Kind::Int,
        "const char*" => Kind::String,
        "int*" | "const int*" | "PMI_BOOL*" => Kind::IntPointer,
        _ if c_type.ends_with('*') => Kind::OtherPointer,
        _ => panic!("this test does not know the C type of `{text}`"),
    };
    Parameter { name: name.to_owned(), kind }
}

/// The Rust sources under `folder`, without their comments.
fn rust_code(folder: &Path) -> String {
    let mut code = String::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            code += &rust_code(&path);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for line in fs::read_to_string(&path).unwrap().lines() {
                code += line.split("//").next().unwrap();
                code += "\n";
            }
        }
    }
    code
}

fn exported_functions() -> Functions {
    let code = rust_code(&Path::new(ROOT).join("src/front/abi"));
    let mut functions = Functions::new();
    for (position, keyword) in code.match_indices("fn ") {
        let Some((name, rest)) = code[position + keyword.len()..].split_once('(') else { continue };
        if !name.starts_with("PMI") && !name.starts_with("pmishim_") {
            continue;
        }
        let mut parameters = rust_parameter_list(rest);
        // The macro keeps the first parameter to itself.
        if !code[..position].ends_with("extern \"C\" ") {
            parameters.remove(0);
        }
        functions.insert(name.to_owned(), parameters.iter().map(|text| rust_parameter(text)).collect());
    }
    functions
}

/// The parameters up to the closing parenthesis, without their spaces.
fn rust_parameter_list(text: &str) -> Vec<String> {
    let (list, _) = text.split_once(')').unwrap();
    let mut parameters = Vec::new();
    let mut parameter = String::new();
    let mut open_brackets = 0;
    for character in list.chars() {
        match character {
            '<' => open_brackets += 1,
            '>' => open_brackets -= 1,
            _ => {}
        }
        if character == ',' && open_brackets == 0 {
            parameters.push(std::mem::take(&mut parameter));
        } else if !character.is_whitespace() {
            parameter.push(character);
        }
    }
    if !parameter.is_empty() {
        parameters.push(parameter);
    }
    parameters
}

fn rust_parameter(text: &str) -> Parameter {
    let (name, rust_type) = text.split_once(':').unwrap();
    let rust_type = rust_type.replace("<'_>", "").replace("'_,", "");
    let (outer, inner) = rust_type.split_once('<').unwrap_or((&rust_type, ""));
    let kind = match (outer, inner) {
        ("c_int", _) => Kind::Int,
        ("Text", _) => Kind::String,
        ("RankList", _) | ("Out" | "Buffer" | "Array", "c_int>" | "u32>") => Kind::IntPointer,
        ("Out" | "Buffer" | "Array", _) => Kind::OtherPointer,
        ("Ignored", _) => Kind::AnyPointer,
        _ => panic!("this test does not know the Rust type of `{text}`"),
    };
    Parameter { name: name.to_owned(), kind }
}

fn agree(declared: &[Parameter], exported: &[Parameter]) -> bool {
    if declared.len() != exported.len() {
        return false;
    }
    for (in_c, in_rust) in declared.iter().zip(exported) {
        let kinds_agree = match in_rust.kind {
            Kind::AnyPointer => in_c.kind != Kind::Int,
            kind => in_c.kind == kind,
        };
        // Names may differ, but one that both sides use shows when two of the same kind change places.
        let has_moved = in_c.name != in_rust.name && exported.iter().any(|other| other.name == in_c.name);
        if !kinds_agree || has_moved {
            return false;
        }
    }
    true
}

tests!(
    fn a_source_for_slurms_headers_compiles() {
        compiles_with_both_headers("slurm.c", &["-DPMISHIM_SLURM_KEYVAL"])?;
    }

    fn a_source_for_mpichs_headers_compiles() {
        compiles_with_both_headers("mpich.c", &["-DPMISHIM_MPICH_KEYVAL"])?;
    }

    fn a_source_for_our_released_headers_compiles() {
        compiles_with_both_headers("released.c", &[])?;
    }

    fn pmi2_h_is_enough_by_itself() {
        compiles("pmi2_alone.c", &[])?;
    }

    fn only_the_const_of_a_keyval_needs_a_macro() {
        for source in ["slurm.c", "mpich.c"] {
            let mut cc = Command::new(on_path("cc")?);
            cc.args(["-std=c99", "-fsyntax-only", "-Wall", "-Werror", "-Wno-discarded-qualifiers"]);
            cc.arg(format!("-I{ROOT}/include")).args(["-include", "pmi.h", "-include", "pmi2.h"]);
            output_of(cc.arg(format!("{ROOT}/tests/headers/{source}")));
        }
    }

    fn the_headers_declare_what_the_library_exports() {
        let declared = declared_functions()?;
        let exported = exported_functions();
        assert!(exported.contains_key("PMI_Init") && exported.contains_key("PMI2_Initialized"));
        assert_eq!(Vec::from_iter(declared.keys()), Vec::from_iter(exported.keys()));
        for (name, in_c) in &declared {
            let in_rust = &exported[name];
            assert!(agree(in_c, in_rust), "{name} differs\ninclude/: {in_c:?}\nexported: {in_rust:?}");
        }
    }
);
