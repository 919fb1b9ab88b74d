/* A stand-in for another vendor's libpmi: rank STANDIN_RANK of two on one node, whose barrier waits for nobody.
 * Its store holds only the key "card". While STANDIN_GET_STATUS is set, a get of that key returns it. */
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, ABSENT = 4 };

static int number(const char *name)
{
    return getenv(name) ? atoi(getenv(name)) : 0;
}

int PMI_Init(int *spawned) { *spawned = 0; return SUCCESS; }
int PMI_Finalize(void) { return SUCCESS; }
int PMI_Get_rank(int *rank) { *rank = number("STANDIN_RANK"); return SUCCESS; }
int PMI_Get_size(int *size) { *size = 2; return SUCCESS; }
int PMI_Get_clique_size(int *size) { *size = 2; return SUCCESS; }
int PMI_Get_clique_ranks(int *ranks, int length) { ranks[0] = 0; ranks[1] = 1; return SUCCESS; }
int PMI_Barrier(void) { return SUCCESS; }
int PMI_KVS_Get_my_name(char *name, int length) { strcpy(name, getenv("STANDIN_JOB")); return SUCCESS; }
int PMI_KVS_Put(const char *name, const char *key, const char *value) { return SUCCESS; }
int PMI_KVS_Commit(const char *name) { return SUCCESS; }

int PMI_KVS_Get(const char *name, const char *key, char *value, int length)
{
    if (strcmp(key, "card") != 0) return ABSENT;
    if (number("STANDIN_GET_STATUS") != SUCCESS) return number("STANDIN_GET_STATUS");
    strcpy(value, "found");
    return SUCCESS;
}
