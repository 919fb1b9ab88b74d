/* identity parent COMMAND: a job whose rank 1 runs the shell command in the middle.
 * identity helper: a program that calls PMI_Init although it is no rank.
 * identity own-socket: a program that has put a socket of its own at the number in PMI_FD. */
#include "client.h"

#include <sys/socket.h>

static void exchange_cards(void)
{
    char value[1024];
    OK(lib.PMI_KVS_Put(kvsname, TEXT("card.%d", rank), "a rank"));
    OK(lib.PMI_Barrier());
    for (int peer = 0; peer < size; peer++) {
        OK(lib.PMI_KVS_Get(kvsname, TEXT("card.%d", peer), value, sizeof value));
        SAME("a rank", value);
    }
    OK(lib.PMI_Barrier());
}

static int parent(const char *command)
{
    join();
    if (rank == 1) {
        SAY("parent %d", getpid());
        OK(system(command));
    }
    exchange_cards();
    return leave();
}

static int helper(void)
{
    int spawned, its_rank, its_size;
    const int status = lib.PMI_Init(&spawned);
    if (status != PMI_SUCCESS) {
        SAY("helper: init gave %d", status);
        return 0;
    }
    OK(lib.PMI_Get_rank(&its_rank));
    OK(lib.PMI_Get_size(&its_size));
    SAY("helper: rank %d of %d", its_rank, its_size);
    return lib.PMI_Finalize();
}

static int own_socket(void)
{
    int ends[2], spawned;
    char received[256] = "";
    CHECK(getenv("PMI_FD") && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    const int number = atoi(getenv("PMI_FD")), far_end = 200;
    CHECK(dup2(ends[1], far_end) == far_end && dup2(ends[0], number) == number);
    /* A client that does write there gets an end of file, and does not wait for a reply. */
    shutdown(far_end, SHUT_WR);
    const int status = lib.PMI_Init(&spawned);
    if (recv(far_end, received, sizeof received - 1, MSG_DONTWAIT) > 0) FAIL("the socket got %s", received);
    if (status != PMI_SUCCESS) {
        SAY("init gave %d", status);
        return 1;
    }
    join();
    exchange_cards();
    return leave();
}

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    load();
    if (IS("parent")) return parent(argv[2]);
    if (IS("helper")) return helper();
    if (IS("own-socket")) return own_socket();
    FAIL("there is no role %s", argv[1]);
}
