/* in_turn WORD [no-finalize|no-barrier|groups]: one of a task's programs. Before each of six barriers all ranks put
 * WORD under the keys that every program uses, and afterwards they read each other's. Rank 1 is slow with its last
 * reads, so that its neighbours are in their next program by then. With "groups" the last rank takes no part. */
#include "client.h"

int main(int argc, char **argv)
{
    char value[1024];
    int members[64], spawned;
    const char *mode = argc > 2 ? argv[2] : "";
    load();
    if (lib.PMI_Init(&spawned) != PMI_SUCCESS) return SAY("%s cannot init", argv[1]), 1;
    join();
    const int has_groups = strcmp(mode, "groups") == 0, count = has_groups ? size - 1 : size;
    const int barriers = strcmp(mode, "no-barrier") == 0 || rank >= count ? 0 : 6;
    for (int other = 0; other < count; other++) members[other] = other;
    for (int round = 1; round <= barriers; round++) {
        OK(lib.PMI_KVS_Put(kvsname, TEXT("%d.%d", rank, round), argv[1]));
        if (has_groups) OK(lib.PMI_Barrier_group(members, count, "tag"));
        else OK(lib.PMI_Barrier());
        if (rank == 1 && round == barriers) usleep(300000);
        for (int other = 0; other < count; other++) {
            OK(lib.PMI_KVS_Get(kvsname, TEXT("%d.%d", other, round), value, sizeof value));
            SAME(argv[1], value);
        }
    }
    if (strcmp(mode, "no-finalize") != 0) OK(lib.PMI_Finalize());
    SAY("%s is done", argv[1]);
    return 0;
}
