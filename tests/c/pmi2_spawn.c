/* pmi2_spawn mpich|slurm|plain|undeclared: spawns a job through PMI-2, and the two read each other's keys. */
#include "client.h"

static char value[1024], long_value[1024];

/* Nothing tells one job that the other has fenced. */
static void await(const char *job, const char *key, const char *wanted)
{
    int length, status;
    for (int tries = 0; tries < 3000; tries++, usleep(10000)) {
        status = lib.PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length);
        if (status == PMI2_SUCCESS && strcmp(value, wanted) == 0) return;
        CHECK(status == PMI2_SUCCESS || status == PMI2_ERR_INVALID_KEY);
    }
    FAIL("%s of %s never came", key, job);
}

static void child(int argc, char **argv)
{
    char id[64];
    CHECK(argc == 4 && size == 2);
    if (strcmp(argv[3], "plain")) {
        OK(lib.PMI2_KVS_Get(NULL, PMI2_ID_NULL, "second", value, sizeof value, NULL));
        SAME("a; b", value);
        SAME("/usr", getcwd(value, sizeof value));
    }
    OK(lib.PMI2_Job_GetId(id, sizeof id));
    OK(lib.PMI2_KVS_Put(TEXT("id.%d", rank), id));
    OK(lib.PMI2_KVS_Put(TEXT("long.%d", rank), long_value));
    OK(lib.PMI2_KVS_Fence());
    OK(lib.PMI2_Job_Connect(argv[2], NULL));
    await(argv[2], "state", "has read");
    OK(lib.PMI2_KVS_Fence());
    SAY("child %d has heard its parent", rank);
    OK(lib.PMI2_KVS_Put(TEXT("id.%d", rank), "done"));
    OK(lib.PMI2_KVS_Fence());
    /* A job's keys last only while it runs. */
    while (lib.PMI2_KVS_Get(argv[2], PMI2_ID_NULL, "state", value, sizeof value, NULL) == PMI2_SUCCESS && !strcmp(value, "has read"))
        usleep(10000);
}

static void parent(const char *program, const char *layout)
{
    char own_id[256], id[16];
    OK(lib.PMI2_Job_GetId(own_id, sizeof own_id));
    const char *arguments[] = {"child", own_id, layout, "past argc"}, **argvs[] = {arguments};
    const PMI2_keyval_t mpich_hints[] = {{"wdir", "/usr"}}, mpich_preput[] = {{"first", "1"}, {"second", "a; b"}};
    const MPID_Info hint = {-1, -1, -1, (MPID_Info *)1, "wdir", "/usr"}, first = {1, 2, 3, NULL, "first", "1"},
                    second = {1, 2, 3, NULL, "second", "a; b"}, *slurm_preput[] = {&first, &second};
    const void *infos[] = {(void *)1}, *preput = (void *)1;
    int items = strcmp(layout, "plain") != 0, error = 7;
    if (strcmp(layout, "mpich") == 0) { infos[0] = mpich_hints; preput = mpich_preput; }
    if (strcmp(layout, "slurm") == 0) { infos[0] = &hint; preput = slurm_preput; }

    int status = lib.PMI2_Job_Spawn(1, &program, (int[]){3}, argvs, (int[]){2}, &items, infos, 2 * items, preput, id, sizeof id, &error);
    SAY("spawn gave %d", status);
    if (status != PMI2_SUCCESS) return;
    CHECK(error == 0);
    OK(lib.PMI2_Job_Connect(id, NULL));
    OK(lib.PMI2_KVS_Put("state", "own"));
    await(id, "id.1", id);
    await(id, "long.0", long_value);
    EXPECT(PMI2_ERR_INVALID_KEY, lib.PMI2_KVS_Get(id, PMI2_ID_NULL, "state", value, sizeof value, NULL));
    OK(lib.PMI2_KVS_Put("state", "has read"));
    OK(lib.PMI2_KVS_Fence());
    await(id, "id.0", "done");
    await(id, "id.1", "done");
    OK(lib.PMI2_KVS_Put("state", "done"));
    OK(lib.PMI2_KVS_Fence());
    OK(lib.PMI2_Job_Disconnect(id));
    EXPECT(PMI2_ERR_INVALID_ARG, lib.PMI2_KVS_Get(id, PMI2_ID_NULL, "state", value, sizeof value, NULL));
    EXPECT(PMI2_ERR_INVALID_ARG, lib.PMI2_Job_Disconnect(id));
}

int main(int argc, char **argv)
{
    int spawned;
    load();
    memset(long_value, ';', sizeof long_value - 1);
    OK(lib.PMI2_Init(&spawned, &size, &rank, NULL));
    CHECK(argc > 1 && spawned == IS("child"));
    if (spawned) child(argc, argv);
    else parent(argv[0], argv[1]);
    return leave();
}
