/* flux_replay old|new: the calls that a Flux broker makes, in release 0.14 or 0.88. */
#include "client.h"

static void old_broker(void)
{
    char name[64], uri[1024];
    OK(lib.PMI_KVS_Get_my_name(name, sizeof name));
    EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(name, "flux.instance-level", uri, sizeof uri));
    /* Only ranks with children in the binary tree put anything. */
    if (2 * rank + 1 < size) {
        OK(lib.PMI_KVS_Put(name, TEXT("cmbd.%d.uri", rank), TEXT("tcp://node:%d", 4000 + rank)));
        OK(lib.PMI_KVS_Commit(name));
    }
    OK(lib.PMI_Barrier());
    if (rank > 0) {
        OK(lib.PMI_KVS_Get(name, TEXT("cmbd.%d.uri", (rank - 1) / 2), uri, sizeof uri));
        SAME(TEXT("tcp://node:%d", 4000 + (rank - 1) / 2), uri);
    }
    OK(lib.PMI_Barrier());
}

#define CARD(rank) TEXT("{\"host\":\"node\",\"pubkey\":\"r@ndom+key/with=odd;bytes%%{}\",\"uri\":[\"tcp://[::1]:%d\"]}", rank)

static void new_broker(void)
{
    char value[1024];
    EXPECT(PMI_ERR_INVALID_KEY, lib.PMI_KVS_Get(kvsname, "flux.instance-level", value, sizeof value));
    OK(lib.PMI_KVS_Get(kvsname, "PMI_process_mapping", value, sizeof value));
    if (rank == 0) SAY("mapping %s", value);
    OK(lib.PMI_KVS_Put(kvsname, TEXT("%d", rank), CARD(rank)));
    OK(lib.PMI_KVS_Commit(kvsname));
    OK(lib.PMI_Barrier());
    const int relatives[] = {(rank - 1) / 2, 2 * rank + 1, 2 * rank + 2};
    for (int i = 0; i < 3 && relatives[i] < size; i++) {
        OK(lib.PMI_KVS_Get(kvsname, TEXT("%d", relatives[i]), value, sizeof value));
        SAME(CARD(relatives[i]), value);
    }
    OK(lib.PMI_Barrier());
}

int main(int argc, char **argv)
{
    load();
    join();
    (argc > 1 && strcmp(argv[1], "old") == 0 ? old_broker : new_broker)();
    leave();
    return dlclose(lib.handle);
}
