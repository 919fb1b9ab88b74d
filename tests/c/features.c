/* features NAME: the calls that only some launchers can serve, and those that need none. */
#include "client.h"

#include <fcntl.h>

static char value[1024];

static void names(void)
{
    const char *port = "tag#0$a port; with=odd\\bytes";
    if (rank == 0) OK(lib.PMI_Publish_name("a service", port));
    OK(lib.PMI_Barrier());
    OK(lib.PMI_Lookup_name("a service", value));
    SAME(port, value);
    EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI2_Nameserv_lookup("a service", NULL, value, 4));
    EXPECT(PMI_FAIL, lib.PMI_Lookup_name("nobody's", value));
    OK(lib.PMI_Barrier());
    if (rank == 0) OK(lib.PMI2_Nameserv_unpublish("a service", NULL));
    OK(lib.PMI_Barrier());
    EXPECT(PMI_FAIL, lib.PMI_Lookup_name("a service", value));
}

static const char *const PREPUT = "a port; with=odd\\bytes\n";

static int spawn(const char *program)
{
    const char *commands[] = {program, program}, *first[] = {"child", NULL}, *second[] = {"child", "more", NULL};
    const char **argvs[] = {first, second};
    PMI_keyval_t preput = {"PARENT ROOT", (char *)PREPUT}, directory = {"wdir", "/usr"};
    const PMI_keyval_t *infos[] = {&directory, NULL};
    int errors[3] = {7, 7, 7};
    int status = lib.PMI_Spawn_multiple(2, commands, argvs, (int[]){1, 2}, (int[]){1, 0}, infos, 1, &preput, errors);
    CHECK(errors[0] == status && errors[1] == status && errors[2] == 7);
    return status;
}

static void child(int argc)
{
    int appnum = -1;
    OK(lib.PMI_KVS_Get(kvsname, "PARENT ROOT", value, sizeof value));
    SAME(PREPUT, value);
    OK(lib.PMI_Get_appnum(&appnum));
    CHECK(size == 3 && appnum == (rank > 0) && argc == 2 + appnum);
    if (rank == 0) SAME("/usr", getcwd(value, sizeof value));
    OK(lib.PMI_Barrier());
}

static void groups(void)
{
    int pair[2] = {rank | 1, rank & ~1};
    OK(lib.PMI_Barrier_group(PMI_GROUP_SELF, 0, NULL));
    OK(lib.PMI_KVS_Put(kvsname, TEXT("in-pair.%d", rank), "seen"));
    OK(lib.PMI_Barrier_group(pair, 2, "pairs"));
    OK(lib.PMI_KVS_Get(kvsname, TEXT("in-pair.%d", rank ^ 1), value, sizeof value));
    EXPECT(PMI_ERR_INVALID_ARG, lib.PMI_Barrier_group((int[]){rank, size}, 2, NULL));
    OK(lib.PMI_Barrier_group(PMI_GROUP_NODE, 0, "nodes"));
    OK(lib.PMI_KVS_Put(kvsname, TEXT("in-pair.%d", rank), "changed"));
    OK(lib.PMI_Barrier_group(PMI_GROUP_WORLD, 0, NULL));
    OK(lib.PMI_KVS_Get(kvsname, TEXT("in-pair.%d", rank ^ 1), value, sizeof value));
    SAME("changed", value);
    OK(lib.PMI_KVS_Get(kvsname, TEXT("in-pair.%d", (rank + 2) % size), value, sizeof value));
}

static void iterate(void)
{
    char key[256];
    int count = 0;
    OK(lib.PMI_KVS_Put(kvsname, TEXT("key %d", rank), TEXT("value of key %d", rank)));
    OK(lib.PMI_Barrier());
    EXPECT(PMI_ERR_INVALID_LENGTH, lib.PMI_KVS_Iter_first(kvsname, key, 2, value, sizeof value));
    OK(lib.PMI_KVS_Iter_first(kvsname, key, sizeof key, value, sizeof value));
    for (; *key; count++) {
        SAME(TEXT("value of %s", key), value);
        OK(lib.PMI_KVS_Iter_next(kvsname, key, sizeof key, value, sizeof value));
    }
    CHECK(count == size);
}

static void helpers(int argc, char **argv)
{
    PMI_keyval_t *list = (PMI_keyval_t *)value;
    int parsed = -1, count = -1, length = sizeof value, before = argc;
    OK(lib.PMI_Parse_option(argc, argv, &parsed, &list, &count));
    CHECK(parsed == 0 && count == 0 && list == NULL);
    EXPECT(PMI_ERR_INVALID_NUM_ARGS, lib.PMI_Parse_option(0, argv, &parsed, &list, &count));
    EXPECT(PMI_ERR_INVALID_ARGS, lib.PMI_Parse_option(argc, NULL, &parsed, &list, &count));
    EXPECT(PMI_ERR_INVALID_NUM_PARSED, lib.PMI_Parse_option(argc, argv, NULL, &list, &count));
    EXPECT(PMI_ERR_INVALID_KEYVALP, lib.PMI_Parse_option(argc, argv, &parsed, NULL, &count));
    EXPECT(PMI_ERR_INVALID_SIZE, lib.PMI_Parse_option(argc, argv, &parsed, &list, NULL));
    OK(lib.PMI_Args_to_keyval(&argc, argv, &list, &count));
    CHECK(argc == before && count == 0);
    OK(lib.PMI_Free_keyvals(list, count));
    OK(lib.PMI_Get_options(value, &length));
    CHECK(length == 1 && !*value);
    length = 0;
    EXPECT(PMI_ERR_NOMEM, lib.PMI_Get_options(value, &length));
    OK(lib.PMI_Get_id_length_max(&length));
    OK(lib.PMI_Get_id(value, length));
    SAME(kvsname, value);
    OK(lib.PMI_Get_kvs_domain_id(value, length));
    SAME(kvsname, value);
    OK(lib.PMI2_Set_threaded(1));
    EXPECT(PMI2_ERR_INVALID_ARG, lib.PMI2_Job_Spawn(1, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL));
    EXPECT(PMI2_ERR_INVALID_ARG, lib.PMI2_Job_Connect(NULL, NULL));
    EXPECT(PMI2_ERR_INVALID_ARG, lib.PMI2_Job_Disconnect("job"));
    EXPECT(PMI_ERR_INVALID_ARG, lib.PMI_Spawn_multiple(1, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL));
}

/* 6 MB from each rank, where one PMIx object ends at 4 MiB. */
static void big(void)
{
    char text[1024] = {0};
    for (int i = 0; i < 6000; i++) OK(lib.PMI_KVS_Put(kvsname, TEXT("big.%d.%d", rank, i), memset(text, 'a' + i % 26, 1023)));
    OK(lib.PMI_Barrier());
    for (int i = 0; i < 6000 * size; i += 599) {
        OK(lib.PMI_KVS_Get(kvsname, TEXT("big.%d.%d", i / 6000, i % 6000), value, sizeof value));
        SAME(memset(text, 'a' + i % 6000 % 26, 1023), value);
    }
}

static void read_after_peers_left(void)
{
    OK(lib.PMI_KVS_Put(kvsname, TEXT("parting.%d", rank), "words"));
    OK(lib.PMI_Barrier());
    if (rank == 0) sleep(1);
    for (int peer = 0; rank == 0 && peer < size; peer++) OK(lib.PMI_KVS_Get(kvsname, TEXT("parting.%d", peer), value, sizeof value));
}

static void init_again(void)
{
    for (int round = 0; round < 2; round++) {
        OK(lib.PMI_KVS_Put(kvsname, TEXT("card.%d", rank), TEXT("%d", round)));
        OK(lib.PMI_Barrier());
        OK(lib.PMI_KVS_Get(kvsname, TEXT("card.%d", (rank + 1) % size), value, sizeof value));
        CHECK(atoi(value) == round);
        OK(lib.PMI_Barrier());
        OK(lib.PMI_Finalize());
        join();
    }
}

/* The failing calls to access() mark the place in a listing of system calls. */
static void repeat_gets(void)
{
    OK(lib.PMI_KVS_Put(kvsname, TEXT("card.%d", rank), "value"));
    OK(lib.PMI_Barrier());
    for (int round = 0; round < 1000; round++) {
        if (round == 1) access("before the gets", F_OK);
        OK(lib.PMI_KVS_Get(kvsname, TEXT("card.%d", (rank + 1) % size), value, sizeof value));
        EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(kvsname, "absent", value, sizeof value));
    }
    access("after the gets", F_OK);
}

static void put_until_refused(void)
{
    char text[1024] = {0};
    int status, count = 0;
    memset(text, 'v', 1023);
    while ((status = lib.PMI_KVS_Put(kvsname, TEXT("%d", count++), text)) == PMI_SUCCESS) {}
    EXPECT(PMI_ERR_NOMEM, status);
    OK(lib.PMI_KVS_Get(kvsname, "0", value, sizeof value));
}

static void spawn_with(const char *program, const char *argument)
{
    const char *arguments[] = {"child-echo", argument, NULL}, **argvs[] = {arguments};
    const PMI_keyval_t *infos[] = {NULL};
    int error;
    if (rank == 0) SAY("spawn gave %d", lib.PMI_Spawn_multiple(1, &program, argvs, (int[]){1}, (int[]){0}, infos, 0, NULL, &error));
    OK(lib.PMI_Barrier());
}

/* The program is found only through the hint. */
static void spawn_by_path(char *program)
{
    char *slash = strrchr(program, '/');
    *slash = 0;
    const char *name = slash + 1, *arguments[] = {"child-echo", "found", NULL}, **argvs[] = {arguments};
    const PMI_keyval_t hint = {"path", TEXT("/nowhere:%s", program)}, *infos[] = {&hint};
    int error;
    OK(lib.PMI_Spawn_multiple(1, &name, argvs, (int[]){1}, (int[]){1}, infos, 0, NULL, &error));
}

static void print_preput(void)
{
    OK(lib.PMI_KVS_Get(kvsname, "PARENT_ROOT_PORT_NAME", value, sizeof value));
    SAY("preput: %s", value);
}

static void abort_last_rank(int flag)
{
    OK(lib.PMI_Barrier());
    if (rank == size - 1) lib.PMI2_Abort(flag, "global exit");
    else sleep(600);
}

/* Hydra forwards a put as a field KEY=VALUE beside cmd=, and answers a get of universeSize by itself. */
static void hydras_keys(void)
{
    if (rank == 0) OK(lib.PMI_KVS_Put(kvsname, "cmd", "ours"));
    if (rank == size - 1) OK(lib.PMI_KVS_Put(kvsname, "universeSize", "ours too"));
    OK(lib.PMI_Barrier());
    OK(lib.PMI_KVS_Get(kvsname, "cmd", value, sizeof value));
    SAME("ours", value);
    OK(lib.PMI_KVS_Get(kvsname, "universeSize", value, sizeof value));
    SAME("ours too", value);
}

/* Every byte value, NUL first, with no period that a part of a message could share. */
static unsigned char byte_of(int owner, int length, int index)
{
    return (unsigned char)(index + index / 251 + owner * (length + 1));
}

static void collectives(void)
{
    /* One length comes twice, so that a second call cannot pass on the data of the first. */
    static const int lengths[] = {1, 0, 8, 8, 1024, 9001};
    CHECK(lib.PMI_Allgather && lib.PMI_Bcast);
    OK(lib.PMI_KVS_Put(kvsname, TEXT("pending.%d", rank), "kept"));
    for (int call = 0; call < 6; call++) {
        const int length = lengths[call];
        unsigned char *mine = malloc(length + 1), *all = malloc(length * size + 1);
        for (int i = 0; i < length; i++) mine[i] = byte_of(rank + call, length, i);
        mine[length] = all[length * size] = '!';
        OK(lib.PMI_Allgather(mine, all, length));
        for (int i = 0; i < length * size; i++) CHECK(all[i] == byte_of(i / length + call, length, i % length));
        OK(lib.PMI_Bcast(mine, length));
        for (int i = 0; i < length; i++) CHECK(mine[i] == byte_of(call, length, i));
        CHECK(mine[length] == '!' && all[length * size] == '!');
        free(mine);
        free(all);
    }
    OK(lib.PMI_Barrier());
    OK(lib.PMI_KVS_Get(kvsname, TEXT("pending.%d", (rank + 1) % size), value, sizeof value));
    SAME("kept", value);
}

static void print_clique(void)
{
    int ranks[64], count;
    char line[300] = "clique:";
    OK(lib.PMI_Get_clique_size(&count));
    OK(lib.PMI_Get_clique_ranks(ranks, 64));
    for (int i = 0; i < count; i++) strcat(line, TEXT(" %d", ranks[i]));
    SAY("%s", line);
}

static void short_values(void)
{
    const char *text = "15 bytes, = %;\\";
    OK(lib.PMI_KVS_Put(kvsname, TEXT("short.%d", rank), text));
    OK(lib.PMI_Barrier());
    OK(lib.PMI_KVS_Get(kvsname, TEXT("short.%d", (rank + 1) % size), value, 16));
    SAME(text, value);
}

/* For tests/c/libpmi_standin.c, which fails only the first. */
static void get_twice(void)
{
    OK(lib.PMI_Barrier());
    SAY("first get: %d", lib.PMI_KVS_Get(kvsname, "card", value, sizeof value));
    unsetenv("STANDIN_GET_STATUS");
    const int status = lib.PMI_KVS_Get(kvsname, "card", value, sizeof value);
    SAY("second get: %d %s", status, value);
}

/* Each round puts one key again, and reads that of a neighbour and one that was put only once. */
static void put_again(int rounds)
{
    const int peer = (rank + 1) % size;
    OK(lib.PMI_KVS_Put(kvsname, TEXT("card.%d", rank), "once"));
    for (int round = 0; round < rounds; round++) {
        OK(lib.PMI_KVS_Put(kvsname, TEXT("step.%d", rank), TEXT("%d", round)));
        OK(lib.PMI_Barrier());
        OK(lib.PMI_KVS_Get(kvsname, TEXT("card.%d", peer), value, sizeof value));
        SAME("once", value);
        OK(lib.PMI_KVS_Get(kvsname, TEXT("step.%d", peer), value, sizeof value));
        SAME(TEXT("%d", round), value);
        OK(lib.PMI_Barrier());
    }
}

static int reuse_pmi_fd(void)
{
    const int number = atoi(getenv("PMI_FD"));
    CHECK(dup3(open("/dev/null", O_RDONLY), number, O_CLOEXEC) == number);
    OK(lib.PMI_Barrier());
    leave();
    EXPECT(FD_CLOEXEC, fcntl(number, F_GETFD));
    return 0;
}

static int before_init(void)
{
    int name, key, text, id, early_rank, early_size;
    OK(lib.PMI_KVS_Get_name_length_max(&name));
    OK(lib.PMI_KVS_Get_key_length_max(&key));
    OK(lib.PMI_KVS_Get_value_length_max(&text));
    OK(lib.PMI_Get_id_length_max(&id));
    SAY("limits: name %d, key %d, value %d, id %d", name, key, text, id);
    const int status = lib.PMI_Get_rank(&early_rank);
    EXPECT(status, lib.PMI_Get_size(&early_size));
    if (status == PMI_SUCCESS) SAY("rank %d of %d", early_rank, early_size);
    if (status == PMI_ERR_INIT) SAY("no rank yet");
    return 0;
}

static int keep_environ(void)
{
    char **const kept = environ, *before[1000];
    int count = 0;
    for (; kept[count]; count++) {
        CHECK(count < 1000);
        before[count] = kept[count];
    }
    join();
    for (int i = 0; i < count; i++) {
        if (kept[i] != before[i]) FAIL("the old environment has changed at %s", before[i]);
    }
    CHECK(kept[count] == NULL);
    OK(lib.PMI_Barrier());
    return leave();
}

int main(int argc, char **argv)
{
    load();
    CHECK(argc > 1);
    if (IS("before-init")) return before_init();
    if (IS("keep-environ")) return keep_environ();
    int spawned = join();
    CHECK(spawned == (strncmp(argv[1], "child", 5) == 0));
    if (IS("names")) names();
    else if (IS("no-names")) EXPECT(PMI_FAIL, lib.PMI_Publish_name("service", "port"));
    else if (IS("spawn")) { if (rank == 0) { OK(spawn(argv[0])); sleep(2); } }
    else if (IS("no-spawn")) { EXPECT(PMI_FAIL, spawn(argv[0])); OK(lib.PMI_Barrier()); }
    else if (IS("child")) child(argc);
    else if (IS("groups")) groups();
    else if (IS("no-groups")) EXPECT(PMI_FAIL, lib.PMI_Barrier_group(PMI_GROUP_SELF, 0, NULL));
    else if (IS("no-mapping")) EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(kvsname, "PMI_process_mapping", value, sizeof value));
    else if (IS("iterate")) iterate();
    else if (IS("helpers")) helpers(argc, argv);
    else if (IS("big")) big();
    else if (IS("late-reader")) read_after_peers_left();
    else if (IS("init-again")) init_again();
    else if (IS("gets")) repeat_gets();
    else if (IS("fill")) put_until_refused();
    else if (IS("spawn-with")) spawn_with(argv[0], argv[2]);
    else if (IS("spawn-by-path")) spawn_by_path(argv[0]);
    else if (IS("child-echo")) SAY("argument: <%s>", argv[2]);
    else if (IS("child-preput")) print_preput();
    else if (IS("pmi2-abort")) abort_last_rank(atoi(argv[2]));
    else if (IS("hydras-keys")) hydras_keys();
    else if (IS("collectives")) collectives();
    else if (IS("clique")) print_clique();
    else if (IS("clique-and-short-values")) { print_clique(); short_values(); }
    else if (IS("get-twice")) get_twice();
    else if (IS("put-again")) put_again(atoi(argv[2]));
    else if (IS("reuse-pmi-fd")) return reuse_pmi_fd();
    else if (IS("shell")) OK(system(argv[2]));
    else FAIL("there is no feature %s", argv[1]);
    return leave();
}
