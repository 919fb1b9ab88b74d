/* Each node's first rank puts node attributes of 1000 bytes until one is refused. The limit is the node's, so the
 * other ranks are then refused too. */
#include "client.h"

int main(void)
{
    char value[1024] = "", read_back[1024];
    int clique[64], count = 0, status = PMI2_SUCCESS, found;
    load();
    join();
    OK(lib.PMI_Get_clique_ranks(clique, 64));
    memset(value, 'v', 1000);
    if (rank == clique[0]) {
        while (count < 40000 && (status = lib.PMI2_Info_PutNodeAttr(TEXT("%05d", count), value)) == PMI2_SUCCESS) count++;
        /* Each counts with its name and six bytes more. */
        CHECK(status == PMI2_ERR_NOMEM && count == (32 << 20) / 1011);
    }
    OK(lib.PMI_Barrier());
    EXPECT(PMI2_ERR_NOMEM, lib.PMI2_Info_PutNodeAttr("extra", value));
    OK(lib.PMI2_Info_GetNodeAttr("extra", read_back, sizeof read_back, &found, 0));
    CHECK(!found);
    OK(lib.PMI2_Info_GetNodeAttr("33000", read_back, sizeof read_back, &found, 0));
    CHECK(found);
    SAME(value, read_back);
    return leave();
}
