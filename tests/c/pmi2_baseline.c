/* Slurm's own libpmi2 under PMI-1's names, so that the benchmark can run the same client on it. A key's first
 * number is its owner. */
#include <slurm/pmi2.h>
#include <stdlib.h>
#include <string.h>

static int own_rank, job_size;

int PMI_Init(int *spawned)
{
    int appnum;
    return PMI2_Init(spawned, &job_size, &own_rank, &appnum);
}

int PMI_Finalize(void) { return PMI2_Finalize(); }
int PMI_Abort(int code, const char *message) { return PMI2_Abort(code, message); }
int PMI_Get_rank(int *rank) { *rank = own_rank; return 0; }
int PMI_Get_size(int *size) { *size = job_size; return 0; }
int PMI_KVS_Get_my_name(char *name, int length) { return PMI2_Job_GetId(name, length); }
int PMI_KVS_Commit(const char *name) { return 0; }
int PMI_KVS_Put(const char *name, const char *key, const char *text) { return PMI2_KVS_Put(key, text); }
int PMI_Barrier(void) { return PMI2_KVS_Fence(); }

int PMI_KVS_Get(const char *name, const char *key, char *text, int length)
{
    return PMI2_KVS_Get(name, atoi(key + strcspn(key, "0123456789")), key, text, length, &length);
}
