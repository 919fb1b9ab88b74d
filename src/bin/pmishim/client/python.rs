//! Guesses which MPI a Python program loads through mpi4py.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::{Environment, Invocation};
use super::input::start_of_text;
use super::loader::Loader;
use super::object::Object;

const MOST_COMMANDS: usize = 16;

pub enum Use {
    /// mpi4py's extension, or the MPI library that it would choose.
    Module(Box<Object>),
    /// The program may be a wrapper that runs files by their paths.
    Commands(Vec<Invocation>),
}

pub fn is_python(name: &str) -> bool {
    match name.strip_prefix("python") {
        Some(version) => {
            version.trim_end_matches('t').chars().all(|next| next.is_ascii_digit() || next == '.')
        }
        None => false,
    }
}

/// `arguments` are the interpreter's own.
pub fn examine(interpreter: &Path, arguments: &[OsString], environment: &Environment) -> Option<Use> {
    let source = Source::named_by(arguments)?;
    let python = Installation::of(interpreter, environment);
    let mut import_path = vec![environment.path(".")];
    if let Source::Script(script) = &source {
        import_path = vec![environment.path(script).with_file_name("")];
    }
    import_path.extend(python.import_path(environment));

    let text = source.text(&import_path, environment);
    if !text.contains("mpi4py") {
        return Some(Use::Commands(commands_in_strings(&text, environment)));
    }
    Some(Use::Module(Box::new(python.mpi_module(&import_path, environment)?)))
}

fn commands_in_strings(text: &str, environment: &Environment) -> Vec<Invocation> {
    let mut commands = Vec::new();
    for string in text.split(['"', '\'']) {
        if (string.starts_with("./") || string.starts_with('/')) && commands.len() < MOST_COMMANDS {
            let command = string.split(' ').map(OsString::from).collect();
            commands.push(Invocation { command, environment: environment.clone() });
        }
    }
    commands
}

enum Source {
    Inline(String),
    Module(String),
    Script(OsString),
}

impl Source {
    fn named_by(arguments: &[OsString]) -> Option<Self> {
        let mut words = arguments.iter();
        loop {
            let word = words.next()?;
            let Some(letters) = word.to_str().and_then(|word| word.strip_prefix('-')) else {
                return Some(Self::Script(word.clone()));
            };
            if letters.starts_with('-') {
                continue;
            }
            // These options take a value.
            let Some(place) = letters.find(['c', 'm', 'W', 'X']) else { continue };
            let mut value = letters[place + 1..].to_owned();
            if value.is_empty() {
                value = words.next()?.to_string_lossy().into_owned();
            }
            match &letters[place..=place] {
                "c" => return Some(Self::Inline(value)),
                "m" => return Some(Self::Module(value)),
                _ => {}
            }
        }
    }

    fn text(&self, import_path: &[PathBuf], environment: &Environment) -> String {
        match self {
            Self::Inline(text) => text.clone(),
            Self::Script(script) => start_of_text(&environment.path(script)).unwrap_or_default(),
            Self::Module(name) if name.starts_with("mpi4py") => name.clone(),
            Self::Module(name) => text_of_module(&name.replace('.', "/"), import_path),
        }
    }
}

fn text_of_module(name: &str, import_path: &[PathBuf]) -> String {
    let mut text = String::new();
    for folder in import_path {
        for ending in [".py", "/__init__.py", "/__main__.py"] {
            text.push_str(&start_of_text(&folder.join(format!("{name}{ending}"))).unwrap_or_default());
        }
        if !text.is_empty() {
            break;
        }
    }
    text
}

struct Installation {
    interpreter: PathBuf,
    /// As in `3.12`.
    version: String,
    /// Those that have packages, in order: a virtual environment's, the user's, and Python's own.
    prefixes: Vec<PathBuf>,
}

impl Installation {
    fn of(interpreter: &Path, environment: &Environment) -> Self {
        let real = interpreter.canonicalize().unwrap_or(interpreter.to_owned());
        let real_name = real.file_name().unwrap_or_default().to_string_lossy();
        let mut version = real_name.trim_start_matches("python").to_owned();
        let mut base = prefix_of(&real);
        let mut prefixes = Vec::new();

        let venv = prefix_of(interpreter);
        if let Some(config) = start_of_text(&venv.join("pyvenv.cfg")) {
            prefixes.push(venv);
            if let Some(full) = setting(&config, "version").or(setting(&config, "version_info"))
                && !version.contains('.')
            {
                version = full.split('.').take(2).collect::<Vec<_>>().join(".");
            }
            if setting(&config, "include-system-site-packages") != Some("true") {
                return Self { interpreter: real, version, prefixes };
            }
            if let Some(home) = setting(&config, "home") {
                base = prefix_of(&Path::new(home).join("python"));
            }
        }
        if !environment.has("PYTHONNOUSERSITE") {
            if let Some(user_base) = environment.variable("PYTHONUSERBASE") {
                prefixes.push(user_base.into());
            } else if let Some(home) = environment.variable("HOME") {
                prefixes.push(Path::new(&home).join(".local"));
            }
        }
        prefixes.push(environment.variable("PYTHONHOME").map_or(base, PathBuf::from));
        Self { interpreter: real, version, prefixes }
    }

    fn import_path(&self, environment: &Environment) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        if let Some(list) = environment.variable("PYTHONPATH") {
            folders.extend(std::env::split_paths(&list).map(|folder| environment.path(folder)));
        }
        let version = &self.version;
        for prefix in &self.prefixes {
            folders.push(prefix.join(format!("lib/python{version}/site-packages")));
            folders.push(prefix.join(format!("lib64/python{version}/site-packages")));
            // Debian's.
            folders.push(prefix.join(format!("local/lib/python{version}/dist-packages")));
            folders.push(prefix.join("lib/python3/dist-packages"));
        }
        folders
    }

    fn mpi_module(&self, import_path: &[PathBuf], environment: &Environment) -> Option<Object> {
        let folder = import_path.iter().find(|folder| folder.join("mpi4py/__init__.py").is_file())?;
        let package = folder.join("mpi4py");
        if let Some(extension) = self.extension(&package, "MPI") {
            return Some(extension);
        }
        // The wheels of mpi4py 4.1 have an extension for each ABI, and choose when they are imported.
        match environment.variable("MPI4PY_MPIABI") {
            Some(abi) => {
                let abi = abi.to_string_lossy().to_lowercase().replace([' ', '-', '_'], "");
                self.extension(&package, &format!("MPI.{}", if abi == "impi" { "mpich" } else { &abi }))
            }
            None => self.first_libmpi(environment),
        }
    }

    fn extension(&self, package: &Path, stem: &str) -> Option<Object> {
        const MOST_FILES: usize = 200;
        let tagged = format!("{stem}.cpython-{}-", self.version.replace('.', ""));
        for entry in package.read_dir().ok()?.take(MOST_FILES) {
            let path = entry.ok()?.path();
            let name = path.file_name()?.to_string_lossy();
            if name.starts_with(&tagged) || name == format!("{stem}.abi3.so") || name == format!("{stem}.so")
            {
                return Object::open(&path);
            }
        }
        None
    }

    /// The search of `mpi4py/_mpiabi.py`. An empty folder stands for the loader's own search.
    fn first_libmpi(&self, environment: &Environment) -> Option<Object> {
        let mut places: Vec<PathBuf> = Vec::new();
        if let Some(list) = environment.variable("MPI4PY_LIBMPI") {
            places.extend(std::env::split_paths(&list));
        } else {
            for prefix in &self.prefixes {
                if prefix != Path::new("/usr") {
                    places.push(prefix.join("lib"));
                }
            }
            places.push(PathBuf::new());
        }

        let interpreter = Object::open(&self.interpreter)?;
        let mut loader = Loader::new(&interpreter, environment, &[]);
        for place in places {
            let mut files = vec![place.clone()];
            if place.as_os_str().is_empty() || place.is_dir() {
                files = vec![place.join("libmpi.so"), place.join("libmpi.so.12"), place.join("libmpi.so.40")];
            }
            for file in files {
                if let Some(library) = loader.open(file.as_os_str()) {
                    return Some(library);
                }
            }
        }
        None
    }
}

/// The folder above the one that has `program`.
fn prefix_of(program: &Path) -> PathBuf {
    let program = std::path::absolute(program).unwrap_or_default();
    program.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned()
}

/// The value of a line `name = value`.
fn setting<'a>(config: &'a str, name: &str) -> Option<&'a str> {
    for line in config.lines() {
        if let Some((key, value)) = line.split_once('=')
            && key.trim() == name
        {
            return Some(value.trim());
        }
    }
    None
}
