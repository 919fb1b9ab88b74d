//! Finds a program's libraries in the order and the places that ld.so(8) describes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use once_cell::unsync::OnceCell;

use super::environment::Environment;
use super::loader_cache::LoaderCache;
use super::object::Object;

/// How many files may be tried for one program.
const MOST_ATTEMPTS: u32 = 4000;

/// The index of the program among the objects.
const PROGRAM: usize = 0;

/// A library that an object needs.
#[derive(Clone)]
pub struct Need {
    pub name: OsString,
    /// The index of that object.
    by: usize,
}

/// What the search needs to remember of an object, whose file is not kept open.
struct Loaded {
    path: PathBuf,
    rpath: Vec<PathBuf>,
    runpath: Option<Vec<PathBuf>>,
    /// The index of the object that brought it in.
    loaded_by: Option<usize>,
}

pub struct Loader<'a> {
    program: &'a Object,
    environment: &'a Environment,
    library_path: Vec<PathBuf>,
    cache: OnceCell<LoaderCache>,
    objects: Vec<Loaded>,
    pending: VecDeque<Need>,
    /// A name is sought only once, for the first object that needs it.
    names_seen: HashSet<OsString>,
    file_of_name: HashMap<OsString, PathBuf>,
    attempts: u32,
}

impl<'a> Loader<'a> {
    pub fn new(program: &'a Object, environment: &'a Environment, preloads: &[OsString]) -> Self {
        let mut loader = Self {
            program,
            environment,
            library_path: Vec::new(),
            cache: OnceCell::new(),
            objects: Vec::new(),
            pending: VecDeque::new(),
            names_seen: HashSet::new(),
            file_of_name: HashMap::new(),
            attempts: 0,
        };
        for name in preloads {
            loader.add_need(name, PROGRAM);
        }
        // The program's $ORIGIN has its links resolved, and a library's has not.
        let real_path = program.path.canonicalize().unwrap_or(program.path.clone());
        if let Some(list) = environment.variable("LD_LIBRARY_PATH") {
            loader.library_path = loader.folders_in(&list, b":;", &real_path);
        }
        loader.add_object(program, real_path, None);
        loader
    }

    /// The next library in breadth-first order, which is also the order in which symbols are sought.
    pub fn next_need(&mut self) -> Option<Need> {
        while let Some(need) = self.pending.pop_front() {
            // A preloaded library may have that name inside.
            if !self.file_of_name.contains_key(&need.name) {
                return Some(need);
            }
        }
        None
    }

    /// Finds the library, and notes what it needs in turn.
    pub fn load(&mut self, need: &Need) -> Option<Object> {
        let object = self.find(need)?;
        self.file_of_name.insert(need.name.clone(), object.path.clone());
        self.add_object(&object, object.path.clone(), Some(need.by));
        Some(object)
    }

    /// As if the program called `dlopen`.
    pub fn open(&mut self, name: &OsStr) -> Option<Object> {
        self.load(&Need { name: name.to_owned(), by: PROGRAM })
    }

    /// The file that was loaded for a name.
    pub fn file_of(&self, name: &OsStr) -> Option<PathBuf> {
        self.file_of_name.get(name).cloned()
    }

    /// Whether some library was given up for lack of time.
    pub fn is_exhausted(&self) -> bool {
        self.attempts >= MOST_ATTEMPTS
    }

    fn add_need(&mut self, name: &OsStr, by: usize) {
        if self.names_seen.insert(name.to_owned()) {
            self.pending.push_back(Need { name: name.to_owned(), by });
        }
    }

    fn add_object(&mut self, object: &Object, path: PathBuf, loaded_by: Option<usize>) {
        if let Some(soname) = &object.soname {
            self.file_of_name.entry(soname.clone()).or_insert(path.clone());
        }
        let mut loaded = Loaded { path, rpath: Vec::new(), runpath: None, loaded_by };
        if let Some(list) = &object.rpath {
            loaded.rpath = self.folders_in(list, b":", &loaded.path);
        }
        if let Some(list) = &object.runpath {
            loaded.runpath = Some(self.folders_in(list, b":", &loaded.path));
        }
        for name in &object.needed {
            self.add_need(name, self.objects.len());
        }
        self.objects.push(loaded);
    }

    fn find(&mut self, need: &Need) -> Option<Object> {
        if self.is_exhausted() {
            return None;
        }
        if need.name.as_bytes().contains(&b'/') {
            let files = self.folders_in(&need.name, b"", &self.objects[need.by].path);
            return self.first_that_fits(files);
        }
        let files = files_in(&self.search_path(need.by), &need.name);
        if let Some(object) = self.first_that_fits(files) {
            return Some(object);
        }
        let mut files = self.cache.get_or_init(LoaderCache::read).files(&need.name);
        files.extend(files_in(&default_folders(), &need.name));
        self.first_that_fits(files)
    }

    fn search_path(&self, needed_by: usize) -> Vec<PathBuf> {
        if let Some(runpath) = &self.objects[needed_by].runpath {
            return [&self.library_path[..], runpath].concat();
        }
        // An RPATH also serves the libraries that its object brings in.
        let mut folders = Vec::new();
        let mut next = Some(needed_by);
        while let Some(index) = next {
            folders.extend_from_slice(&self.objects[index].rpath);
            next = self.objects[index].loaded_by;
        }
        folders.extend_from_slice(&self.library_path);
        folders
    }

    fn first_that_fits(&mut self, files: Vec<PathBuf>) -> Option<Object> {
        for file in files {
            if self.is_exhausted() {
                break;
            }
            self.attempts += 1;
            if let Some(object) = Object::open(&file)
                && object.fits(self.program)
            {
                return Some(object);
            }
        }
        None
    }

    /// Splits a search path of the object at `owner`, and expands the loader's tokens in it.
    fn folders_in(&self, list: &OsStr, separators: &[u8], owner: &Path) -> Vec<PathBuf> {
        let owner = std::path::absolute(owner).unwrap_or_default();
        let origin = owner.parent().unwrap_or(Path::new("/"));
        let mut folders = Vec::new();
        for entry in list.as_bytes().split(|byte| separators.contains(byte)).take(MOST_ATTEMPTS as usize) {
            let entry = expand(entry, "ORIGIN", origin.as_os_str().as_bytes());
            let entry = expand(&entry, "PLATFORM", std::env::consts::ARCH.as_bytes());
            let entry = expand(&entry, "LIB", system_lib_name().as_bytes());
            folders.push(self.environment.path(OsString::from_vec(entry)));
        }
        folders
    }
}

fn files_in(folders: &[PathBuf], name: &OsStr) -> Vec<PathBuf> {
    folders.iter().map(|folder| folder.join(name)).collect()
}

/// Replaces `$TOKEN` and `${TOKEN}`.
fn expand(entry: &[u8], token: &str, value: &[u8]) -> Vec<u8> {
    let braced = format!("${{{token}}}");
    let bare = format!("${token}");
    let mut expanded = Vec::new();
    let mut rest = entry;
    while let Some((&first, others)) = rest.split_first() {
        if let Some(after) = rest.strip_prefix(braced.as_bytes()).or(rest.strip_prefix(bare.as_bytes())) {
            expanded.extend_from_slice(value);
            rest = after;
        } else {
            expanded.push(first);
            rest = others;
        }
    }
    expanded
}

/// The folder under `/` and `/usr` that has the system's libraries.
fn system_lib_name() -> &'static str {
    static NAME: once_cell::sync::Lazy<String> = once_cell::sync::Lazy::new(|| {
        let debians = pmishim::backend::search::multiarch_folder();
        if Path::new("/usr").join(&debians).is_dir() { debians } else { "lib64".to_owned() }
    });
    &NAME
}

fn default_folders() -> Vec<PathBuf> {
    let name = system_lib_name();
    vec![Path::new("/").join(name), Path::new("/usr").join(name), "/lib".into(), "/usr/lib".into()]
}
