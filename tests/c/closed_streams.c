/* closed_streams DIGITS: a job whose standard streams with these numbers were closed before it started.
 * Descriptors 101 and 102 are copies of the real stdout and stderr. */
#include "client.h"

#include <fcntl.h>

static const char *closed;

static void restore_output(void)
{
    dup2(101, 1);
    dup2(102, 2);
}

/* Writes to each stream as a careless program would, which must fail. */
static void check_still_closed(const char *when)
{
    for (const char *digit = closed; *digit; digit++) {
        const int stream = *digit - '0';
        char target[256] = "";
        if (write(stream, "stray output\n", 13) < 0 && fcntl(stream, F_GETFD) < 0) continue;
        readlink(TEXT("/proc/self/fd/%d", stream), target, sizeof target - 1);
        restore_output();
        FAIL("%s, descriptor %d is %s", when, stream, target);
    }
}

int main(int argc, char **argv)
{
    char value[1024];
    int found;
    CHECK(argc == 2);
    closed = argv[1];
    check_still_closed("at the start");
    load();
    join();
    check_still_closed("after init");
    if (rank == 0) OK(lib.PMI2_Info_PutNodeAttr("note", "intact"));
    OK(lib.PMI_KVS_Put(kvsname, TEXT("card.%d", rank), "intact"));
    check_still_closed("after the puts");
    OK(lib.PMI_Barrier());
    OK(lib.PMI2_Info_GetNodeAttr("note", value, sizeof value, &found, 1));
    SAME("intact", value);
    OK(lib.PMI_KVS_Get(kvsname, TEXT("card.%d", (rank + 1) % size), value, sizeof value));
    SAME("intact", value);
    check_still_closed("after the gets");
    OK(lib.PMI_Barrier());
    OK(lib.PMI_Finalize());
    check_still_closed("after finalize");
    restore_output();
    SAY("ok %d/%d", rank, size);
    return 0;
}
