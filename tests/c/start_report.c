/* start_report [abort | die]: prints all that an MPI program can learn of its start, each line as `RANK topic: facts`.
 * Rank 1 then exits with 3, aborts with 42, or dies. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

#define SAY(format, ...) printf("%d " format "\n", rank, __VA_ARGS__)

static void split(const char *name, int type, const char *resource)
{
    MPI_Info info;
    MPI_Comm part;
    int place = -1, count = 0;
    MPI_Info_create(&info);
    if (resource) MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, info, &part);
    if (part != MPI_COMM_NULL) MPI_Comm_rank(part, &place), MPI_Comm_size(part, &count), MPI_Comm_free(&part);
    SAY("split by %s: %d of %d", name, place, count);
    MPI_Info_free(&info);
}

static void splits(void)
{
    split("shared memory", MPI_COMM_TYPE_SHARED, NULL);
#ifdef OPEN_MPI
    const struct { const char *name; int type; } types[] = {
        {"thread", OMPI_COMM_TYPE_HWTHREAD}, {"core", OMPI_COMM_TYPE_CORE}, {"L1", OMPI_COMM_TYPE_L1CACHE},
        {"L2", OMPI_COMM_TYPE_L2CACHE}, {"L3", OMPI_COMM_TYPE_L3CACHE}, {"socket", OMPI_COMM_TYPE_SOCKET},
        {"NUMA", OMPI_COMM_TYPE_NUMA}, {"board", OMPI_COMM_TYPE_BOARD}, {"host", OMPI_COMM_TYPE_HOST},
        {"unit", OMPI_COMM_TYPE_CU}, {"cluster", OMPI_COMM_TYPE_CLUSTER}};
    for (size_t index = 0; index < sizeof types / sizeof *types; index++) split(types[index].name, types[index].type, NULL);
#endif
#ifdef MPI_SESSION_NULL
    const char *resources[] = {"mpi_shared_memory", "numanode", "socket", "core"};
    for (int index = 0; index < 4; index++) split(resources[index], MPI_COMM_TYPE_HW_GUIDED, resources[index]);
    split("the next level", MPI_COMM_TYPE_HW_UNGUIDED, NULL);
#endif
}

static void attribute(const char *name, int key)
{
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    if (found) SAY("%s: %d", name, *value);
    else SAY("%s: unset", name);
}

static void attributes(void)
{
    char text[MPI_MAX_INFO_VAL + MPI_MAX_PROCESSOR_NAME];
    int found;
    attribute("appnum", MPI_APPNUM), attribute("universe", MPI_UNIVERSE_SIZE), attribute("largest tag", MPI_TAG_UB);
    attribute("I/O", MPI_IO), attribute("global clock", MPI_WTIME_IS_GLOBAL);
    const char *keys[] = {"command", "maxprocs", "wdir"};
    for (int index = 0; index < 3; index++) {
        MPI_Info_get(MPI_INFO_ENV, keys[index], MPI_MAX_INFO_VAL - 1, text, &found);
        if (found && !strcmp(keys[index], "wdir") && !strcmp(text, get_current_dir_name())) strcpy(text, ".");
        SAY("info %s: %s", keys[index], !found ? "unset" : strrchr(text, '/') ? strrchr(text, '/') + 1 : text);
    }
    MPI_Get_processor_name(text, &found);
    SAY("host: %s", text);
}

static void process_sets(void)
{
#ifdef MPI_SESSION_NULL
    MPI_Session session;
    int count;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    for (int index = 0; index < count; index++) {
        char name[256];
        int length = sizeof name, members;
        MPI_Group group;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, index, &length, name);
        MPI_Group_from_session_pset(session, name, &group);
        MPI_Group_size(group, &members), MPI_Group_free(&group);
        SAY("process set %s: %d", name, members);
    }
    MPI_Session_finalize(&session);
#endif
}

static int lines_with(const char *path, const char *word, const char *other_word)
{
    char line[1024];
    int count = 0;
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file)) count += strstr(line, word) && strstr(line, other_word);
    return fclose(file), count;
}

static void transports(void)
{
    int sent[size], received[size];
    MPI_Alltoall(memset(sent, 0, sizeof sent), 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
#ifdef OPEN_MPI
    int provided, index, count;
    long long yields = 0;
    MPI_T_cvar_handle handle;
    SAY("shared-memory segments: %d", lines_with("/proc/self/maps", "_segment.", "rw-s"));
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_cvar_get_index("mpi_yield_when_idle", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    MPI_T_cvar_read(handle, &yields);
    MPI_T_cvar_handle_free(&handle), MPI_T_finalize();
    SAY("yields: %lld", yields);
#else
    SAY("shares memory: %d", lines_with("/proc/self/maps", "/dev/shm/", "rw-s") > 0);
#endif
}

static void process(void)
{
#ifdef OPEN_MPI
    const char *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK"), *local_size = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
#else
    const char *local_rank = getenv("MPI_LOCALRANKID"), *local_size = getenv("MPI_LOCALNRANKS");
#endif
    SAY("local place: %s of %s", local_rank ? local_rank : "unset", local_size ? local_size : "unset");
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    SAY("processors: %d", CPU_COUNT(&cpus));
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    const int signals[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD, SIGXCPU};
    for (size_t index = 0; index < sizeof signals / sizeof *signals; index++) {
        struct sigaction action;
        sigaction(signals[index], NULL, &action);
        SAY("signal %d: ignored %d, blocked %d", signals[index], action.sa_handler == SIG_IGN, sigismember(&blocked, signals[index]));
    }
    char line[64] = "";
    if (rank == 0) SAY("input: %s", scanf("%63s", line) == 1 ? line : "none");
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1 && !strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
        if (rank == 1) _exit(7);
        for (;;) pause();
    }
    SAY("size: %d", size);
    splits(), attributes(), process_sets(), transports(), process();
    MPI_Finalize();
    /* Some launchers end the job at once for a status, before all its output is out. */
    if (rank == 1) usleep(200000);
    return rank == 1 ? 3 : 0;
}
