//! Follows a command through its wrappers and scripts to the programs that it may run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::environment::{Environment, Invocation};
use super::input::Input;
use super::linked::{self, Finding};
use super::object::Object;
use super::{Client, Kind, python, script, wrappers};

/// How many words may be looked up as programs, and how many programs may be read.
const MOST_LOOKUPS: u32 = 64;
const MOST_PROGRAMS: u32 = 24;

#[derive(Default)]
pub struct Search {
    clients: Vec<Client>,
    /// Whether some program was met about which nothing can be said.
    is_unclear: bool,
    /// From the first step that is a guess, nothing is certain any more.
    has_guessed: bool,
    lookups: u32,
    programs: u32,
}

impl Search {
    pub fn conclusion(mut self) -> Option<Client> {
        let first = self.clients.first()?;
        if self.is_unclear || self.clients.iter().any(|other| other.kind != first.kind) {
            return None;
        }
        let mut client = self.clients.swap_remove(0);
        if self.has_guessed {
            client.is_certain = false;
        }
        Some(client)
    }

    /// For a command that is run as it stands.
    pub fn follow(&mut self, command: &[OsString], environment: &Environment) {
        if !self.examine(command, environment) {
            self.guess_from_arguments(command, environment);
        }
    }

    /// For the commands that a script may run.
    fn guess(&mut self, invocations: &[Invocation]) {
        self.has_guessed = true;
        for invocation in invocations {
            self.follow(&invocation.command, &invocation.environment);
        }
    }

    /// A program that is not known may be a wrapper, such as a debugger or a profiler.
    fn guess_from_arguments(&mut self, command: &[OsString], environment: &Environment) {
        self.has_guessed = true;
        for start in 1..command.len() {
            if command[start].as_bytes().starts_with(b"-") {
                continue;
            }
            let found_before = self.clients.len();
            let is_understood = self.examine(&command[start..], environment);
            // A wrapper or an interpreter has taken the remaining words for its own.
            let took_the_rest = match self.clients.get(found_before) {
                Some(client) => client.file.file_name() != Path::new(&command[start]).file_name(),
                None => false,
            };
            if is_understood && took_the_rest {
                return;
            }
        }
    }

    /// Tells whether the command was understood, so that its arguments need no further look.
    fn examine(&mut self, command: &[OsString], environment: &Environment) -> bool {
        let Some((word, arguments)) = command.split_first() else { return true };
        if self.is_unclear || self.lookups >= MOST_LOOKUPS || self.programs >= MOST_PROGRAMS {
            return true;
        }
        self.lookups += 1;
        let name = Path::new(word).file_name().unwrap_or_default().to_str().unwrap_or_default();
        // A script may load a module that has it, so it need not be on PATH yet.
        if wrappers::hides_its_program(name, arguments) {
            self.is_unclear = true;
            return true;
        }
        let Some(file) = environment.find_program(word) else { return false };
        self.programs += 1;

        let object = Object::open(&file);
        if let Some(object) = &object
            && self.examine_program(object, name, arguments, environment)
        {
            return true;
        }
        if self.examine_known_tool(&file, name, arguments, environment) {
            return true;
        }
        object.is_none() && self.examine_script(&file, arguments, environment)
    }

    fn examine_program(
        &mut self,
        program: &Object,
        name: &str,
        arguments: &[OsString],
        environment: &Environment,
    ) -> bool {
        let mut client = Client {
            kind: Kind::Flux,
            file: program.path.clone(),
            libpmix: None,
            is_certain: true,
            mpi_library: None,
            pmi_library: None,
            environment: environment.clone(),
        };
        match name {
            "flux-broker" => {}
            // Its other subcommands may run anything.
            "flux" => client.is_certain = arguments.iter().any(|word| word == "start" || word == "broker"),
            "pmishim" => {
                client.kind = Kind::PmiClient;
                // `doctor` should see all that its program would be offered.
                client.is_certain = arguments.first().is_none_or(|word| word != "doctor");
                client.pmi_library = Some(program.path.clone());
            }
            _ if is_stock_interpreter(program, name) => return false,
            _ => return self.add(linked::examine(program, environment)),
        }
        self.clients.push(client);
        true
    }

    fn add(&mut self, finding: Finding) -> bool {
        match finding {
            Finding::Nothing => return false,
            Finding::Client(client) => self.clients.push(*client),
            Finding::Unclear => self.is_unclear = true,
        }
        true
    }

    fn examine_known_tool(
        &mut self,
        file: &Path,
        name: &str,
        arguments: &[OsString],
        environment: &Environment,
    ) -> bool {
        let found_before = self.clients.len();
        if script::is_shell(name) {
            self.guess(&script::commands(arguments, environment));
            return self.clients.len() > found_before;
        }
        if python::is_python(name) {
            self.has_guessed = true;
            match python::examine(file, arguments, environment) {
                Some(python::Use::Module(module)) => _ = self.add(linked::examine(&module, environment)),
                Some(python::Use::Commands(commands)) => self.guess(&commands),
                None => {}
            }
            return self.clients.len() > found_before;
        }
        // Elsewhere, a file called `env` or `time` is more likely the user's own.
        if !file.parent().is_some_and(|folder| folder.ends_with("bin")) {
            return false;
        }
        match wrappers::unwrap(name, arguments, environment) {
            Some(Invocation { command, environment }) => self.follow(&command, &environment),
            None => return false,
        }
        true
    }

    /// Does what the kernel does with a `#!` line, and what `execvp` does without one.
    fn examine_script(&mut self, file: &Path, arguments: &[OsString], environment: &Environment) -> bool {
        const KERNELS_LIMIT: u64 = 256;
        let Some(input) = Input::open(file) else { return false };
        let start = input.read(0, KERNELS_LIMIT);
        let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();

        let mut command: Vec<OsString> = Vec::new();
        if let Some(line) = first_line.strip_prefix(b"#!") {
            for word in line.trim_ascii().splitn(2, u8::is_ascii_whitespace) {
                command.push(OsStr::from_bytes(word.trim_ascii()).to_owned());
            }
        } else if start.contains(&0) {
            return false;
        } else {
            command.push("/bin/sh".into());
        }
        let Ok(script) = std::path::absolute(file) else { return false };
        command.push(script.into());
        command.extend_from_slice(arguments);

        let found_before = self.clients.len();
        self.examine(&command, environment);
        self.clients.len() > found_before
    }
}

/// These are large, and searching them for a static MPI would take most of the time.
fn is_stock_interpreter(program: &Object, name: &str) -> bool {
    let links_mpi = program.needed.iter().any(|library| library.as_bytes().starts_with(b"libmpi"));
    !links_mpi && (script::is_shell(name) || python::is_python(name))
}
