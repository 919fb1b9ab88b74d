//! Tells what kind of PMI client a program is, by its symbols and those of the libraries that `ldd` lists.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pmishim::launcher::folders_in;

use super::loader::{Dependencies, is_libpmix, is_pmi_library};
use super::object::{Object, holds_text};

pub struct Client {
    pub kind: ClientKind,
    /// False if it may choose the other protocol, or get libraries that `ldd` does not show.
    pub is_certain: bool,
    /// The file that holds its MPI. A `PmiClient` has one if it is an MPICH that links a PMI library.
    pub mpi_library: Option<PathBuf>,
    /// The library that would get its PMI calls.
    pub pmi_library: Option<PathBuf>,
    /// An Open MPI 4 with its own copy built in has none.
    pub libpmix: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientKind {
    OpenMpi {
        major: u32,
    },
    /// It has a built-in client of the wire protocol. MVAPICH is one too.
    Mpich,
    PmixOnlyMpich,
    IntelMpi,
    Flux,
    /// It calls libpmix itself.
    PmixClient,
    /// It links libpmi, libpmi2 or pmishim, or has a built-in client of the wire protocol.
    PmiClient,
}

impl ClientKind {
    pub fn is_mpi(self) -> bool {
        matches!(self, Self::OpenMpi { .. } | Self::Mpich | Self::PmixOnlyMpich | Self::IntelMpi)
    }

    pub fn needs_pmix(self) -> bool {
        matches!(self, Self::OpenMpi { .. } | Self::PmixOnlyMpich | Self::PmixClient)
    }
}

impl fmt::Display for ClientKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OpenMpi { major } => write!(out, "Open MPI {major}"),
            Self::Mpich => write!(out, "MPICH"),
            Self::PmixOnlyMpich => write!(out, "MPICH built for PMIx"),
            Self::IntelMpi => write!(out, "Intel MPI"),
            Self::Flux => write!(out, "Flux"),
            Self::PmixClient => write!(out, "a PMIx client"),
            Self::PmiClient => write!(out, "a PMI client"),
        }
    }
}

impl Client {
    fn new(kind: ClientKind) -> Self {
        Self { kind, is_certain: true, mpi_library: None, pmi_library: None, libpmix: None }
    }

    /// `None` for a script, for a program that is no client itself, and for an unknown MPI or two different ones.
    pub fn recognise(path: &Path, arguments: &[OsString], dependencies: &Dependencies) -> Option<Self> {
        let program = Object::read_program(path)?;
        if starts_flux_broker(path, arguments) {
            return Some(Self::new(ClientKind::Flux));
        }
        if path.ends_with("pmishim") {
            return Some(Self { pmi_library: Some(path.to_owned()), ..Self::new(ClientKind::PmiClient) });
        }

        // In the order in which the loader seeks a symbol.
        let mut objects = vec![program];
        for library in &dependencies.found {
            objects.extend(Object::read_library(&library.path));
        }
        let links_pmi = objects.iter().any(|object| object.needs(is_pmi_library));
        let links_pmix = objects.iter().any(|object| object.needs(is_libpmix));

        let mut client;
        // A profiler defines `MPI_Init` too, but not this.
        if objects.iter().any(|object| object.defines("PMPI_Init")) {
            client = Self::of_mpi(&objects)?;
        } else if links_pmi {
            client = Self::new(ClientKind::PmiClient);
            client.pmi_library = first_pmi_library(&objects);
        } else if objects.iter().any(|object| object.imports("PMIx_Init")) {
            client = Self::new(ClientKind::PmixClient);
            client.is_certain = !has_wire_client(path);
        } else if has_wire_client(path) {
            client = Self::new(ClientKind::PmiClient);
        } else {
            return None;
        }

        client.libpmix = dependencies.path_of(is_libpmix).or_else(|| client.libpmix_of_component());
        let links_other_protocol = if client.kind.needs_pmix() { links_pmi } else { links_pmix };
        let lacks_library = dependencies.missing.iter().any(|name| !is_pmi_library(name));
        let may_hide_mpi = lacks_library && client.mpi_library.is_none();
        if links_other_protocol || may_hide_mpi || changes_identity(path) {
            client.is_certain = false;
        }
        Some(client)
    }

    fn of_mpi(objects: &[Object]) -> Option<Self> {
        let mut mpis = Vec::new();
        for object in objects {
            if let Some(kind) = kind_of_mpi(object) {
                mpis.push((kind, object));
            }
        }
        let &(kind, mpi) = mpis.first()?;
        if mpis.iter().any(|&(other, _)| other != kind) {
            return None;
        }
        let mut client = Self { mpi_library: Some(mpi.path.clone()), ..Self::new(kind) };
        // MPICH 3.2 exports its built-in client, so a library that is loaded before it gets the calls.
        if kind == ClientKind::PmiClient || mpi.exports("PMI_Init") {
            client.pmi_library = first_pmi_library(objects).filter(|library| *library != mpi.path);
        }
        Some(client)
    }

    /// Before version 5, Open MPI reaches its launcher through such a plug-in, which it loads later.
    pub fn pmix_component(&self, name: &str) -> Option<PathBuf> {
        let ClientKind::OpenMpi { major: ..=4 } = self.kind else { return None };
        let mut folders = folders_in("OMPI_MCA_mca_base_component_path");
        if folders.is_empty() {
            let libmpi = self.mpi_library.as_ref()?.canonicalize().ok()?;
            // The second is Debian's.
            folders = vec![libmpi.with_file_name("openmpi"), libmpi.with_file_name("openmpi/lib/openmpi3")];
        }
        folders.iter().map(|folder| folder.join(format!("mca_pmix_{name}.so"))).find(|file| file.is_file())
    }

    fn libpmix_of_component(&self) -> Option<PathBuf> {
        let component = ["ext3x", "ext4x", "ext2x"].iter().find_map(|name| self.pmix_component(name))?;
        Dependencies::of(&component).ok()?.path_of(is_libpmix)
    }
}

/// For such a program the loader ignores `LD_LIBRARY_PATH`, which `ldd` obeys.
fn changes_identity(program: &Path) -> bool {
    const SET_UID_OR_GID: u32 = 0o6000;
    program.metadata().is_ok_and(|file| file.mode() & SET_UID_OR_GID != 0)
}

/// The other subcommands of `flux` may run anything.
fn starts_flux_broker(path: &Path, arguments: &[OsString]) -> bool {
    if path.ends_with("flux") {
        let subcommand = arguments.iter().find(|word| !word.as_encoded_bytes().starts_with(b"-"));
        return subcommand.is_some_and(|word| word == "start" || word == "broker");
    }
    path.ends_with("flux-broker")
}

/// Goes by internal functions, since the file need not be libmpi: Open MPI 6 has them in libopen_mpi.
fn kind_of_mpi(object: &Object) -> Option<ClientKind> {
    if object.defines("ompi_mpi_init") {
        return Some(ClientKind::OpenMpi { major: open_mpi_major(object) });
    }
    if object.defines("I_MPI_Check_image_status") || object.defines("I_MPI_PW_Sched_yield") {
        return Some(ClientKind::IntelMpi);
    }
    if !object.defines("MPIR_Err_create_code") {
        return None;
    }
    if object.needs(is_pmi_library) {
        return Some(ClientKind::PmiClient);
    }
    // The symbol is that of a static OpenPMIx. MPICH's own PMIx functions speak the wire protocol.
    let has_libpmix = object.needs(is_libpmix) || object.defines("pmix_rte_init");
    if has_libpmix && !holds_text(&object.path, PMI1_REQUEST) {
        return Some(ClientKind::PmixOnlyMpich);
    }
    Some(ClientKind::Mpich)
}

/// A vendor may put any text in the version string, so it counts only where the functions agree.
fn open_mpi_major(object: &Object) -> u32 {
    let version = object.string_constant("ompi_version_string").unwrap_or_default();
    let stated: Option<u32> = version.split_once('.').and_then(|(major, _)| major.parse().ok());
    let has_sessions = object.defines("ompi_mpi_instance_init");
    match (stated, has_sessions) {
        (Some(major @ 5..=9), true) | (Some(major @ 1..=4), false) => major,
        (_, true) => 5,
        (_, false) => 4,
    }
}

const PMI1_REQUEST: &str = "get_my_kvsname";
const PMI2_REQUEST: &str = "fullinit";

fn has_wire_client(program: &Path) -> bool {
    // Hydra holds the same texts, as the protocol's server.
    if holds_text(program, "HYDU_") {
        return false;
    }
    holds_text(program, "PMI_FD") && (holds_text(program, PMI1_REQUEST) || holds_text(program, PMI2_REQUEST))
}

fn first_pmi_library(objects: &[Object]) -> Option<PathBuf> {
    let library = objects.iter().find(|object| object.exports("PMI_Init") || object.exports("PMI2_Init"))?;
    Some(library.path.clone())
}

/// Whether this is our library, under any name, or our command.
pub fn is_pmishim(file: &Path) -> bool {
    file.ends_with("pmishim")
        || Object::read_library(file).is_some_and(|library| library.exports("pmishim_version"))
}
