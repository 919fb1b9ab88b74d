/* cpu_time COUNT COMMAND...: runs the command so often, and prints the milliseconds of processor time that it and
 * all its descendants took. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    /* An agent outlives its parent. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (int count = atoi(argv[1]); count > 0; count--) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            dup2(open("/dev/null", O_WRONLY), 1);
            execvp(argv[2], argv + 2);
            _exit(127);
        }
        if (waitpid(child, &status, 0) < 0 || status != 0) return 1;
        while (wait(NULL) > 0) continue;
    }
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    printf("%f\n", (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e3 + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e3);
    return 0;
}
