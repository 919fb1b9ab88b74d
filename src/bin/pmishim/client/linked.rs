//! Tells a client by the code that is linked into a program or a module.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::symbol::Symbol;

use super::environment::Environment;
use super::loader::Loader;
use super::object::Object;
use super::{Client, Kind};

/// These never lead to a client, so they are not opened.
const RUNTIME_LIBRARIES: &str = "ld-linux ld64.so libc.so libm.so libdl.so librt.so libpthread.so libutil.so \
    libgcc_s.so libstdc++.so libgfortran.so libquadmath.so libgomp.so libz.so";
const PMI_LIBRARIES: &str = "libpmi.so libpmi2.so libpmishim.so";
const LIBPMIX: &str = "libpmix.so";
/// Once an MPI is found, only these can tell more.
const PARTS_OF_MPI: &str = "libmpi.so libmpich.so libopen-pal libpmi";

pub enum Finding {
    Nothing,
    Client(Box<Client>),
    /// An MPI that is not known, or two different ones.
    Unclear,
}

pub fn examine(program: &Object, environment: &Environment) -> Finding {
    let own = Linkage::of(program, environment, &[]);
    let preloads = preloads(environment);
    // A whole job may have an MPI or pmishim preloaded. That makes no client of its shells and tools.
    if preloads.is_empty() || !own.may_be_client() {
        return own.finding();
    }
    Linkage::of(program, environment, &preloads).finding()
}

fn preloads(environment: &Environment) -> Vec<OsString> {
    let list = environment.variable("LD_PRELOAD").unwrap_or_default();
    let mut names = Vec::new();
    for name in list.as_bytes().split(|byte| b": ".contains(byte)) {
        if !name.is_empty() {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    names
}

fn begins_with_one_of(name: &OsStr, beginnings: &str) -> bool {
    let name = Path::new(name).file_name().unwrap_or_default().as_bytes();
    beginnings.split_whitespace().any(|beginning| name.starts_with(beginning.as_bytes()))
}

fn needed_among<'a>(object: &'a Object, beginnings: &str) -> Option<&'a OsString> {
    object.needed.iter().find(|name| begins_with_one_of(name, beginnings))
}

struct Mpi {
    /// `None` for one that is not known.
    kind: Option<Kind>,
    file: PathBuf,
    /// Whether another library can take over the calls to its built-in PMI client, as with MPICH 3.2.
    exports_pmi: bool,
}

/// What was seen in a program and its libraries.
struct Linkage<'a> {
    program: &'a Object,
    environment: &'a Environment,
    loader: Loader<'a>,
    mpis: Vec<Mpi>,
    /// The first library that defines PMI's functions.
    pmi_library: Option<PathBuf>,
    links_pmi: bool,
    /// The name under which libpmix is needed.
    libpmix_name: Option<OsString>,
    calls_pmix: bool,
    lacks_library: bool,
}

impl<'a> Linkage<'a> {
    fn of(program: &'a Object, environment: &'a Environment, preloads: &[OsString]) -> Self {
        let mut linkage = Self {
            program,
            environment,
            loader: Loader::new(program, environment, preloads),
            mpis: Vec::new(),
            pmi_library: None,
            links_pmi: false,
            libpmix_name: None,
            calls_pmix: false,
            lacks_library: false,
        };
        linkage.note(program);
        linkage.load_libraries();
        if linkage.mpis.is_empty() {
            linkage.note_mpi(&Symbols { object: program, is_static: true });
        }
        linkage.load_pmix_component();
        linkage
    }

    fn load_libraries(&mut self) {
        while let Some(need) = self.loader.next_need() {
            if begins_with_one_of(&need.name, RUNTIME_LIBRARIES) {
                continue;
            }
            if !self.mpis.is_empty() && !begins_with_one_of(&need.name, PARTS_OF_MPI) {
                continue;
            }
            match self.loader.load(&need) {
                Some(library) => self.note(&library),
                // `pmishim run` supplies a PMI library.
                None if begins_with_one_of(&need.name, PMI_LIBRARIES) => {}
                None => self.lacks_library = true,
            }
        }
    }

    fn note(&mut self, object: &Object) {
        if needed_among(object, PMI_LIBRARIES).is_some() {
            self.links_pmi = true;
        }
        if let Some(name) = needed_among(object, LIBPMIX) {
            self.libpmix_name.get_or_insert(name.clone());
            if self.mpis.is_empty() && object.names_symbol("PMIx_Init") {
                self.calls_pmix = true;
            }
        }
        if self.note_mpi(&Symbols { object, is_static: false }) {
            return;
        }
        if self.pmi_library.is_none()
            && (object.exported("PMI_Init").is_some() || object.exported("PMI2_Init").is_some())
        {
            self.pmi_library = Some(object.path.clone());
        }
    }

    /// Tells whether the object is an MPI. A profiler defines `MPI_Init` too, but not `PMPI_Init`.
    fn note_mpi(&mut self, symbols: &Symbols) -> bool {
        if !symbols.has("PMPI_Init") {
            return false;
        }
        let exports_pmi = symbols.object.exported("PMI_Init").is_some();
        self.mpis.push(Mpi { kind: kind_of_mpi(symbols), file: symbols.object.path.clone(), exports_pmi });
        true
    }

    /// Before version 5, Open MPI reaches libpmix through a component that it loads later.
    fn load_pmix_component(&mut self) {
        let Some(Mpi { kind: Some(Kind::OpenMpi { major: ..=4 }), file, .. }) = self.mpis.first() else {
            return;
        };
        if self.libpmix_name.is_some() {
            return;
        }
        for folder in component_folders(file, self.environment) {
            for name in ["mca_pmix_ext3x.so", "mca_pmix_ext4x.so", "mca_pmix_ext2x.so"] {
                if let Some(component) = self.loader.open(folder.join(name).as_os_str()) {
                    self.note(&component);
                    self.load_libraries();
                    return;
                }
            }
        }
    }

    fn may_be_client(&self) -> bool {
        self.lacks_library || self.links_pmi || self.calls_pmix || !self.mpis.is_empty()
    }

    fn finding(&self) -> Finding {
        let mut client = Client {
            kind: Kind::PmiClient,
            file: self.program.path.clone(),
            libpmix: None,
            // The loader ignores LD_LIBRARY_PATH for a set-uid program.
            is_certain: !self.program.changes_identity() && !self.loader.is_exhausted(),
            mpi_library: None,
            pmi_library: None,
            environment: self.environment.clone(),
        };
        if let Some(name) = &self.libpmix_name {
            client.libpmix = self.loader.file_of(name);
        }

        if let Some(mpi) = self.mpis.first() {
            let Some(kind) = mpi.kind else { return Finding::Unclear };
            if self.mpis.iter().any(|other| other.kind != mpi.kind) {
                return Finding::Unclear;
            }
            client.kind = kind;
            client.mpi_library = Some(mpi.file.clone());
            if kind == Kind::PmiClient || mpi.exports_pmi {
                client.pmi_library = self.pmi_library.clone();
            }
        } else if self.links_pmi {
            client.pmi_library = self.pmi_library.clone();
        } else if self.calls_pmix {
            client.kind = Kind::PmixClient;
        } else if !has_wire_client(self.program) {
            return Finding::Nothing;
        }

        let speaks_both = match client.kind {
            Kind::PmixClient => has_wire_client(self.program),
            Kind::OpenMpi { .. } | Kind::PmixOnlyMpich => self.links_pmi,
            _ => self.libpmix_name.is_some(),
        };
        // A library that is missing here could be an MPI.
        if speaks_both || (self.lacks_library && self.mpis.is_empty()) {
            client.is_certain = false;
        }
        Finding::Client(Box::new(client))
    }
}

/// The symbols of an MPI, which is a library or is linked statically into a program.
struct Symbols<'a> {
    object: &'a Object,
    is_static: bool,
}

impl Symbols<'_> {
    fn get(&self, name: &str) -> Option<Symbol> {
        if self.is_static { self.object.linked_in(name) } else { self.object.exported(name) }
    }

    fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }
}

fn kind_of_mpi(symbols: &Symbols) -> Option<Kind> {
    if symbols.has("ompi_mpi_init") {
        return Some(Kind::OpenMpi { major: open_mpi_major(symbols) });
    }
    if symbols.has("I_MPI_Check_image_status") || symbols.has("I_MPI_PW_Sched_yield") {
        return Some(Kind::IntelMpi);
    }
    if !symbols.has("MPIR_Err_create_code") {
        return None;
    }
    if needed_among(symbols.object, PMI_LIBRARIES).is_some() {
        return Some(Kind::PmiClient);
    }
    if needed_among(symbols.object, LIBPMIX).is_some() {
        let has_built_in_client = symbols.object.holds_text(PMI1_REQUEST)?;
        return Some(if has_built_in_client { Kind::Mpich } else { Kind::PmixOnlyMpich });
    }
    // MPICH's own PMIx functions speak the wire protocol. OpenPMIx's come with its server.
    if symbols.is_static && symbols.has("pmix_rte_init") {
        return Some(Kind::PmixOnlyMpich);
    }
    Some(Kind::Mpich)
}

/// A vendor may put any text in the version string, so it counts only where the functions agree.
fn open_mpi_major(symbols: &Symbols) -> u32 {
    let possible = if symbols.has("ompi_mpi_instance_init") { 5..=9 } else { 1..=4 };
    if let Some(symbol) = symbols.get("ompi_version_string")
        && let Some(version) = symbols.object.text_of(&symbol)
        && let Some((major, _)) = version.split_once('.')
        && let Ok(major) = major.parse()
        && possible.contains(&major)
    {
        return major;
    }
    if possible.contains(&5) { 5 } else { 4 }
}

const PMI1_REQUEST: &str = "get_my_kvsname";
const PMI2_REQUEST: &str = "fullinit";

fn has_wire_client(program: &Object) -> bool {
    program.holds_text("PMI_FD") == Some(true)
        && (program.holds_text(PMI1_REQUEST) == Some(true) || program.holds_text(PMI2_REQUEST) == Some(true))
}

pub fn component_folders(libmpi: &Path, environment: &Environment) -> Vec<PathBuf> {
    if let Some(list) = environment.variable("OMPI_MCA_mca_base_component_path") {
        return std::env::split_paths(&list).collect();
    }
    let libmpi = libmpi.canonicalize().unwrap_or_default();
    let folder = libmpi.parent().unwrap_or(Path::new("/"));
    // The second is Debian's.
    vec![folder.join("openmpi"), folder.join("openmpi/lib/openmpi3")]
}
