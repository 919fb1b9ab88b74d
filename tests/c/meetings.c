/* meetings NAME: barriers among some ranks, and names. Most cases need four ranks, 0 and 1 on one node. */
#include "client.h"

#include <pthread.h>

static void put(const char *prefix, const char *text) { OK(lib.PMI_KVS_Put(kvsname, TEXT("%s.%d", prefix, rank), text)); }

static void expect(const char *prefix, int owner, const char *text)
{
    char value[1024];
    OK(lib.PMI_KVS_Get(kvsname, TEXT("%s.%d", prefix, owner), value, sizeof value));
    SAME(text, value);
}

static void expect_none(const char *prefix, int owner)
{
    char value[1024];
    EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(kvsname, TEXT("%s.%d", prefix, owner), value, sizeof value));
}

/* One group meets again and again, and each member puts one key anew each time. */
static void repeat(const int *group, int count)
{
    for (int round = 0; round < 4; round++) {
        put("again", TEXT("round %d; a=b\\%%", round));
        OK(lib.PMI_Barrier_group(group, count, "again"));
        for (int i = 0; i < count; i++) expect("again", group[i], TEXT("round %d; a=b\\%%", round));
    }
}

/* More than fits one published port, or one reply of `pmishim run`. */
static void big(const int *pair, int peer)
{
    char text[1024] = {0};
    for (int i = 0; i < 70; i++) put(TEXT("big%d", i), memset(text, 'a' + (i + rank) % 26, 1023));
    OK(lib.PMI_Barrier_group(pair, 2, NULL));
    for (int i = 0; i < 70; i++) expect(TEXT("big%d", i), peer, memset(text, 'a' + (i + peer) % 26, 1023));
}

struct tagged { const int *group; int count, peer; const char *tag; };

static void *meet_with_tag(void *argument)
{
    const struct tagged *meeting = argument;
    put(meeting->tag, "here");
    OK(lib.PMI_Barrier_group(meeting->group, meeting->count, meeting->tag));
    expect(meeting->tag, meeting->peer, "here");
    return NULL;
}

/* The lower rank waits under "first" while another of its threads passes "second". The higher one passes
 * "second" before it begins "first". */
static void threads(const int *group, int count, int peer)
{
    struct tagged first = {group, count, peer, TEXT("first%d", count)}, second = {group, count, peer, TEXT("second%d", count)};
    pthread_t thread;
    if (rank < peer) {
        CHECK(pthread_create(&thread, NULL, meet_with_tag, &first) == 0);
        usleep(30000);
    }
    meet_with_tag(&second);
    if (rank < peer) pthread_join(thread, NULL);
    else meet_with_tag(&first);
}

static void all_groups(void)
{
    const int peer = (rank + 2) % 4, across[] = {peer, rank}, local[] = {rank | 1, rank & ~1};
    OK(lib.PMI_Barrier_group(PMI_GROUP_SELF, 0, NULL));
    expect_none("again", peer);
    repeat(across, 2);
    threads(across, 2, peer);
    threads(PMI_GROUP_WORLD, 0, peer);
    repeat(local, 2);
    put("late", "before the group");
    OK(lib.PMI_Barrier_group(across, 2, NULL));
    expect("late", peer, "before the group");
    OK(lib.PMI_Barrier_group(across, 2, "both have read it"));
    put("late", "after the group");
    OK(lib.PMI_Barrier());
    for (int owner = 0; owner < 4; owner++) expect("late", owner, "after the group");
    if (rank % 2) big(across, peer);
}

/* Rank 0 or 1 never takes part, and there is no barrier of the whole job. */
static void with_an_outsider(int outsider)
{
    if (rank != outsider) repeat((int[]){3, 1 - outsider, 2}, 3);
}

/* Nothing reaches the other node. */
static void only_local_groups(void)
{
    EXPECT(PMI_FAIL, lib.PMI_Barrier_group(PMI_GROUP_SELF, 0, NULL));
    repeat((int[]){rank | 1, rank & ~1}, 2);
    OK(lib.PMI_Barrier_group(PMI_GROUP_WORLD, 0, "a tag"));
    if (rank == 0) EXPECT(PMI_FAIL, lib.PMI_Barrier_group((int[]){0, 2}, 2, NULL));
    if (rank == 0) EXPECT(PMI_FAIL, lib.PMI_Publish_name("service", "port"));
    OK(lib.PMI_Barrier());
}

static void late_member(int milliseconds)
{
    OK(lib.PMI_Barrier());
    if (rank == 3) usleep(1000 * milliseconds);
    if (rank != 1) OK(lib.PMI_Barrier_group((int[]){0, 2, 3}, 3, "slow"));
    OK(lib.PMI_Barrier());
}

static void names(void)
{
    const char *port = "tag#0$a port; with=odd\\bytes";
    char found[1024];
    if (rank == 0) OK(lib.PMI_Publish_name("a/../service", port));
    if (rank == 0) OK(lib.PMI_Publish_name("never withdrawn", port));
    OK(lib.PMI_Barrier());
    OK(lib.PMI_Lookup_name("a/../service", found));
    SAME(port, found);
    EXPECT(PMI_FAIL, lib.PMI_Lookup_name("nobody's", found));
    OK(lib.PMI_Barrier());
    if (rank == 0) OK(lib.PMI_Unpublish_name("a/../service"));
    OK(lib.PMI_Barrier());
    EXPECT(PMI_FAIL, lib.PMI_Lookup_name("a/../service", found));
}

/* Publishes a name, and has a shell run another job meanwhile. */
static void serve(const char *port, const char *command)
{
    if (rank == 0) OK(lib.PMI_Publish_name("ocean", port));
    if (rank == 0) OK(system(command));
    OK(lib.PMI_Barrier());
}

static void look_up(void)
{
    char found[1024];
    SAY("ocean: %s", lib.PMI_Lookup_name("ocean", found) == PMI_SUCCESS ? found : "absent");
}

/* The parent stays until its children are done. */
static void spawn_groups(const char *program)
{
    char found[1024];
    const char *arguments[] = {"spawned-groups", NULL}, **lists[] = {arguments};
    int count = 3, no_hints = 0, errors[3];
    if (rank == 0) OK(lib.PMI_Spawn_multiple(1, &program, lists, &count, &no_hints, NULL, 0, NULL, errors));
    while (lib.PMI_Lookup_name("children", found) != PMI_SUCCESS) usleep(50000);
    OK(lib.PMI_Barrier());
    if (rank == 0) OK(lib.PMI_Publish_name("parent", "done"));
    if (rank == 0) while (lib.PMI_Lookup_name("children", found) == PMI_SUCCESS) usleep(50000);
}

static void spawned_groups(void)
{
    char found[1024];
    for (int turn = 0; turn < 6; turn++) {
        const int pair[] = {0, 1 + turn % 2};
        if (rank == 0 || rank == pair[1]) repeat(pair, 2);
    }
    OK(lib.PMI_Barrier());
    if (rank > 0) return;
    OK(lib.PMI_Publish_name("children", "done"));
    while (lib.PMI_Lookup_name("parent", found) != PMI_SUCCESS) usleep(50000);
    OK(lib.PMI_Unpublish_name("children"));
}

int main(int argc, char **argv)
{
    load();
    CHECK(argc > 1);
    join();
    if (IS("all")) { all_groups(); names(); with_an_outsider(1); }
    else if (IS("outsider")) with_an_outsider(atoi(argv[2]));
    else if (IS("only-local")) only_local_groups();
    else if (IS("late")) late_member(atoi(argv[2]));
    else if (IS("serve")) serve(argv[2], argv[3]);
    else if (IS("spawn-groups")) spawn_groups(argv[0]);
    else if (IS("spawned-groups")) spawned_groups();
    else if (IS("look-up")) look_up();
    else if (IS("die")) { OK(lib.PMI_Publish_name("ocean", "stale")); _exit(0); }
    else FAIL("there is no case %s", argv[1]);
    return leave();
}
