/* rounds COUNT [SEED]: in each round every rank puts keys, one of them again, and reads every rank's. Every
 * fourth round has enough data for the node to share one copy. With a SEED, a timer kills or stops one rank. */
#include "client.h"

#include <signal.h>
#include <time.h>

static void arm_timer(unsigned seed)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = seed % 2 ? SIGSTOP : SIGKILL};
    if (rand_r(&seed) % size != rank) return;
    const struct itimerspec delay = {.it_value.tv_nsec = 1 + rand_r(&seed) % 100000000};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &delay, NULL) == 0);
}

static char *card(char value[1024], int owner, int round, int index)
{
    snprintf(value, 1024, "%d.%d.%-900d", owner, round, index);
    return value;
}

static void check_card(const char *key, int owner, int round, int index)
{
    char wanted[1024], found[1024];
    OK(lib.PMI_KVS_Get(kvsname, key, found, sizeof found));
    SAME(card(wanted, owner, round, index), found);
}

int main(int argc, char **argv)
{
    char value[1024];
    load();
    join();
    OK(lib.PMI_Barrier());
    if (argc > 2) arm_timer(atoi(argv[2]));
    for (int round = 0; round < atoi(argv[1]); round++) {
        const int keys = round % 4 == 1 ? 400 / size : 1;
        OK(lib.PMI_KVS_Put(kvsname, TEXT("again-%d", rank), card(value, rank, round, 0)));
        for (int index = 0; index < keys; index++)
            OK(lib.PMI_KVS_Put(kvsname, TEXT("k-%d-%d-%d", rank, round, index), card(value, rank, round, index)));
        if (lib.PMI_Barrier() != PMI_SUCCESS) return puts("a barrier failed"), 1;
        for (int peer = 0; peer < size; peer++) {
            check_card(TEXT("again-%d", peer), peer, round, 0);
            check_card(TEXT("k-%d-%d-%d", peer, round, keys - 1), peer, round, keys - 1);
            if (round > 1) check_card(TEXT("k-%d-1-0", peer), peer, 1, 0);
        }
        /* A launcher that keeps the store may show a put early. */
        if (!getenv("PMIX_RANK")) continue;
        EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(kvsname, TEXT("k-0-%d-0", round + 1), value, sizeof value));
    }
    return leave();
}
