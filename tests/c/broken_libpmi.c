/* Stands in for Slurm's libpmi as Debian's 26.05 has it. It loads and starts. Its first barrier loads Slurm's plug-ins,
 * and the loader ends the process, since one lacks a symbol. */
#include <stdio.h>
#include <unistd.h>

int slurm_pmi_finalize, PMI_Finalize, PMI_Get_rank, PMI_Get_size, PMI_Barrier, PMI_KVS_Get_my_name, PMI_KVS_Put, PMI_KVS_Commit,
    PMI_KVS_Get;

int PMI_Init(void) { return 0; }

void slurm_init(void)
{
    fputs("symbol lookup error: undefined symbol: get_log_level\n", stderr);
    _exit(127);
}
