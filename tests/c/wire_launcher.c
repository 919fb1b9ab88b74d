/* wire_launcher SIZE MAPPING COMMAND...: a stand-in for a PMI-1 launcher, of whose ranks only the first is real.
 * wire_launcher filter COMMAND...: stands between a real one and its rank, and withholds the mapping. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const replies[][2] = {
    {"cmd=init", "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0"},
    {"cmd=get_maxes", "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024"},
    {"cmd=get_appnum", "cmd=appnum appnum=0"},
    {"cmd=get_universe_size", "cmd=universe_size size=-1"},
    {"cmd=get_my_kvsname", "cmd=my_kvsname kvsname=stand-in"},
    {"cmd=finalize", "cmd=finalize_ack"},
};

int main(int argc, char **argv)
{
    const int is_filter = argc > 2 && !strcmp(argv[1], "filter");
    FILE *launcher = is_filter ? fdopen(atoi(getenv("PMI_FD")), "r") : NULL;
    char line[4096];
    int ends[2], status;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (fork() == 0) {
        close(ends[0]), sprintf(line, "%d", ends[1]), setenv("PMI_FD", line, 1);
        if (!is_filter) setenv("PMI_RANK", "0", 1), setenv("PMI_SIZE", argv[1], 1);
        return execvp(argv[3 - is_filter], argv + 3 - is_filter);
    }
    close(ends[1]);
    FILE *rank = fdopen(ends[0], "r");
    while (fgets(line, sizeof line, rank)) {
        if (strstr(line, "key=PMI_process_mapping")) {
            dprintf(ends[0], "cmd=get_result rc=%d value=%s\n", -is_filter, is_filter ? "" : argv[2]);
        } else if (is_filter) {
            dprintf(fileno(launcher), "%s", line);
            if (fgets(line, sizeof line, launcher)) dprintf(ends[0], "%s", line);
        }
        for (size_t index = 0; index < sizeof replies / sizeof *replies && !is_filter; index++)
            if (!strncmp(line, replies[index][0], strlen(replies[index][0]))) dprintf(ends[0], "%s\n", replies[index][1]);
    }
    wait(&status);
    return WEXITSTATUS(status);
}
