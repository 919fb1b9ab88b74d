/* A stand-in for Cray's libpmi2, with the habits that public reports describe. Ranks meet through files in
 * STANDIN_DIR. STANDIN_FAULT is "constructor" or "init" to block there, or "fail" to make init return 1.
 * Built with -DNO_ALLGATHER it lacks the extensions. A habit that would hang a real job, where a test
 * should fail fast, aborts instead. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int rank, size, node, booted, initialized, collectives, puts_since_fence, entries;
static int32_t *node_of;
static char *own_puts, *store;
static size_t own_length, store_length;

static void die(const char *pattern, ...)
{
    va_list arguments;
    va_start(arguments, pattern);
    fputs("cray stand-in: ", stderr);
    vfprintf(stderr, pattern, arguments);
    fputc('\n', stderr);
    abort();
}

static int fault(const char *name)
{
    return getenv("STANDIN_FAULT") && strcmp(getenv("STANDIN_FAULT"), name) == 0;
}

static char *slurp(const char *path, size_t *length)
{
    struct stat status;
    FILE *file = fopen(path, "r");
    if (!file) return NULL;
    fstat(fileno(file), &status);
    char *bytes = malloc(status.st_size + 1);
    *length = fread(bytes, 1, status.st_size, file);
    fclose(file);
    return bytes;
}

static char *contribution_path(char *path, int who)
{
    sprintf(path, "%s/%s.%d.%d", getenv("STANDIN_DIR"), getenv("PALS_APID"), collectives, who);
    return path;
}

/* Every rank's bytes, one after another, in an order that is not that of the ranks. */
static char *gather(const void *mine, size_t length, size_t *total)
{
    char path[1024], draft[1040], *all = NULL, *part;
    collectives++;
    sprintf(draft, "%s.draft", contribution_path(path, rank));
    FILE *file = fopen(draft, "w");
    if (length) fwrite(mine, 1, length, file);
    fclose(file);
    rename(draft, path);
    *total = 0;
    for (int who = size - 1; who >= 0; who--) {
        while (!(part = slurp(contribution_path(path, who), &length))) usleep(1000);
        all = realloc(all, *total + length + 1);
        memcpy(all + *total, part, length);
        *total += length;
        free(part);
    }
    return all;
}

int PMI_Get_rank(int *out) { *out = rank; return 0; }
int PMI_Get_size(int *out) { *out = size; return 0; }
int PMI2_Initialized(void) { return initialized; }
int PMI_CRAY_Get_app_size(int app, int *out) { *out = size + app; return 0; }
int PMI_KVS_Get(void) { die("a PMI-1 get of an absent key spins for ever"); return 1; }

int PMI_Barrier(void)
{
    size_t total;
    free(gather(NULL, 0, &total));
    return 0;
}

/* These go through the loader, and so to a preloaded library with the same names. */
static void *call_own_names(void *must_answer)
{
    int answer = -1, status = PMI_Get_size(&answer);
    if (must_answer && (status != 0 || answer != size)) die("my own PMI_Get_size gave %d and %d", status, answer);
    return NULL;
}

static void call_own_names_from_two_threads(int must_answer)
{
    pthread_t thread;
    call_own_names((void *)(intptr_t)must_answer);
    pthread_create(&thread, NULL, call_own_names, (void *)(intptr_t)must_answer);
    pthread_join(thread, NULL);
}

static void boot(void)
{
    size_t length;
    char host[64], *apinfo = slurp(getenv("PALS_APINFO") ?: "", &length);
    booted = 1;
    size = 1;
    if (!getenv("PALS_RANKID") || !getenv("PALS_APINFO")) return;
    rank = atoi(getenv("PALS_RANKID"));
    node = atoi(getenv("PALS_NODEID"));
    if (!apinfo || length < 136) {
        /* A version of the file that only Cray's library can read. */
        size = atoi(getenv("SLURM_NTASKS"));
    } else {
        const uint64_t *words = (uint64_t *)apinfo;
        size = *(int32_t *)(apinfo + 80);
        node_of = calloc(size, sizeof *node_of);
        for (int who = 0; who < size; who++) memcpy(&node_of[who], apinfo + words[9] + who * words[8] + 8, 4);
        gethostname(host, sizeof host);
        if (strcmp(host, apinfo + words[12] + node * words[11] + 4)) die("this node would connect to itself and hang");
    }
    free(apinfo);
    free(gather(NULL, 0, &length));
}

__attribute__((constructor)) static void constructor(void)
{
    call_own_names_from_two_threads(0);
    while (fault("constructor")) pause();
    if (getenv("PMI_NO_PREINITIALIZE")) return;
    fputs("cray stand-in: booting inside dlopen\n", stderr);
    if (!getenv("PMI_NO_FORK") && fork() == 0) _exit(0);
    boot();
}

int PMI2_Init(int *spawned, int *size_out, int *rank_out, int *appnum)
{
    if (initialized) die("init was called twice");
    while (fault("init")) pause();
    if (fault("fail")) return 1;
    if (getenv("STANDIN_SHOW")) printf("%s=%s\n", getenv("STANDIN_SHOW"), getenv(getenv("STANDIN_SHOW")) ?: "unset");
    if (!booted) boot();
    entries = getenv("PMI_MAX_KVS_ENTRIES") ? atoi(getenv("PMI_MAX_KVS_ENTRIES")) : 3 * size + 6;
    initialized = 1;
    call_own_names_from_two_threads(1);
    *spawned = *appnum = 0;
    return PMI_Get_size(size_out) || PMI_Get_rank(rank_out);
}

int PMI2_Finalize(void)
{
    free(store);
    free(own_puts);
    free(node_of);
    return 0;
}

int PMI2_Abort(int whole_job, const char *message)
{
    (void)message;
    exit(whole_job ? 255 : 254);
}

int PMI2_Job_GetId(char *id, int length)
{
    snprintf(id, length, "kvs_%018d", atoi(getenv("STANDIN_JOB") ?: "4711"));
    return 0;
}

/* The store is a row of keys and values, each with its NUL. */
static const char *find(const char *row, size_t length, const char *key)
{
    for (const char *at = row, *value; at && at < row + length; at = value + strlen(value) + 1) {
        value = at + strlen(at) + 1;
        if (strcmp(at, key) == 0) return value;
    }
    return NULL;
}

int PMI2_KVS_Put(const char *key, const char *value)
{
    if (strpbrk(key, ";=/") || strpbrk(value, ";=/")) die("a forbidden character was put");
    if (strlen(key) > 63 || strlen(value) > 1023) die("a key or value is too long");
    if (find(store, store_length, key) || find(own_puts, own_length, key)) die("%s was put twice", key);
    own_puts = realloc(own_puts, own_length + strlen(key) + strlen(value) + 2);
    own_length += sprintf(own_puts + own_length, "%s%c%s", key, 0, value) + 1;
    puts_since_fence++;
    return 0;
}

int PMI2_KVS_Fence(void)
{
    size_t total, strings = 0;
    /* PMI-2 does not promise that a fence with nothing to exchange is a barrier. */
    if (!puts_since_fence) return 0;
    char *all = gather(own_puts, own_length, &total);
    store = realloc(store, store_length + total + 1);
    memcpy(store + store_length, all, total);
    free(all);
    store_length += total;
    own_length = puts_since_fence = 0;
    for (size_t i = 0; i < store_length; i++) strings += !store[i];
    if (strings / 2 > (size_t)entries) die("_pmi2_add_kvs:ERROR: The KVS data segment of %d entries is not large enough", entries);
    return 0;
}

int PMI2_KVS_Get(const char *job, int source, const char *key, char *value, int length, int *found_length)
{
    (void)job, (void)source;
    const char *found = find(store, store_length, key);
    if (!found) return fprintf(stderr, "_pmi2_kvs_get:key [%s] was not found\nPMI2_KVS_Get:_pmi2_kvs_get failed\n", key), 1;
    *found_length = snprintf(value, length, "%s", found);
    return 0;
}

int PMI2_Info_GetJobAttr(const char *name, char *value, int length, int *found)
{
    *found = 1;
    if (strcmp(name, "universeSize") == 0) snprintf(value, length, "%d", size);
    else if (strcmp(name, "PMI_process_mapping") == 0) snprintf(value, length, "(vector,(0,1,%d))", size);
    else die("the unknown job attribute %s would hang", name);
    return 0;
}

#ifndef NO_ALLGATHER
int PMI_Allgatherv(void *mine, int length, void *all, int *lengths)
{
    size_t total;
    if (lengths && lengths[rank] != length) die("the lengths are not indexed by rank");
    char *gathered = gather(mine, length, &total);
    memcpy(all, gathered, total);
    free(gathered);
    return 0;
}

int PMI_Allgather(void *mine, void *all, int length)
{
    call_own_names_from_two_threads(1);
    return PMI_Allgatherv(mine, length, all, NULL);
}
#endif
