/* wire_groups: a client of PMI 1.2 on PMI_PORT, as MPICH's. Needs four ranks. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *replies;
static int server, rank;
static char reply[1024];

#define SEND(...) dprintf(server, __VA_ARGS__)

static void expect(const char *part)
{
    if (!fgets(reply, sizeof reply, replies) || !strstr(reply, part)) {
        fprintf(stderr, "FAILED on rank %d: %s is not in %s\n", rank, part, reply);
        exit(99);
    }
}

static void put(const char *key)
{
    SEND("cmd=put kvsname=job key=%s.%d value=%s\n", key, rank, key);
    expect("cmd=put_result rc=0");
}

static void get(const char *key, int owner)
{
    SEND("cmd=get kvsname=job key=%s.%d\n", key, owner);
    expect(key);
}

/* The lower rank of each pair waits under tag 1 while it puts and passes tag 2. */
static void groups(void)
{
    const int peer = rank ^ 2;
    if (rank < peer) SEND("cmd=barrier_in group=%d,%d:1\n", rank, peer);
    put("early");
    SEND("cmd=barrier_in group=%d,%d:2\n", rank, peer);
    /* Its two barriers end at about the same time, in either order. */
    expect(rank < peer ? "cmd=barrier_out tag=" : "cmd=barrier_out tag=2\n");
    if (rank > peer) SEND("cmd=barrier_in group=%d,%d:1\n", rank, peer);
    expect(strstr(reply, "tag=2") ? "cmd=barrier_out tag=1\n" : "cmd=barrier_out tag=2\n");
    get("early", peer);

    put("local");
    SEND("cmd=barrier_in group=NODE:3\n");
    expect("cmd=barrier_out tag=3\n");
    get("local", rank ^ 1);
    SEND("cmd=barrier_in group=WORLD:0\n");
    expect("cmd=barrier_out tag=0\n");
    get("local", rank ^ 3);
}

int main(int argc, char **argv)
{
    const int port = atoi(strchr(getenv("PMI_PORT"), ':') + 1);
    const struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (const struct sockaddr *)&address, sizeof address)) return 99;
    rank = atoi(getenv("PMI_RANK"));
    replies = fdopen(server, "r");
    SEND("cmd=init pmi_version=1 pmi_subversion=1\n");
    expect("cmd=response_to_init rc=0");
    if (rank == 0) printf("%s", reply);
    if (argc > 1) {
        SEND("cmd=barrier_in group=%s\n", argv[1]);
        expect("no reply, since the job ends");
    }
    if (strstr(reply, "pmi_subversion=2")) groups();
    SEND("cmd=finalize\n");
    expect("cmd=finalize_ack");
    printf("ok %d/%s\n", rank, getenv("PMI_SIZE"));
    return 0;
}
