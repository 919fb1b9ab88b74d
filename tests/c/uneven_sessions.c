/* Rank 0 has one session more than the others. Then all put the same keys in each of two sessions. */
#include "client.h"

int main(void)
{
    char value[1024];
    load();
    join();
    if (rank == 0) { OK(lib.PMI_Finalize()); join(); }
    for (int session = 0; session < 2; session++) {
        if (session > 0) { OK(lib.PMI_Finalize()); join(); }
        for (int key = 0; key < 10; key++) OK(lib.PMI_KVS_Put(kvsname, TEXT("%d.%d", rank, key), TEXT("%d", session)));
        OK(lib.PMI_Barrier());
        for (int key = 0; key < 10 * size; key++) {
            OK(lib.PMI_KVS_Get(kvsname, TEXT("%d.%d", key / 10, key % 10), value, sizeof value));
            SAME(TEXT("%d", session), value);
        }
        OK(lib.PMI_Barrier());
    }
    return leave();
}
