/* What the test clients share. They load the library named by TEST_LIBRARY as Flux does. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pmi.h"
#include "pmi2.h"

int PMI_Allgather(void *mine, void *all, int bytes_each);
int PMI_Bcast(void *buffer, int bytes);

#define PMI_FUNCTIONS(X)                                                                                     \
    X(PMI_Init) X(PMI_Initialized) X(PMI_Finalize) X(PMI_Abort) X(PMI_Get_size) X(PMI_Get_rank)              \
    X(PMI_Get_universe_size) X(PMI_Get_appnum) X(PMI_Get_clique_size) X(PMI_Get_clique_ranks)                \
    X(PMI_Barrier) X(PMI_Barrier_group) X(PMI_KVS_Get_name_length_max) X(PMI_KVS_Get_key_length_max)         \
    X(PMI_KVS_Get_value_length_max) X(PMI_KVS_Get_my_name) X(PMI_Get_id) X(PMI_Get_kvs_domain_id)            \
    X(PMI_Get_id_length_max) X(PMI_KVS_Put) X(PMI_KVS_Commit) X(PMI_KVS_Get) X(PMI_KVS_Create)               \
    X(PMI_KVS_Destroy) X(PMI_KVS_Iter_first) X(PMI_KVS_Iter_next) X(PMI_Publish_name)                        \
    X(PMI_Unpublish_name) X(PMI_Lookup_name) X(PMI_Spawn_multiple) X(PMI_Parse_option)                       \
    X(PMI_Args_to_keyval) X(PMI_Free_keyvals) X(PMI_Get_options) X(PMI2_Init) X(PMI2_Initialized)            \
    X(PMI2_Finalize) X(PMI2_Abort) X(PMI2_Set_threaded) X(PMI2_Job_GetId) X(PMI2_Job_GetRank)                \
    X(PMI2_Info_GetSize) X(PMI2_KVS_Put) X(PMI2_KVS_Fence) X(PMI2_KVS_Get) X(PMIX_Ring)                      \
    X(PMI2_Info_PutNodeAttr) X(PMI2_Info_GetNodeAttr) X(PMI2_Info_GetJobAttr)                                \
    X(PMI2_Info_GetNodeAttrIntArray) X(PMI2_Info_GetJobAttrIntArray) X(PMI2_Nameserv_publish)                \
    X(PMI2_Nameserv_lookup) X(PMI2_Nameserv_unpublish) X(PMI2_Job_Spawn) X(PMI2_Job_Connect)                 \
    X(PMI2_Job_Disconnect) X(PMI_Allgather) X(PMI_Bcast)

#define DECLARE(name) __typeof__(name) *name;
static struct { void *handle; PMI_FUNCTIONS(DECLARE) } lib;

static int rank = -1, size;
static char kvsname[256];

#define FAIL(...)                                                            \
    do {                                                                     \
        fprintf(stderr, "FAILED on rank %d, line %d: ", rank, __LINE__);     \
        fprintf(stderr, __VA_ARGS__);                                        \
        fputc('\n', stderr);                                                 \
        if (rank >= 0) lib.PMI_Abort(99, "a check failed");                  \
        exit(99);                                                            \
    } while (0)
#define CHECK(condition) do { if (!(condition)) FAIL("%s", #condition); } while (0)
#define EXPECT(wanted, call) do { int got = (call); if (got != (wanted)) FAIL("%s gave %d", #call, got); } while (0)
#define OK(call) EXPECT(PMI_SUCCESS, call)
#define IS(name) (strcmp(argv[1], name) == 0)
#define SAME(wanted, got)                                                    \
    do {                                                                     \
        const char *wanted_ = (wanted), *got_ = (got);                       \
        if (strcmp(wanted_, got_)) FAIL("\"%s\" is not \"%s\"", got_, wanted_); \
    } while (0)
/* A text that lasts to the end of the enclosing block. */
#define TEXT(...) format((char[300]){0}, __VA_ARGS__)
/* One write, so that the lines of different ranks stay apart. */
#define SAY(...) say(__VA_ARGS__)

/* In one write, also where MPICH has made stdout unbuffered, so that ranks' lines do not mix. */
__attribute__((format(printf, 1, 2))) static inline void say(const char *pattern, ...)
{
    char *line;
    va_list arguments;
    va_start(arguments, pattern);
    const int length = vasprintf(&line, pattern, arguments);
    va_end(arguments);
    if (length < 0) abort();
    line[length] = '\n';
    fwrite(line, 1, length + 1, stdout);
    fflush(stdout);
    free(line);
}

__attribute__((format(printf, 2, 3))) static inline char *format(char buffer[300], const char *pattern, ...)
{
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(buffer, 300, pattern, arguments);
    va_end(arguments);
    return buffer;
}

static inline int count_our_threads(void)
{
    char name[32];
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        FILE *file = fopen(TEXT("/proc/self/task/%s/comm", task->d_name), "r");
        if (!file) continue;
        count += fgets(name, sizeof name, file) && strncmp(name, "pmishim", 7) == 0;
        fclose(file);
    }
    closedir(tasks);
    return count;
}

/* For tests/cluster/until-ranks-end. */
static inline void note_pid(void)
{
    const char *path = getenv("TEST_PID_FILE");
    if (!path) return;
    FILE *file = fopen(path, "a");
    CHECK(file);
    fprintf(file, "%d\n", getpid());
    fclose(file);
}

static inline void load(void)
{
    note_pid();
    const char *path = getenv("TEST_LIBRARY");
    if (!(lib.handle = dlopen(path ? path : "libpmi.so", RTLD_NOW | RTLD_GLOBAL))) FAIL("%s", dlerror());
#define RESOLVE(name) lib.name = (__typeof__(name) *)dlsym(lib.handle, #name);
    PMI_FUNCTIONS(RESOLVE)
}

/* Joins through PMI-1, and returns whether this job was spawned. */
static inline int join(void)
{
    int spawned = -1;
    OK(lib.PMI_Init(&spawned));
    OK(lib.PMI_Get_rank(&rank));
    OK(lib.PMI_Get_size(&size));
    OK(lib.PMI_KVS_Get_my_name(kvsname, sizeof kvsname));
    return spawned;
}

static inline int leave(void)
{
    OK(lib.PMI_Finalize());
    SAY("ok %d/%d", rank, size);
    return 0;
}
