/* hangs CASE: situations in which a call, or the end of the job, could wait for ever. */
#include "client.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

/* Makes stderr a full pipe. Its other end stays open in this process, and is never read. */
static void fill_stderr(void)
{
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    while (write(ends[1], "x", 1) == 1) {}
    CHECK(fcntl(ends[1], F_SETFL, 0) == 0 && dup2(ends[1], 2) == 2);
    SAY("stderr is full");
}

static void *wait_for_ever(void *unused)
{
    char value[64];
    int found;
    lib.PMI2_Info_GetNodeAttr("never put", value, sizeof value, &found, 1);
    SAY("the wait returned");
    return unused;
}

enum { POLLERS = 24 };
static atomic_int pollers_started;

static void *poll_until_finalized(void *key)
{
    char value[64];
    const int usual = lib.PMI_KVS_Get(kvsname, key, value, sizeof value);
    CHECK(usual == (strcmp(key, "absent") == 0 ? PMI_ERR_INVALID_KEY : PMI_SUCCESS));
    pollers_started++;
    int status = usual;
    while (status == usual) status = lib.PMI_KVS_Get(kvsname, key, value, sizeof value);
    EXPECT(PMI_ERR_INIT, status);
    return NULL;
}

static void finalize_among_pollers(void)
{
    pthread_t threads[POLLERS];
    if (rank == 0) OK(lib.PMI_KVS_Put(kvsname, "present", "value"));
    OK(lib.PMI_Barrier());
    if (rank != 0) {
        leave();
        return;
    }
    for (int i = 0; i < POLLERS; i++) OK(pthread_create(&threads[i], NULL, poll_until_finalized, i % 2 ? "present" : "absent"));
    while (pollers_started < POLLERS) usleep(10000);
    leave();
    for (int i = 0; i < POLLERS; i++) pthread_join(threads[i], NULL);
}

/* The limit does not bind root. */
static void forbid_threads(void)
{
    pthread_t thread;
    CHECK(setgid(61001) == 0 && setuid(61001) == 0);
    CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) == 0);
    CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) != 0);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc > 1);
    if (IS("full-stderr-exec")) {
        fill_stderr();
        return execvp(argv[2], argv + 2);
    }
    load();
    if (IS("no-thread-wait") || IS("no-thread-compute")) forbid_threads();
    join();
    if (IS("full-stderr-abort")) {
        fill_stderr();
        lib.PMI_Abort(42, "giving up");
    } else if (IS("full-stderr-wait")) {
        fill_stderr();
        wait_for_ever(NULL);
    } else if (IS("full-stderr-wait-and-abort")) {
        fill_stderr();
        OK(pthread_create(&thread, NULL, wait_for_ever, NULL));
        usleep(600000);
        lib.PMI_Abort(42, "giving up");
    } else if (IS("pollers")) {
        finalize_among_pollers();
        return 0;
    } else if (IS("no-thread-wait")) {
        SAY("waiting");
        wait_for_ever(NULL);
    } else if (IS("no-thread-compute")) {
        if (rank == 0) usleep(100000);
        OK(lib.PMI_Barrier());
        usleep(2500000);
        return leave();
    }
    FAIL("%s has returned", argv[1]);
}
