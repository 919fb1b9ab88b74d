/* conformance 1|2: the behaviour that every back end promises, through PMI-1 or PMI-2. */
#include "client.h"

#include <pthread.h>
#include <sys/wait.h>

enum { MOST_RANKS = 256 };
static int api;
static char value[1024], hosts[MOST_RANKS][64];

static int put(const char *key, const char *text)
{
    return api == 1 ? lib.PMI_KVS_Put(kvsname, key, text) : lib.PMI2_KVS_Put(key, text);
}

static int get_into(const char *key, char *buffer, int length)
{
    if (api == 1) return lib.PMI_KVS_Get(kvsname, key, buffer, length);
    /* No job id, and a hint that is usually wrong. */
    int found = 0, status = lib.PMI2_KVS_Get(NULL, size - 1, key, buffer, length, &found);
    CHECK(status != PMI_SUCCESS || found == (int)strlen(buffer));
    return status;
}

static const char *get(const char *key)
{
    int status = get_into(key, value, sizeof value);
    if (status != PMI_SUCCESS) FAIL("the get of \"%s\" gave %d", key, status);
    return value;
}

static void barrier(void)
{
    if (api == 1) OK(lib.PMI_KVS_Commit(kvsname));
    OK(api == 1 ? lib.PMI_Barrier() : lib.PMI2_KVS_Fence());
}

static int get_rank(int *number)
{
    return api == 1 ? lib.PMI_Get_rank(number) : lib.PMI2_Job_GetRank(number);
}

static int finalize(void)
{
    return api == 1 ? lib.PMI_Finalize() : lib.PMI2_Finalize();
}

static void refuses_calls_outside_a_session(void)
{
    int number = -1;
    EXPECT(PMI_ERR_INIT, put("key", "value"));
    EXPECT(PMI_ERR_INIT, get_into("key", value, sizeof value));
    EXPECT(PMI_ERR_INIT, api == 1 ? lib.PMI_Barrier() : lib.PMI2_KVS_Fence());
    OK(lib.PMI_Initialized(&number));
    CHECK(number == 0 && lib.PMI2_Initialized() == 0);
}

static void rank_and_size_are_known(void)
{
    int number = -1;
    OK(get_rank(&number));
    CHECK(number == rank);
    OK(lib.PMI_Get_size(&number));
    CHECK(number == size);
}

static void init(void)
{
    int spawned = -1, number = -1, early_rank = -1, early_size = -1;
    /* Not every launcher's variables give these, but an answer must be right. */
    const int early_status = get_rank(&early_rank);
    EXPECT(early_status, lib.PMI_Get_size(&early_size));
    if (api == 1) {
        spawned = join();
        OK(lib.PMI_Get_appnum(&number));
    } else {
        OK(lib.PMI2_Init(&spawned, &size, &rank, &number));
        OK(lib.PMI2_Job_GetId(kvsname, sizeof kvsname));
    }
    /* Slurm does not tell the appnum. */
    CHECK(number == 0 || (number == -1 && getenv("SLURM_STEP_ID")));
    CHECK(spawned == 0 && rank >= 0 && rank < size && size <= MOST_RANKS);
    CHECK(early_status == PMI_ERR_INIT || (early_status == PMI_SUCCESS && early_rank == rank && early_size == size));
    OK(api == 1 ? lib.PMI_Init(NULL) : lib.PMI2_Init(NULL, NULL, NULL, NULL));
    OK(lib.PMI_Initialized(&number));
    CHECK(number == 1 && lib.PMI2_Initialized() == 1);
    OK(lib.PMI_KVS_Get_key_length_max(&number));
    CHECK(number == 256);
    OK(lib.PMI_KVS_Get_value_length_max(&number));
    CHECK(number == 1024);
    OK(lib.PMI_Get_universe_size(&number));
    CHECK(number >= size);
}

static void layout_is_right_before_any_barrier(void)
{
    int node_of[MOST_RANKS], clique[MOST_RANKS], placed = 0, clique_size = 0, found = 1, first, nodes, each, used;
    if (api == 1) get("PMI_process_mapping");
    else OK(lib.PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found));
    CHECK(found && strncmp(value, "(vector", 7) == 0);
    const char *rest = value + 7;
    for (; sscanf(rest, ",(%d,%d,%d)%n", &first, &nodes, &each, &used) == 3; rest += used) {
        CHECK(placed + nodes * each <= size);
        for (int i = 0; i < nodes * each; i++) node_of[placed++] = first + i / each;
    }
    CHECK(placed == size && strcmp(rest, ")") == 0);
    if (api == 1) {
        OK(lib.PMI_Get_clique_size(&clique_size));
        OK(lib.PMI_Get_clique_ranks(clique, MOST_RANKS));
    } else {
        OK(lib.PMI2_Info_GetNodeAttrIntArray("localRanks", clique, MOST_RANKS, &used, &found));
        CHECK(found);
        clique_size = used;
        OK(lib.PMI2_Info_GetSize(&used));
        CHECK(used == size);
    }
    EXPECT(PMI_ERR_INVALID_KEY, get_into("absent", value, sizeof value));

    gethostname(hosts[rank], sizeof hosts[rank] - 1);
    OK(put(TEXT("host.%d", rank), hosts[rank]));
    barrier();
    int neighbours = 0;
    for (int a = 0; a < size; a++) {
        strcpy(hosts[a], get(TEXT("host.%d", a)));
        for (int b = 0; b < a; b++) CHECK((node_of[a] == node_of[b]) == !strcmp(hosts[a], hosts[b]));
        if (node_of[a] == node_of[rank]) CHECK(clique[neighbours++] == a);
    }
    CHECK(neighbours == clique_size);
}

static void a_short_buffer_gets_an_alias(void)
{
    char alias[17] = {[16] = '!'};
    OK(api == 1 ? lib.PMI_KVS_Get_my_name(alias, 16) : lib.PMI2_Job_GetId(alias, 16));
    CHECK(alias[16] == '!' && (strlen(kvsname) >= 16 || !strcmp(alias, kvsname)));
    EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI_KVS_Get_my_name(value, 1));
    OK(lib.PMI_KVS_Put(alias, TEXT("alias.%d", rank), alias));
    barrier();
    SAME(alias, get("alias.0"));
}

static const char *pattern(char *buffer, int length, int seed)
{
    for (int i = 0; i < length; i++) buffer[i] = (char)(1 + (i + seed) % 255);
    buffer[length] = 0;
    return buffer;
}

static void any_bytes_come_back(void)
{
    static const char *const awkward[] = {"", " ", "a b", "a=b;c/d", "\\n", "line\ncmd=abort", "%~e41", "%~s1.x",
                                          "x found=TRUE", "rc=1", "{\"json\":[1,2]}", "\xc6\x92\xff", "%41"};
    const int count = sizeof awkward / sizeof *awkward;
    char key[256], plain[1024] = {0}, text[1024];
    memset(plain, 'v', 1023);
    for (int i = 0; i < count; i++) OK(put(TEXT("%s%d.%d", awkward[i], rank, i), awkward[i]));
    OK(put(pattern(key, 255, rank), pattern(text, 1023, rank)));
    OK(put(TEXT("PMI_%d", rank), plain));
    OK(put(TEXT("local::%d", rank), "everywhere"));
    barrier();
    for (int peer = 0; peer < size; peer += 1 + size / 8) {
        for (int i = 0; i < count; i++) SAME(awkward[i], get(TEXT("%s%d.%d", awkward[i], peer, i)));
        if (size < 255) SAME(pattern(text, 1023, peer), get(pattern(key, 255, peer)));
        SAME(plain, get(TEXT("PMI_%d", peer)));
        SAME("everywhere", get(TEXT("local::%d", peer)));
    }
}

static void keys_can_be_put_again(void)
{
    const int peer = (rank + 1) % size;
    for (int round = 0; round < 4; round++) {
        OK(put(TEXT("again.%d", rank), "overwritten at once"));
        OK(put(TEXT("again.%d", rank), TEXT("round %d", round)));
        SAME(TEXT("round %d", round), get(TEXT("again.%d", rank)));
        if (rank == size - 1) OK(put("no-hint", TEXT("%d", round)));
        EXPECT(PMI_ERR_INVALID_KEY, get_into(TEXT("late.%d.%d", round + 1, peer), value, sizeof value));
        OK(put(TEXT("late.%d.%d", round, rank), "here"));
        barrier();
        SAME(TEXT("round %d", round), get(TEXT("again.%d", peer)));
        SAME(TEXT("%d", round), get("no-hint"));
        SAME("here", get(TEXT("late.%d.%d", round, peer)));
        barrier();
    }
    SAME("round 3", get(TEXT("again.%d", peer)));
}

/* What the libraries of Slurm, MPICH and Flux accept, and what loses no data. */
static void lenient_arguments_are_accepted(void)
{
    const int peer = (rank + 1) % size;
    char key[257], text[1025], wide[1025];
    OK(put(pattern(key, 256, rank), pattern(text, 1024, rank)));
    if (rank == 0) OK(put("", "of the empty key"));
    OK(lib.PMI2_KVS_Put(TEXT("null.%d", rank), NULL));
    OK(lib.PMI_KVS_Put("foreign", TEXT("foreign.%d", rank), "in the job's space"));
    OK(lib.PMI_KVS_Commit(NULL));
    OK(lib.PMI_KVS_Commit("foreign"));
    OK(lib.PMI_KVS_Destroy(kvsname));
    barrier();
    OK(get_into(pattern(key, 256, peer), wide, sizeof wide));
    SAME(pattern(text, 1024, peer), wide);
    EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI_KVS_Get(kvsname, key, wide, 1024));
    SAME("of the empty key", get(""));
    SAME("", get(TEXT("null.%d", peer)));
    SAME("in the job's space", get(TEXT("foreign.%d", peer)));
    OK(lib.PMI_KVS_Get("another", "host.0", value, sizeof value));
    SAME(hosts[0], value);
    OK(lib.PMI2_KVS_Get("another", -1, TEXT("host.%d", peer), value, sizeof value, NULL));
    SAME(hosts[peer], value);
}

static void bad_input_is_refused(void)
{
    char too_long[1026] = {0}, small[8] = "intact!";
    int length = 0;
    memset(too_long, 'x', 1025);
    EXPECT(PMI_ERR_INVALID_KEY, put(NULL, "v"));
    EXPECT(PMI_ERR_INVALID_KEY_LENGTH, put(too_long + 768, "v"));
    EXPECT(PMI_ERR_INVALID_VAL_LENGTH, put("k", too_long));
    EXPECT(PMI_ERR_INVALID_KEY, get_into(NULL, value, sizeof value));
    EXPECT(PMI_ERR_INVALID_KEY_LENGTH, get_into(too_long, value, sizeof value));
    EXPECT(PMI_ERR_INVALID_VAL, get_into("again.0", NULL, 8));
    EXPECT(PMI_ERR_INVALID_LENGTH, get_into("again.0", value, 0));
    EXPECT(PMI_ERR_INVALID_LENGTH, get_into("again.0", value, -1));
    if (api == 1) {
        EXPECT(PMI_ERR_INVALID_VAL, put("k", NULL));
        EXPECT(PMI_ERR_INVALID_ARG, lib.PMI_Get_size(NULL));
        EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI_Get_clique_ranks(&length, 0));
        EXPECT(PMI_ERR_INVALID_LENGTH, get_into("again.0", small, 7));
        SAME("intact!", small);
    } else {
        EXPECT(PMI_ERR_INVALID_KEY, lib.PMI2_KVS_Get(kvsname, -1, "-NONEXIST-KEY", NULL, 0, &length));
        OK(lib.PMI2_KVS_Get(kvsname, 1 << 30, "again.0", small, 4, &length));
        CHECK(length == -7 && memcmp(small, "rou\0ct!", 8) == 0);
    }
    OK(get_into("again.0", small, 8));
}

static void attributes_need_no_fence(void)
{
    int leader = 0, found = -1, numbers[3], count;
    while (strcmp(hosts[leader], hosts[rank])) leader++;
    OK(lib.PMI2_Info_GetNodeAttr("nobody's", value, sizeof value, &found, 0));
    CHECK(found == 0);
    if (rank == leader) {
        usleep(50000);
        OK(lib.PMI2_Info_PutNodeAttr("numbers", "4,-5,6"));
        OK(lib.PMI2_Info_PutNodeAttr("-bcast-1-0", TEXT("from; %s", hosts[rank])));
    }
    OK(lib.PMI2_Info_GetNodeAttr("-bcast-1-0", value, sizeof value, &found, 1));
    SAME(TEXT("from; %s", hosts[rank]), value);
    OK(lib.PMI2_Info_GetNodeAttrIntArray("numbers", numbers, 3, &count, &found));
    CHECK(found && count == 3 && numbers[1] == -5);
    EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI2_Info_GetNodeAttrIntArray("numbers", numbers, 2, &count, &found));
    OK(lib.PMI2_Info_GetJobAttrIntArray("universeSize", numbers, 3, &count, &found));
    CHECK(found && count == 1 && numbers[0] >= size);
    OK(lib.PMI2_Info_GetJobAttr("nobody's", value, sizeof value, &found));
    CHECK(found == 0);

    /* Without `found`, the status tells. */
    OK(lib.PMI2_Info_GetNodeAttr("numbers", value, sizeof value, NULL, 0));
    SAME("4,-5,6", value);
    OK(lib.PMI2_Info_GetJobAttr("universeSize", value, sizeof value, NULL));
    CHECK(atoi(value) >= size);
    OK(lib.PMI2_Info_GetNodeAttrIntArray("numbers", numbers, 3, NULL, NULL));
    CHECK(numbers[2] == 6);
    OK(lib.PMI2_Info_GetJobAttrIntArray("universeSize", numbers, 3, NULL, NULL));
    CHECK(numbers[0] == atoi(value));
    EXPECT(PMI2_ERR_INVALID_KEY, lib.PMI2_Info_GetNodeAttr("nobody's", value, sizeof value, NULL, 0));
    EXPECT(PMI2_ERR_INVALID_KEY, lib.PMI2_Info_GetJobAttr("nobody's", value, sizeof value, NULL));
    EXPECT(PMI2_ERR_INVALID_KEY, lib.PMI2_Info_GetNodeAttrIntArray("nobody's", numbers, 3, NULL, NULL));
    EXPECT(PMI2_ERR_INVALID_KEY, lib.PMI2_Info_GetJobAttrIntArray("nobody's", numbers, 3, NULL, NULL));
    EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI2_Info_GetNodeAttr("numbers", value, 4, &found, 0));

    char left[16], right[16];
    OK(lib.PMIX_Ring(TEXT("%d", rank), &found, &count, left, right, sizeof left));
    CHECK(found == rank && count == size && atoi(left) == (rank + size - 1) % size && atoi(right) == (rank + 1) % size);
}

static void created_spaces_are_shared_and_apart(void)
{
    char space[256], key[256];
    if (rank == 0) {
        OK(lib.PMI_KVS_Create(space, sizeof space));
        OK(put("space", space));
    }
    barrier();
    strcpy(space, get("space"));
    EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(space, "host.0", value, sizeof value));
    OK(lib.PMI_KVS_Put(space, TEXT("%d", rank), TEXT("in %d", rank)));
    barrier();
    EXPECT(PMI_ERR_INVALID_KEY, get_into("0", value, sizeof value));
    int count = 0;
    OK(lib.PMI_KVS_Iter_first(space, key, sizeof key, value, sizeof value));
    for (; *key; count++) {
        SAME(TEXT("in %s", key), value);
        OK(lib.PMI_KVS_Iter_next(space, key, sizeof key, value, sizeof value));
    }
    CHECK(count == size);
    barrier();
    if (rank == 0) OK(lib.PMI_KVS_Destroy(space));
    barrier();
    /* A name of this form is never taken for the job's space. */
    EXPECT(PMI_ERR_INVALID_KVS, lib.PMI_KVS_Commit(space));
    EXPECT(PMI_ERR_INVALID_KVS, lib.PMI_KVS_Get(space, "host.0", value, sizeof value));
    strcpy(strrchr(space, '.'), ".999");
    EXPECT(PMI_ERR_INVALID_KVS, lib.PMI_KVS_Put(space, "key", "in a space that was never created"));
}

static void *put_and_get(void *name)
{
    char own[64];
    for (int i = 0; i < 20; i++) {
        OK(put(TEXT("%s.%d.%d", (char *)name, rank, i), name));
        OK(get_into(TEXT("%s.%d.%d", (char *)name, rank, i), own, sizeof own));
        SAME(name, own);
        OK(get_into(TEXT("host.%d", i % size), own, sizeof own));
    }
    return NULL;
}

static void threads_and_forks_are_safe(void)
{
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, put_and_get, i ? "odd" : "even");
    barrier();
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        refuses_calls_outside_a_session();
        EXPECT(PMI_ERR_INIT, get_rank(&status));
        EXPECT(PMI_ERR_INIT, lib.PMI_Get_size(&status));
        EXPECT(PMI_ERR_INIT, finalize());
        /* Unlike an exit, this spares the child a leak check of its parent's memory. */
        execle("/bin/true", "true", NULL, (char *[]){NULL});
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    barrier();
    SAME("odd", get(TEXT("odd.%d.19", (rank + 1) % size)));
}

int main(int argc, char **argv)
{
    load();
    api = argc > 1 ? atoi(argv[1]) : 1;
    refuses_calls_outside_a_session();
    OK(finalize());
    init();
    layout_is_right_before_any_barrier();
    a_short_buffer_gets_an_alias();
    any_bytes_come_back();
    keys_can_be_put_again();
    lenient_arguments_are_accepted();
    bad_input_is_refused();
    if (api == 1) created_spaces_are_shared_and_apart();
    else attributes_need_no_fence();
    threads_and_forks_are_safe();
    OK(finalize());
    refuses_calls_outside_a_session();
    rank_and_size_are_known();
    OK(finalize());
    /* The kernel lists a thread for a moment after it has been joined. */
    for (int tries = 0; count_our_threads() > 0; usleep(10000)) CHECK(++tries < 200);
    dlclose(lib.handle);
    SAY("ok %d/%d", rank, size);
    return 0;
}
