/* pmi2_wire CASE: uses only what Slurm's libpmi2 has, so that TEST_LIBRARY may name it or ours. */
#include "client.h"

#include <signal.h>

/* MPID_Info, in which Slurm's client takes the pairs of a spawn. */
struct slurm_info {
    int handle, mutex, references;
    struct slurm_info *next;
    const char *key, *value;
};
typedef int slurm_spawn(int, const char **, int *, const char ***, int *, int *, struct slurm_info **, int,
                        struct slurm_info **, char *, int, int *);

#define ODD "; a=b ;;\\ \xc3\xa9;"

static char value[2048], left[1024], right[1024];
static int appnum = -1, spawned = -1, length, found;

static int abort_by_pmi2(int code, const char *message) { return lib.PMI2_Abort(code, message); }
static void finalize_at_exit(void) { lib.PMI2_Finalize(); }
static void abort_on_alarm(int number) { lib.PMI2_Abort(number, "the alarm rang"); }

static void keys(void)
{
    OK(lib.PMI2_KVS_Put(TEXT("key;%d", rank), TEXT("%d%s", rank, ODD)));
    OK(lib.PMI2_KVS_Fence());
    for (int other = 0; other < size; other++) {
        OK(lib.PMI2_KVS_Get(other % 2 ? kvsname : NULL, other % 3 ? other : -1, TEXT("key;%d", other), value, 1024, &length));
        SAME(TEXT("%d%s", other, ODD), value);
        CHECK(length == (int)strlen(value));
    }
    CHECK(lib.PMI2_KVS_Get(NULL, -1, "nobody's", value, 1024, &length) != 0);
}

static void extreme_values(void)
{
    char longest[1024] = {0};
    memset(longest, ';', 1023);
    OK(lib.PMI2_KVS_Put(TEXT("longest.%d", rank), longest));
    OK(lib.PMI2_KVS_Put(TEXT("empty.%d", rank), ""));
    OK(lib.PMI2_KVS_Put(TEXT("lines.%d", rank), "\none\n"));
    OK(lib.PMI2_KVS_Fence());
    int next = (rank + 1) % size;
    OK(lib.PMI2_KVS_Get(NULL, -1, TEXT("longest.%d", next), value, 1024, &length));
    SAME(longest, value);
    OK(lib.PMI2_KVS_Get(NULL, -1, TEXT("empty.%d", next), value, 1024, &length));
    SAME("", value);
    OK(lib.PMI2_KVS_Get(NULL, -1, TEXT("lines.%d", next), value, 1024, &length));
    SAME("\none\n", value);
}

/* For three ranks on one node and two on another. */
static void attributes(void)
{
    int first = rank < 3 ? 0 : 3, neighbours[8], count;
    OK(lib.PMI2_Info_GetNodeAttrIntArray("localRanks", neighbours, 8, &count, &found));
    CHECK(found && count == (rank < 3 ? 3 : 2) && neighbours[0] == first);
    if (rank == first) {
        usleep(100000);
        OK(lib.PMI2_Info_PutNodeAttr("first", TEXT("%d%s", rank, ODD)));
    }
    OK(lib.PMI2_Info_GetNodeAttr("first", value, 1024, &found, 1));
    SAME(TEXT("%d%s", first, ODD), value);
    OK(lib.PMI2_Info_GetNodeAttr("nobody's", value, 1024, &found, 0));
    CHECK(!found);
    OK(lib.PMI2_Info_GetJobAttr("PMI_process_mapping", value, 1024, &found));
    CHECK(found && strncmp(value, "(vector,(0,", 11) == 0);
    OK(lib.PMI2_Info_GetJobAttr("nobody's", value, 1024, &found));
    CHECK(!found);
}

static void ring(void)
{
    for (int round = 0; round < 2; round++) {
        int place = -1, count = -1;
        OK(lib.PMIX_Ring(TEXT("%d;%d", round, rank), &place, &count, left, right, 1024));
        CHECK(place == rank && count == size);
        SAME(TEXT("%d;%d", round, (rank + size - 1) % size), left);
        SAME(TEXT("%d;%d", round, (rank + 1) % size), right);
    }
}

static void names(void)
{
    if (rank == 0) OK(lib.PMI2_Nameserv_publish("a;service", NULL, ODD));
    OK(lib.PMI2_KVS_Fence());
    OK(lib.PMI2_Nameserv_lookup("a;service", NULL, value, 1024));
    SAME(ODD, value);
    OK(lib.PMI2_KVS_Fence());
    if (rank == 0) OK(lib.PMI2_Nameserv_unpublish("a;service", NULL));
    OK(lib.PMI2_KVS_Fence());
    CHECK(lib.PMI2_Nameserv_lookup("a;service", NULL, value, 1024) != 0);
}

/* The children get the launcher's environment, so they are told the library. */
static void spawn(const char *program)
{
    const char *library = TEXT("TEST_LIBRARY=%s", getenv("TEST_LIBRARY"));
    const char *commands[] = {"env", "env"}, *arguments[] = {library, program, "child", "a;b"};
    struct slurm_info port = {.key = "PARENT_ROOT_PORT_NAME", .value = ODD}, *preput[] = {&port};
    struct slurm_info folder = {.key = "wdir", .value = "/usr"}, *infos[] = {&folder, NULL};
    int errors[3];
    char id[256];
    PMI2_Connect_comm_t connection = {0};
    OK(lib.PMI2_Nameserv_publish("stay", NULL, "yes"));
    OK(((slurm_spawn *)(void *)lib.PMI2_Job_Spawn)(2, commands, (int[]){3, 4}, (const char **[]){arguments, arguments},
                                                   (int[]){1, 2}, (int[]){1, 0}, infos, 1, preput, id, sizeof id, errors));
    CHECK(*id && strcmp(id, kvsname) != 0);
    OK(lib.PMI2_Job_Connect(id, &connection));
    while (lib.PMI2_KVS_Get(id, -1, "own id", value, 1024, &length) != 0) usleep(20000);
    SAME(id, value);
    OK(lib.PMI2_Job_Disconnect(id));
    CHECK(lib.PMI2_KVS_Get(id, -1, "own id", value, 1024, &length) != 0);
    OK(lib.PMI2_Nameserv_unpublish("stay", NULL));
}

static void child(int argc, char **argv)
{
    CHECK(size == 3 && appnum == (rank > 0) && argc == 2 + appnum);
    if (appnum) SAME("a;b", argv[2]);
    else SAME("/usr", getcwd(value, sizeof value));
    OK(lib.PMI2_KVS_Get(NULL, -1, "PARENT_ROOT_PORT_NAME", value, 1024, &length));
    SAME(ODD, value);
    if (rank == 2) OK(lib.PMI2_KVS_Put("own id", kvsname));
    OK(lib.PMI2_KVS_Fence());
    while (lib.PMI2_Nameserv_lookup("stay", NULL, value, 1024) == 0) usleep(20000);
}

int main(int argc, char **argv)
{
    load();
    lib.PMI_Abort = abort_by_pmi2;
    OK(lib.PMI2_Init(&spawned, &size, &rank, &appnum));
    OK(lib.PMI2_Job_GetId(kvsname, sizeof kvsname));
    CHECK(*kvsname && spawned == IS("child"));
    if (IS("keys")) keys();
    else if (IS("all")) {
        keys();
        extreme_values();
        attributes();
        ring();
        names();
    } else if (IS("spawn")) {
        if (rank == 0) spawn(argv[0]);
        OK(lib.PMI2_KVS_Fence());
    } else if (IS("child")) child(argc, argv);
    else if (IS("abort")) {
        OK(lib.PMI2_KVS_Fence());
        atexit(finalize_at_exit);
        if (rank == size - 1) lib.PMI2_Abort(atoi(argv[2]), "global; exit");
        sleep(600);
    } else if (IS("wait")) {
        signal(SIGALRM, abort_on_alarm);
        ualarm(atoi(argv[2]), 0);
        lib.PMI2_Info_GetNodeAttr("never", value, 1024, &found, 1);
        FAIL("the wait has ended");
    } else FAIL("no such case");
    OK(lib.PMI2_Finalize());
    SAY("ok %d/%d", rank, size);
    return 0;
}
