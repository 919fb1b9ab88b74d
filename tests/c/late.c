/* late FAULT...: a job in which ranks misbehave, mostly before init. A fault is a word and a rank, as in sleep:1.
 * Those that hold a rank up last until the file `go` appears in the current folder, `slow.dat` is opened for
 * writing, or the rank is continued. Built with -DWITH_MPI it is an MPI program. */
#include "client.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <time.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static int own_rank(void)
{
    const char *text = getenv("PMI_RANK") ?: getenv("PMIX_RANK") ?: getenv("SLURM_PROCID");
    CHECK(text);
    return atoi(text);
}

static void wait_for_file(const char *name)
{
    while (access(name, F_OK) != 0) usleep(50000);
}

/* On a busy machine ranks start seconds apart, and a healthy one would be late too. */
static void start_together(int me)
{
    FILE *file = fopen(TEXT("pid.%d", me), "w");
    CHECK(file && getenv("TEST_SIZE"));
    fprintf(file, "%d\n", getpid());
    fclose(file);
    for (int other = 0; other < atoi(getenv("TEST_SIZE")); other++) wait_for_file(TEXT("pid.%d", other));
}

/* Hydra answers a crash by killing the other ranks. If one has a request under way, its proxy dies of the reply
 * that it cannot write, and never reports the crash. In the barrier no reply is due. */
static void wait_for_others_to_join(int me)
{
    for (int other = 0; other < atoi(getenv("TEST_SIZE")); other++)
        if (other != me) wait_for_file(TEXT("joined.%d", other));
}

static int has_fault(char **argv, const char *fault, int me)
{
    for (char **word = argv + 1; *word; word++)
        if (strcmp(*word, TEXT("%s:%d", fault, me)) == 0 || strcmp(*word, TEXT("%s:all", fault)) == 0) return 1;
    return 0;
}

static inline void stop(int unused)
{
    (void)unused;
    raise(SIGSTOP);
}

int main(int argc, char **argv)
{
    const int me = own_rank();
    start_together(me);
    if (has_fault(argv, "compute-before", me)) sleep(3);
    /* Long naps, since a rank that is inspected just as it wakes is only said to be waiting. */
    if (has_fault(argv, "sleep", me)) while (access("go", F_OK) != 0) usleep(330000);
    if (has_fault(argv, "fifo", me)) CHECK(open("slow.dat", O_RDONLY) >= 0);
    if (has_fault(argv, "stop", me)) raise(SIGSTOP);
    if (has_fault(argv, "exit", me)) return 1;
    if (has_fault(argv, "after-others-join", me)) wait_for_others_to_join(me);
    if (has_fault(argv, "crash", me)) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (has_fault(argv, "compute-after", me)) sleep(3);
    if (has_fault(argv, "sleep-after", me)) while (access("go", F_OK) != 0) usleep(330000);
    for (time_t end = time(NULL) + 5; has_fault(argv, "spin-after", me) && time(NULL) < end;) {}
    for (int step = 0; has_fault(argv, "write-after", me) && step < 50; step++, usleep(100000)) {
        FILE *checkpoint = fopen("checkpoint", "a");
        CHECK(fputs("data", checkpoint) >= 0 && fclose(checkpoint) == 0);
    }
    MPI_Finalize();
    SAY("ok %d/%d", me, size);
    return 0;
#else
    (void)argc;
    load();
    join();
    fclose(fopen(TEXT("joined.%d", me), "w"));
    if (has_fault(argv, "compute-after", me)) sleep(3);
    if (has_fault(argv, "exit-after", me)) {
        if (atoi(getenv("TEST_SIZE"))) wait_for_file("joined.0");
        return 7;
    }
    if (has_fault(argv, "stop-in-barrier", me)) {
        signal(SIGALRM, stop);
        ualarm(500000, 0);
    }
    OK(lib.PMI_Barrier());
    return leave();
#endif
}
