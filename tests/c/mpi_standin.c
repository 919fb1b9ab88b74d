/* Has the symbols by which `doctor` knows a kind of MPI: -DOPEN_MPI, -DINTEL_MPI, -DMPICH, or none of them.
 * -DNO_BINDINGS leaves out the MPI functions, as Open MPI 6's libopen_mpi does, and -DMAIN makes a program. */

/* Open MPI's version. */
#ifndef MAJOR
#define MAJOR 3
#endif
#define QUOTED(text) #text
#define VERSION(major) QUOTED(major) ".1.6"

#if defined OPEN_MPI
void ompi_mpi_init(void) {}
const char ompi_version_string[] = VERSION(MAJOR);
#if MAJOR >= 5
void ompi_mpi_instance_init(void) {}
#endif
#elif defined INTEL_MPI
void I_MPI_Check_image_status(void) {}
#elif defined MPICH
void MPIR_Err_create_code(void) {}
const char *variable_that_mpich_5_reads(void) { return "PMIX_NAMESPACE"; }
#endif

#if defined MAIN
int main(void) { return 0; }
#endif

#if !defined NO_BINDINGS
int PMPI_Init(void) { return 0; }
#endif
