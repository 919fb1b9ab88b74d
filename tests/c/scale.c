/* scale all|tree: plays one node of a simulated job on tests/c/pmix_standin.c, with a process per rank.
 * Each rank puts 256 bytes, then reads every rank's, or those of its parent and children in a binary tree.
 * Prints the node's gets, the most memory and time that one rank took, and the node's memory: each
 * rank's own, and once what they share. */
#include "client.h"

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

static struct { sem_t turn; long data_gets, job_gets, bytes, own_bytes, shared_bytes, micros; } *node;

static long peak_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
}

static long resident_bytes(const char *kind)
{
    char line[256];
    long kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, kind, strlen(kind)) == 0) kilobytes = atol(line + strlen(kind));
    fclose(status);
    return kilobytes * 1024;
}

static long shared_bytes(void) { return resident_bytes("RssShmem:") + resident_bytes("RssFile:"); }

static void read_card(int peer)
{
    char key[16], value[1024];
    sprintf(key, "%07d", peer);
    OK(lib.PMI_KVS_Get(kvsname, key, value, sizeof value));
    CHECK(strncmp(key, value, 7) == 0 && strlen(value) == 256);
}

static int play_rank(int reads_all)
{
    char value[1024];
    struct timespec start, end;
    load();
    join();
    OK(lib.PMI_KVS_Get(kvsname, "PMI_process_mapping", value, sizeof value));
    OK(lib.PMI_KVS_Put(kvsname, TEXT("%07d", rank), TEXT("%07d%249s", rank, "")));
    OK(lib.PMI_Barrier());
    /* One at a time, so that each rank's time is its own. */
    sem_wait(&node->turn);
    const long before = peak_bytes(), own_before = resident_bytes("RssAnon:"), shared_before = shared_bytes();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    if (reads_all) for (int peer = 0; peer < size; peer++) read_card(peer);
    else read_card((rank - 1) / 2), read_card(2 * rank + 1), read_card(2 * rank + 2);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    const long micros = (end.tv_sec - start.tv_sec) * 1000000 + (end.tv_nsec - start.tv_nsec) / 1000;
    if (micros > node->micros) node->micros = micros;
    if (peak_bytes() - before > node->bytes) node->bytes = peak_bytes() - before;
    node->own_bytes += resident_bytes("RssAnon:") - own_before;
    if (shared_bytes() - shared_before > node->shared_bytes) node->shared_bytes = shared_bytes() - shared_before;
    node->data_gets += *(long *)dlsym(RTLD_DEFAULT, "standin_data_gets");
    node->job_gets += *(long *)dlsym(RTLD_DEFAULT, "standin_job_gets");
    OK(lib.PMI_Finalize());
    return sem_post(&node->turn);
}

int main(int argc, char **argv)
{
    const int per_node = atoi(getenv("STANDIN_PER_NODE"));
    node = mmap(NULL, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&node->turn, 1, 1);
    setenv("PMIX_NAMESPACE", TEXT("simulated.%d", getpid()), 1);
    for (int i = 0; i < per_node; i++) {
        setenv("PMIX_RANK", TEXT("%d", 9 * per_node + i), 1);
        if (fork() == 0) return play_rank(argc > 1 && strcmp(argv[1], "all") == 0);
    }
    for (int status; wait(&status) > 0;) CHECK(status == 0);
    SAY("{\"data_gets\": %ld, \"job_gets\": %ld, \"bytes\": %ld, \"node_bytes\": %ld, \"micros\": %ld}",
        node->data_gets, node->job_gets, node->bytes, node->own_bytes + node->shared_bytes, node->micros);
    return 0;
}
