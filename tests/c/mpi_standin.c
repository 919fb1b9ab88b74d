/* Has the symbols by which pmishim knows a kind of MPI: -DOPEN_MPI, -DINTEL_MPI, -DMPICH, or none of them.
 * -DMIDDLE makes a library that calls it, and -DMAIN=FUNCTION a program that prints what FUNCTION returns. */
#include <stdio.h>

const char *PMPI_Init(void);
const char *middle(void);

#if defined MAIN
int main(void) { return puts(MAIN()) < 0; }
#endif

#if defined MIDDLE
const char *middle(void) { return PMPI_Init(); }
#elif defined OPEN_MPI
void ompi_mpi_init(void) {}
const char ompi_version_string[] = "3.1.6";
const char *PMPI_Init(void) { return "Open MPI 3"; }
#elif defined INTEL_MPI
void I_MPI_Check_image_status(void) {}
const char *PMPI_Init(void) { return "Intel MPI"; }
#elif defined MPICH
void MPIR_Err_create_code(void) {}
const char *PMPI_Init(void) { return "MPICH"; }
const char *variable_that_mpich_5_reads(void) { return "PMIX_NAMESPACE"; }
#elif !defined MAIN
const char *PMPI_Init(void) { return "another MPI"; }
#endif
