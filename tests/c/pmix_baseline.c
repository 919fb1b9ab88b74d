/* What a program would do with PMIx directly: one put per key, and gets by known rank. It wears PMI-1's
 * names only so that the benchmark can run the same client on it. A key's first number is its owner. */
#include <pmix.h>

static pmix_proc_t me, job;

int PMI_Init(int *spawned)
{
    *spawned = 0;
    pmix_status_t status = PMIx_Init(&me, NULL, 0);
    job = me;
    job.rank = PMIX_RANK_WILDCARD;
    return status;
}

int PMI_Finalize(void) { return PMIx_Finalize(NULL, 0); }
int PMI_Abort(int code, const char *message) { return PMIx_Abort(code, message, NULL, 0); }
int PMI_Get_rank(int *rank) { *rank = me.rank; return 0; }
int PMI_KVS_Get_my_name(char *name, int length) { strcpy(name, "job"); return 0; }
int PMI_KVS_Commit(const char *name) { return PMIx_Commit(); }

int PMI_Get_size(int *size)
{
    pmix_value_t *value;
    if (PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &value) != PMIX_SUCCESS) return -1;
    *size = value->data.uint32;
    free(value);
    return 0;
}

int PMI_KVS_Put(const char *name, const char *key, const char *text)
{
    return PMIx_Put(PMIX_GLOBAL, key, &(pmix_value_t){.type = PMIX_STRING, .data.string = (char *)text});
}

int PMI_Barrier(void)
{
    return PMIx_Fence(&job, 1, &(pmix_info_t){.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}}, 1);
}

int PMI_KVS_Get(const char *name, const char *key, char *text, int length)
{
    pmix_value_t *value;
    pmix_proc_t owner = me;
    owner.rank = atoi(key + strcspn(key, "0123456789"));
    if (PMIx_Get(&owner, key, NULL, 0, &value) != PMIX_SUCCESS) return -1;
    strcpy(text, value->data.string);
    free(value->data.string);
    free(value);
    return 0;
}
