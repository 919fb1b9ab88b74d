/* faults FAULT FIRST LAST [MORE]: a job of two barriers, or of MORE more, in which the ranks from FIRST to
 * LAST misbehave before the last. */
#include "client.h"

#include <pthread.h>
#include <signal.h>

static void *abort_soon(void *unused)
{
    usleep(500000);
    lib.PMI_Abort(42, "giving up\non two lines");
    return unused;
}

static void *exit_soon(void *unused)
{
    usleep(500000);
    _exit(0);
    return unused;
}

/* SIGUSR1 is blocked here, so it stays pending unless a thread of the library takes it and dies of it. */
static void signals_stay_ours(void)
{
    sigset_t set;
    int taken = 0;
    for (int tries = 0; count_our_threads() == 0; usleep(10000)) CHECK(++tries < 200);
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    usleep(200000);
    CHECK(sigwait(&set, &taken) == 0 && taken == SIGUSR1);
}

/* A signal cannot leave the cluster's PID namespace, except by the pid 0 that stands for a parent outside. */
static void signal_daemon(int signal)
{
    char ours[64] = "", clusters[64] = "";
    const pid_t parent = getppid();
    if (readlink("/proc/self/ns/pid", ours, sizeof ours - 1) < 0
        || readlink("/run/with-slurm/pid-namespace", clusters, sizeof clusters - 1) < 0
        || strcmp(ours, clusters) != 0 || parent <= 1)
        FAIL("the parent is not in a private cluster");
    CHECK(kill(parent, signal) == 0);
}

int main(int argc, char **argv)
{
    char value[1024];
    int found;
    CHECK(argc >= 4);
    const char *guess = getenv("PMIX_RANK") ?: getenv("PMI_RANK") ?: getenv("PMI_ID") ?: getenv("SLURM_PROCID") ?: "0";
    const int faulty = atoi(guess) >= atoi(argv[2]) && atoi(guess) <= atoi(argv[3]);
    load();
    if (faulty && IS("never-init")) sleep(600);
    join();
    OK(lib.PMI_KVS_Put(kvsname, TEXT("card.%d", rank), "<b>\"text\"\n\x1b[0m\xff"));
    OK(lib.PMI_Barrier());
    OK(lib.PMI_KVS_Get(kvsname, "card.0", value, sizeof value));
    for (int more = argc > 4 ? atoi(argv[4]) : 0; more > 0; more--) OK(lib.PMI_Barrier());
    if (faulty) {
        pthread_t thread;
        if (IS("exit") || IS("kill")) SAY("rank %d leaves early", rank);
        if (IS("sleep")) sleep(600);
        if (IS("late")) sleep(5);
        if (IS("finalize")) return usleep(300000), lib.PMI_Finalize();
        if (IS("exit")) return usleep(300000), 0;
        if (IS("kill")) usleep(300000), raise(SIGKILL);
        if (IS("stop-node")) usleep(300000), signal_daemon(SIGSTOP), raise(SIGSTOP);
        if (IS("kill-daemon")) usleep(300000), signal_daemon(SIGKILL), sleep(600);
        if (IS("abort")) pthread_create(&thread, NULL, abort_soon, NULL);
        if (IS("exit-inside")) pthread_create(&thread, NULL, exit_soon, NULL);
        if (IS("attribute")) lib.PMI2_Info_GetNodeAttr("never put", value, sizeof value, &found, 1);
        if (IS("signals")) signals_stay_ours();
        if (IS("dlclose")) return dlclose(lib.handle), usleep(500000), puts("survived") < 0;
        if (IS("keys")) {
            lib.PMI_KVS_Get(kvsname, "</script>typo", value, sizeof value);
            lib.PMI_KVS_Get(kvsname, "second.0", value, sizeof value);
        }
    } else if (IS("abort")) {
        sleep(600);
    } else if (IS("exit-inside")) {
        sleep(2);
    }
    if (IS("keys")) usleep(faulty ? 0 : 300000), lib.PMI_KVS_Put(kvsname, TEXT("second.%d", rank), "late");
    if (IS("late-reader")) {
        OK(lib.PMI_KVS_Put(kvsname, TEXT("last.%d", rank), "kept"));
        OK(lib.PMI_Barrier());
        /* The others finalize first, and only then let these read. */
        if (!faulty) return leave() || fclose(fopen(TEXT("finalized.%d", rank), "w"));
        while (access(TEXT("finalized.%d", size - 1), F_OK)) usleep(10000);
        usleep(500000);
        OK(lib.PMI_KVS_Get(kvsname, TEXT("last.%d", size - 1), value, sizeof value));
        SAME("kept", value);
        return leave();
    }
    int status = lib.PMI_Barrier();
    if (IS("kill-daemon")) fclose(fopen(TEXT("returned.%d.%d", rank, status), "w"));
    SAY("barrier gave %d", status);
    return status ? 1 : leave();
}
