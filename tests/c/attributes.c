/* attributes ROUND...: one init and finalize for each argument, in which a node's ranks tell each other its
 * text in node attributes. Rank 0 finalizes late, so that its neighbours are in the next round by then.
 * With TEST_KEYS set, each round also puts a key, and reads that of the round numbered one less.
 * Rank 0 runs the shell command in TEST_BEFORE_FINALIZE. */
#include "client.h"

static char value[1024];

static void exchange_attributes(const char *round)
{
    int clique[64], count, found = -1;
    OK(lib.PMI2_Info_GetNodeAttr(TEXT("from.%d", rank), value, sizeof value, &found, 0));
    if (found) FAIL("round %s sees the attribute of round %s", round, value);
    OK(lib.PMI2_Info_PutNodeAttr(TEXT("from.%d", rank), round));
    OK(lib.PMI_Get_clique_size(&count));
    OK(lib.PMI_Get_clique_ranks(clique, 64));
    CHECK(count > 1);
    for (int i = 0; i < count; i++) {
        OK(lib.PMI2_Info_GetNodeAttr(TEXT("from.%d", clique[i]), value, sizeof value, &found, 1));
        SAME(round, value);
    }
}

static void exchange_keys(int round)
{
    if (round > 1) OK(lib.PMI_KVS_Get(kvsname, TEXT("key.%d.%d", round - 1, (rank + 1) % size), value, sizeof value));
    OK(lib.PMI_KVS_Put(kvsname, TEXT("key.%d.%d", round, rank), "stays"));
    OK(lib.PMI_Barrier());
}

int main(int argc, char **argv)
{
    load();
    for (int i = 1; i < argc; i++) {
        join();
        exchange_attributes(argv[i]);
        if (getenv("TEST_KEYS")) exchange_keys(atoi(argv[i]));
        if (rank == 0) usleep(200000);
        if (rank == 0 && getenv("TEST_BEFORE_FINALIZE")) OK(system(getenv("TEST_BEFORE_FINALIZE")));
        OK(lib.PMI_Finalize());
        SAY("round %s is done", argv[i]);
    }
    return 0;
}
