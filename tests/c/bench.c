/* bench WORK COUNT: each rank prints when it began and ended the work, in nanoseconds. All simulated nodes
 * share one clock. */
#include "client.h"

#include <time.h>

static char value[1024];

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Without spaces, as real clients' values are: PMI-1 forbids them. */
static void put(int index)
{
    OK(lib.PMI_KVS_Put(kvsname, TEXT("card-%d-%d", rank, index), TEXT("%04d.%0251d", rank, 0)));
}

static void get(int peer, int index)
{
    OK(lib.PMI_KVS_Get(kvsname, TEXT("card-%d-%d", peer, index), value, sizeof value));
    CHECK(atoi(value) == peer && strlen(value) == 256);
}

static void exchange(void)
{
    OK(lib.PMI_KVS_Commit(kvsname));
    OK(lib.PMI_Barrier());
}

static void all_read_all(int keys, int reads)
{
    for (int index = 0; index < keys; index++) put(index);
    exchange();
    if (!reads) return;
    for (int peer = 0; peer < size; peer++) for (int index = 0; index < keys; index++) get(peer, index);
}

static void tree(void)
{
    put(0);
    exchange();
    if (rank > 0) get((rank - 1) / 2, 0);
    for (int child = 2 * rank + 1; child <= 2 * rank + 2 && child < size; child++) get(child, 0);
    OK(lib.PMI_Barrier());
}

/* Before each barrier one rank puts a key, and afterwards every rank reads it. */
static void barriers(int count)
{
    for (int index = 0; index < count; index++) {
        if (rank == index % size) put(index), exchange();
        else OK(lib.PMI_Barrier());
        get(index % size, index);
    }
}

static void repeat(const char *key, int count)
{
    while (count--) lib.PMI_KVS_Get(kvsname, key, value, sizeof value);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    const int count = atoi(argv[2]);
    long start = now();
    load();
    join();
    if (IS("tree")) {
        tree();
    } else {
        if (IS("repeat") || IS("absent")) all_read_all(16, 1);
        OK(lib.PMI_Barrier());
        start = now();
    }
    if (IS("all")) all_read_all(count, 1);
    if (IS("every-eighth")) all_read_all(count, rank % 8 == 0);
    if (IS("barriers")) barriers(count);
    if (IS("repeat")) repeat("card-0-7", count);
    if (IS("absent")) repeat("card-0-x", count);
    const long end = now();
    /* A rank that left early would take the processor from those still working. */
    OK(lib.PMI_Barrier());
    SAY("%ld %ld", start, end);
    return lib.PMI_Finalize();
}
