/* pmix_client MODE [ARGUMENT...]: a client that speaks nothing but PMIx. Each rank ends with `ok RANK/SIZE`. */
#include <pmix.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pmix_proc_t me;
static uint32_t size;

#define CHECK(claim) check(claim, #claim, __LINE__)
#define OK(call) CHECK((call) == PMIX_SUCCESS)

static void check(int holds, const char *claim, int line)
{
    if (holds) return;
    fprintf(stderr, "FAILED on rank %u, line %d: %s\n", me.rank, line, claim);
    PMIx_Abort(99, "a check failed", NULL, 0);
    exit(99);
}

static pmix_proc_t proc(pmix_rank_t rank)
{
    pmix_proc_t other = me;
    other.rank = rank;
    return other;
}

static pmix_value_t *get(pmix_rank_t rank, const char *key)
{
    const pmix_proc_t owner = proc(rank);
    pmix_value_t *value;
    OK(PMIx_Get(&owner, key, NULL, 0, &value));
    return value;
}

static void fence(const pmix_proc_t *procs, size_t count, bool collects)
{
    const pmix_info_t collect = {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}};
    OK(PMIx_Fence(procs, count, collects ? &collect : NULL, collects));
}

/* Bytes of every value that do not compress. */
static char *blob(const char *key, uint32_t rank, size_t length)
{
    char *bytes = malloc(length);
    unsigned seed = rank * 256 + key[0];
    for (size_t index = 0; index < length; index++) bytes[index] = rand_r(&seed);
    return bytes;
}

static void put_blob(const char *key, size_t length)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {blob(key, me.rank, length), length}};
    OK(PMIx_Put(PMIX_GLOBAL, key, &value));
    OK(PMIx_Commit());
}

static void check_blob(const char *key, uint32_t rank, size_t length)
{
    const pmix_byte_object_t got = get(rank, key)->data.bo;
    CHECK(got.size == length && !memcmp(got.bytes, blob(key, rank, length), length));
}

static void exchange(const char *key, size_t length, bool collects)
{
    put_blob(key, length);
    fence(NULL, 0, collects);
    for (uint32_t rank = 0; rank < size; rank++) check_blob(key, rank, length);
}

static void among_even_and_odd(void)
{
    pmix_proc_t members[size];
    size_t count = 0;
    for (uint32_t rank = me.rank % 2; rank < size; rank += 2) members[count++] = proc(rank);
    put_blob("half", 100);
    fence(members, count, true);
    for (size_t index = 0; index < count; index++) check_blob("half", members[index].rank, 100);
}

static void names(void)
{
    pmix_info_t entry = {.key = "service", .value = {.type = PMIX_STRING, .data.string = "port"}};
    pmix_pdata_t found = {.key = "service"};
    char *keys[] = {"service", NULL};
    const pmix_info_t wait[] = {{.key = PMIX_WAIT, .value = {.type = PMIX_INT}},
                                {.key = PMIX_TIMEOUT, .value = {.type = PMIX_INT, .data.integer = 1}}};
    if (me.rank == 0) CHECK(PMIx_Lookup(&(pmix_pdata_t){.key = "nobody's"}, 1, wait, 2) == PMIX_ERR_NOT_FOUND);
    if (me.rank == 0) OK(PMIx_Publish(&entry, 1));
    OK(PMIx_Lookup(&found, 1, wait, 1));
    CHECK(!strcmp(found.value.data.string, "port"));
    fence(NULL, 0, false);
    if (me.rank == 0) OK(PMIx_Unpublish(keys, NULL, 0));
    fence(NULL, 0, false);
    CHECK(PMIx_Lookup(&(pmix_pdata_t){.key = "service"}, 1, NULL, 0) == PMIX_ERR_NOT_FOUND);
}

/* As Open MPI 6 makes a communicator: each member brings its own number for it. */
static void group_with_data(const char *name, uint32_t first, uint32_t end)
{
    pmix_proc_t members[size];
    if (me.rank < first || me.rank >= end) return;
    for (uint32_t rank = first; rank < end; rank++) members[rank] = proc(rank);
    pmix_info_t brought = {.key = PMIX_GROUP_LOCAL_CID, .value = {.type = PMIX_SIZE, .data.size = 100 + me.rank}};
    pmix_data_array_t array = {PMIX_INFO, 1, &brought};
    const pmix_info_t wishes[] = {{.key = PMIX_GROUP_ASSIGN_CONTEXT_ID, .value = {.type = PMIX_BOOL, .data.flag = true}},
                                  {.key = PMIX_GROUP_INFO, .value = {.type = PMIX_DATA_ARRAY, .data.darray = &array}}};
    pmix_info_t *results, context = {.flags = 0};
    size_t count;
    OK(PMIx_Group_construct(name, members + first, end - first, wishes, 2, &results, &count));
    while (count--) if (!strcmp(results[count].key, PMIX_GROUP_CONTEXT_ID)) context = results[count];
    CHECK(context.value.type == PMIX_SIZE);
    context.flags = PMIX_INFO_QUALIFIER;
    for (uint32_t rank = first; rank < end; rank++) {
        pmix_value_t *value;
        if (rank == me.rank) continue;
        /* The client of libpmix 5.0.8 stores the server's answer without its qualifier, under any host. */
        if (PMIx_Get(&members[rank], PMIX_GROUP_LOCAL_CID, &context, 1, &value) != PMIX_SUCCESS) {
            CHECK(strstr(PMIx_Get_version(), "PMIx 5.") != NULL);
            value = get(rank, PMIX_GROUP_LOCAL_CID);
        }
        CHECK(value->data.size == 100 + rank);
    }
}

static void print_optional(pmix_rank_t rank, const char *key)
{
    const pmix_proc_t owner = proc(rank);
    const pmix_info_t optional = {.key = PMIX_OPTIONAL, .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_value_t *value;
    if (PMIx_Get(&owner, key, &optional, 1, &value) != PMIX_SUCCESS) printf("%u: no %s\n", me.rank, key);
    else if (value->type == PMIX_STRING) printf("%u: %s %s\n", me.rank, key, value->data.string);
    else printf("%u: %s %u\n", me.rank, key, value->type == PMIX_UINT16 ? value->data.uint16 : value->data.uint32);
}

/* What the host says of the job, and the memory that this has taken. */
static void describe(void)
{
    print_optional(PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS);
    print_optional(PMIX_RANK_WILDCARD, PMIX_ANL_MAP);
    print_optional(me.rank, PMIX_CPUSET);
    print_optional(me.rank, PMIX_PACKAGE_RANK);
    print_optional(size - 1, PMIX_NODEID);
    char *nodes, line[256];
    size_t ranks = 0, count;
    pmix_proc_t *peers;
    if (PMIx_Resolve_nodes(me.nspace, &nodes) == PMIX_SUCCESS && nodes)
        for (char *node = strtok(nodes, ","); node; node = strtok(NULL, ","), ranks += count)
            OK(PMIx_Resolve_peers(node, me.nspace, &peers, &count)), free(peers);
    printf("%u: resolved %zu\n", me.rank, ranks);
    pmix_info_t *results;
    OK(PMIx_Query_info(&(pmix_query_t){.keys = (char *[]){PMIX_QUERY_NUM_PSETS, NULL}}, 1, &results, &count));
    printf("%u: %s %zu\n", me.rank, results->key, results->value.data.size);
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) if (!strncmp(line, "RssAnon", 7)) fputs(line, stdout);
}

/* With fences that do not collect. */
static void say(char *word)
{
    pmix_value_t value = {.type = PMIX_STRING, .data.string = word};
    OK(PMIx_Put(PMIX_GLOBAL, "word", &value));
    OK(PMIx_Commit());
    fence(NULL, 0, false);
    for (uint32_t rank = 0; rank < size; rank++) printf("%s reads %s\n", word, get(rank, "word")->data.string);
}

/* Rank 1 finalizes while the others are in a fence. */
static int desert(void)
{
    fence(NULL, 0, true);
    if (me.rank == 1) sleep(1);
    else printf("fence gave %d\n", PMIx_Fence(NULL, 0, NULL, 0));
    return PMIx_Finalize(NULL, 0);
}

/* `fault STAGE KIND`: rank TEST_GUILTY is killed, exits, aborts, hangs or has its wrapper killed. */
static void fault_at(const char *stage, char **argv)
{
    if (strcmp(argv[1], "fault") || strcmp(argv[2], stage) || strcmp(getenv("PMIX_RANK"), getenv("TEST_GUILTY"))) return;
    if (!strcmp(argv[3], "kill")) raise(SIGKILL);
    if (!strcmp(argv[3], "exit")) exit(3);
    if (!strcmp(argv[3], "abort")) PMIx_Abort(42, "as asked", NULL, 0);
    if (!strcmp(argv[3], "wrapper")) kill(getppid(), SIGKILL);
    for (;;) pause();
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(argc > 1);
    if (!strcmp(argv[1], "usage")) return puts("usage"), 2;
    fault_at("start", argv);
    const pmix_status_t status = PMIx_Init(&me, NULL, 0);
    if (status != PMIX_SUCCESS) return printf("init gave %d\n", status), 1;
    size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32;
    fault_at("init", argv);
    if (!strcmp(argv[1], "exchange")) {
        exchange("a", atoi(argv[2]), true);
        exchange("b", 100, false);
        exchange("c", 100, true);
    } else if (!strcmp(argv[1], "fault")) {
        exchange("a", 100, true);
    } else if (!strcmp(argv[1], "say")) {
        say(argv[2]);
    } else if (!strcmp(argv[1], "desert")) {
        return desert();
    } else if (!strcmp(argv[1], "appnum")) {
        printf("rank %u has appnum %u\n", me.rank, get(me.rank, PMIX_APPNUM)->data.uint32);
    } else if (!strcmp(argv[1], "unfenced")) {
        if (me.rank == size - 1) usleep(300000);
        put_blob("late", 100);
        check_blob("late", me.rank == size - 1 ? 0 : size - 1, 100);
    } else if (!strcmp(argv[1], "group")) {
        exchange("a", 1000, true);
        group_with_data("all", 0, size), group_with_data("some", 1, size), group_with_data("one", size - 1, size);
    } else if (!strcmp(argv[1], "describe")) {
        return describe(), PMIx_Finalize(NULL, 0);
    } else if (!strcmp(argv[1], "halves")) {
        among_even_and_odd();
    } else if (!strcmp(argv[1], "names")) {
        names();
    } else if (!strcmp(argv[1], "shell")) {
        CHECK(me.rank > 0 || system(argv[2]) == 0);
    } else {
        CHECK(!strcmp(argv[1], "alone"));
    }
    fault_at("fence", argv);
    if (strcmp(argv[1], "alone")) fence(NULL, 0, false);
    printf("ok %u/%u\n", me.rank, size);
    return PMIx_Finalize(NULL, 0);
}
