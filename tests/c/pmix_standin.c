/* A stand-in for libpmix that plays a job of STANDIN_SIZE ranks, STANDIN_PER_NODE to a node, and counts
 * gets. Every other rank has put what this one put, with its own seven digits in place of this one's. */
#define _GNU_SOURCE
#include <pmix.h>
#include <stdio.h>

long standin_data_gets, standin_job_gets;

static struct { char key[64], *bytes; size_t size; } objects[256];
static int object_count;

static unsigned number(const char *name)
{
    return atoi(getenv(name));
}

const char *PMIx_Get_version(void) { return "Stand-in 5.0.0"; }
pmix_status_t PMIx_Commit(void) { return PMIX_SUCCESS; }
pmix_status_t PMIx_Fence(const pmix_proc_t procs[], size_t proc_count, const pmix_info_t info[], size_t count) { return PMIX_SUCCESS; }
pmix_status_t PMIx_Finalize(const pmix_info_t info[], size_t count) { return PMIX_SUCCESS; }

pmix_status_t PMIx_Init(pmix_proc_t *me, pmix_info_t info[], size_t count)
{
    strcpy(me->nspace, getenv("PMIX_NAMESPACE"));
    me->rank = number("PMIX_RANK");
    return getenv("STANDIN_INIT_STATUS") ? atoi(getenv("STANDIN_INIT_STATUS")) : PMIX_SUCCESS;
}

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t *value)
{
    const size_t size = objects[object_count].size = value->data.bo.size;
    strcpy(objects[object_count].key, key);
    objects[object_count++].bytes = memcpy(malloc(size), value->data.bo.bytes, size);
    return PMIX_SUCCESS;
}

static pmix_status_t job_data(unsigned rank, const char *key, pmix_value_t *value)
{
    const unsigned per_node = number("STANDIN_PER_NODE"), first = number("PMIX_RANK") / per_node * per_node;
    standin_job_gets++;
    value->type = PMIX_STRING;
    if (strcmp(key, PMIX_JOB_SIZE) == 0) {
        value->type = PMIX_UINT32;
        value->data.uint32 = number("STANDIN_SIZE");
    } else if (strcmp(key, PMIX_HOSTNAME) == 0) {
        asprintf(&value->data.string, "node%u", rank / per_node);
    } else if (strcmp(key, PMIX_LOCAL_PEERS) == 0) {
        char *end = value->data.string = malloc(12 * per_node);
        for (unsigned i = 0; i < per_node; i++) end += sprintf(end, i ? ",%u" : "%u", first + i);
    } else {
        free(value);
        return PMIX_ERR_NOT_FOUND;
    }
    return PMIX_SUCCESS;
}

pmix_status_t PMIx_Get(const pmix_proc_t *proc, const char key[], const pmix_info_t info[], size_t count, pmix_value_t **result)
{
    static char ours[16];
    char theirs[16];
    pmix_value_t *value = *result = calloc(1, sizeof *value);
    if (strncmp(key, "pmix.", 5) == 0) return job_data(proc->rank, key, value);
    /* The task has had no earlier program. */
    if (count == 1 && strcmp(info->key, PMIX_IMMEDIATE) == 0) return free(value), PMIX_ERR_NOT_FOUND;
    standin_data_gets++;
    int index = 0;
    /* A real server may never answer for an absent key. */
    while (strcmp(objects[index].key, key)) if (++index == object_count) abort();
    const size_t size = value->data.bo.size = objects[index].size;
    char *bytes = value->data.bo.bytes = memcpy(malloc(size), objects[index].bytes, size);
    value->type = PMIX_BYTE_OBJECT;
    if (!*ours) sprintf(ours, "%07u", number("PMIX_RANK"));
    sprintf(theirs, "%07u", proc->rank);
    for (char *at = bytes; (at = memmem(at, bytes + size - at, ours, 7)); at += 7) memcpy(at, theirs, 7);
    return PMIX_SUCCESS;
}
