//! The order of `src/`, which `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

use crate::harness::ROOT;

/// Lowest first. A folder uses only those before it.
const LAYERS: [&str; 13] = [
    "model", "sys", "launcher", "settings", "protocol", "link", "node", "observe", "backend", "session",
    "front", "agent", "bin",
];

/// A path such as `sys::pmix::Library`, in its parts.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// The code without comments and unit tests. `::` is one token.
    tokens: Vec<String>,
    /// What each name that a `use` brings in stands for.
    imports: BTreeMap<String, Name>,
    /// Every path in the code, as written.
    paths: Vec<Name>,
}

/// The modules by their paths from `src/`. The library's root has the empty one.
#[derive(Default)]
struct Source {
    modules: BTreeMap<Name, Module>,
}

impl Source {
    fn read() -> Self {
        let mut source = Self::default();
        source.add_folder(&Path::new(ROOT).join("src"), &[]);
        source
    }

    fn add_folder(&mut self, folder: &Path, name: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let stem = path.file_stem().unwrap().to_str().unwrap();
            if path.is_dir() {
                self.add_folder(&path, &joined(name, stem));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let code = fs::read_to_string(&path).unwrap().parse().unwrap();
                if ["mod", "lib", "main"].contains(&stem) {
                    self.add_module(name, code);
                } else {
                    self.add_module(&joined(name, stem), code);
                }
            }
        }
    }

    fn add_module(&mut self, name: &[String], code: TokenStream) {
        let mut tokens = Vec::new();
        self.flatten(name, code, &mut tokens);

        let mut module = Module::default();
        let mut position = 0;
        while position < tokens.len() {
            let is_import = position > 0 && tokens[position - 1] == "use";
            if is_import || tokens.get(position + 1).is_some_and(|next| next == "::") {
                position = module.read_path(&tokens, position, Name::new(), is_import);
            } else {
                position += 1;
            }
        }
        module.tokens = tokens;
        self.modules.insert(name.to_vec(), module);
    }

    /// An inline module becomes a module of its own.
    fn flatten(&mut self, name: &[String], code: TokenStream, tokens: &mut Vec<String>) {
        let mut trees = code.into_iter().peekable();
        while let Some(tree) = trees.next() {
            match tree {
                TokenTree::Group(group) => {
                    if let [.., keyword, inner] = tokens.as_slice()
                        && keyword == "mod"
                    {
                        if inner != "tests" {
                            self.add_module(&joined(name, inner), group.stream());
                        }
                        tokens.push(";".to_owned());
                        continue;
                    }
                    let is_brace = group.delimiter() == Delimiter::Brace;
                    tokens.push(if is_brace { "{" } else { "(" }.to_owned());
                    self.flatten(name, group.stream(), tokens);
                    tokens.push(if is_brace { "}" } else { ")" }.to_owned());
                }
                TokenTree::Punct(mark) if mark.as_char() == ':' && mark.spacing() == Spacing::Joint => {
                    let is_double = trees.next_if(|next| next.to_string() == ":").is_some();
                    tokens.push(if is_double { "::" } else { ":" }.to_owned());
                }
                other => tokens.push(other.to_string()),
            }
        }
    }

    /// The module that defines what `path` means inside `user`, through any re-exports.
    fn resolve(&self, user: &[String], path: &[String]) -> Name {
        let mut module = user.to_vec();
        let mut rest = path.to_vec();
        // A name may be imported under itself, as in `use log::log`.
        let mut followed = BTreeSet::new();
        while !rest.is_empty() {
            let part = rest.remove(0);
            if part == "crate" && user.first().is_some_and(|layer| layer == "bin") {
                module = user[..2].to_vec();
            } else if part == "crate" {
                module.clear();
            } else if part == "super" {
                module.pop();
            } else if self.modules.contains_key(&joined(&module, &part)) {
                module.push(part);
            } else if let Some(import) = self.modules[&module].imports.get(&part)
                && followed.insert(joined(&module, &part))
            {
                rest = [import.clone(), rest].concat();
            } else if part != "self" {
                break;
            }
        }
        module
    }

    /// Each pair of siblings of which the first uses the second, with one place where it does.
    fn uses_between_siblings(&self) -> BTreeMap<(Name, Name), String> {
        let mut uses = BTreeMap::new();
        for (user, module) in &self.modules {
            for path in &module.paths {
                let used = self.resolve(user, path);
                let shared = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
                // Otherwise one contains the other.
                if shared < user.len() && shared < used.len() {
                    let siblings = (user[..=shared].to_vec(), used[..=shared].to_vec());
                    uses.entry(siblings).or_insert(format!("{} uses {}", user.join("/"), path.join("::")));
                }
            }
        }
        uses
    }
}

impl Module {
    /// Reads `a::b` or `a::{b, c::d as e}` from `position` on, and returns the position after it.
    fn read_path(
        &mut self,
        tokens: &[String],
        mut position: usize,
        mut path: Name,
        is_import: bool,
    ) -> usize {
        while tokens.get(position + 1).is_some_and(|next| next == "::") {
            path.push(tokens[position].clone());
            position += 2;
        }
        if is_import && tokens[position] == "{" {
            position += 1;
            while tokens[position] != "}" {
                position = self.read_path(tokens, position, path.clone(), true);
                if tokens[position] == "," {
                    position += 1;
                }
            }
            return position + 1;
        }

        if tokens[position] != "self" {
            path.push(tokens[position].clone());
        }
        position += 1;
        if is_import {
            let mut local_name = path.last().unwrap().clone();
            if tokens[position] == "as" {
                local_name = tokens[position + 1].clone();
                position += 2;
            }
            self.imports.insert(local_name, path.clone());
        }
        self.paths.push(path);
        position
    }
}

fn joined(parent: &[String], part: &str) -> Name {
    let mut name = parent.to_vec();
    name.push(part.to_owned());
    name
}

fn height(layer: &str) -> usize {
    LAYERS.iter().position(|known| *known == layer).unwrap_or_else(|| panic!("src/{layer} is not a layer"))
}

fn reaches(uses: &BTreeMap<(Name, Name), String>, start: &Name, goal: &Name) -> bool {
    let mut seen = BTreeSet::from([start]);
    let mut waiting = vec![start];
    while let Some(module) = waiting.pop() {
        for (user, used) in uses.keys() {
            if user == module && seen.insert(used) {
                waiting.push(used);
            }
        }
    }
    seen.contains(goal)
}

#[track_caller]
fn assert_none(faults: &[String], what: &str) {
    assert!(faults.is_empty(), "{what}:\n  {}", faults.join("\n  "));
}

tests!(
    fn src_holds_only_the_layers_and_lib_rs() {
        let mut found = BTreeSet::new();
        for entry in fs::read_dir(Path::new(ROOT).join("src")).unwrap() {
            found.insert(entry.unwrap().file_name().into_string().unwrap());
        }
        let mut expected = BTreeSet::from(LAYERS.map(str::to_owned));
        expected.insert("lib.rs".to_owned());
        assert_eq!(found, expected);
    }

    fn a_layer_uses_only_those_below_it() {
        let mut downward = 0;
        let mut upward = Vec::new();
        for ((user, used), place) in Source::read().uses_between_siblings() {
            if user.len() > 1 {
                continue;
            }
            if height(&user[0]) > height(&used[0]) {
                downward += 1;
            } else {
                upward.push(place);
            }
        }
        assert!(downward >= LAYERS.len(), "only {downward} uses were found, so src/ was misread");
        assert_none(&upward, "these reach up to a higher layer");
    }

    fn siblings_form_no_cycle() {
        let uses = Source::read().uses_between_siblings();
        assert!(uses.keys().any(|(user, _)| user.len() > 1), "no use was found, so src/ was misread");
        let mut in_cycles = Vec::new();
        for ((user, used), place) in &uses {
            if reaches(&uses, used, user) {
                in_cycles.push(format!("{} -> {}: {place}", user.join("/"), used.join("/")));
            }
        }
        assert_none(&in_cycles, "each of these is part of a cycle");
    }

    fn unsafe_is_only_in_sys_and_front_abi() {
        let mut allowed = 0;
        let mut elsewhere = Vec::new();
        for (name, module) in &Source::read().modules {
            if !module.tokens.iter().any(|token| token == "unsafe") {
                continue;
            }
            let folder = name.join("/") + "/";
            if folder.starts_with("sys/") || folder.starts_with("front/abi/") {
                allowed += 1;
            } else {
                elsewhere.push(name.join("/"));
            }
        }
        assert!(allowed > 0, "no `unsafe` was found, so src/ was misread");
        assert_none(&elsewhere, "these contain `unsafe`");
    }
);
