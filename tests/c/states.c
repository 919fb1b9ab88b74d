/* states MODE [FILE]: gets into the state that MODE names, and stays there. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void *compute(void *unused)
{
    (void)unused;
    for (;;)
        continue;
    return NULL;
}

static void *open_file(void *path)
{
    open(path, O_RDONLY);
    return NULL;
}

static void *sleep_long(void *unused)
{
    sleep(60);
    return unused;
}

static void in_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, body, argument);
    pthread_join(thread, NULL);
}

/* Connects to a listener of its own that never answers, and prints the port. */
static int silent_peer(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (struct sockaddr *)&address, length);
    listen(listener, 1);
    getsockname(listener, (struct sockaddr *)&address, &length);
    connect(client, (struct sockaddr *)&address, length);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return client;
}

/* Connects to a listener of its own until the backlog is full. */
static void fill_backlog(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    bind(listener, (struct sockaddr *)&address, sizeof address);
    listen(listener, 0);
    while (connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) == 0)
        continue;
}

int main(int argc, char **argv)
{
    const char *mode = argv[1];
    char *file = argc > 2 ? argv[2] : NULL;
    char byte;

    alarm(60);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (!strcmp(mode, "sleep")) {
        sleep_long(NULL);
    } else if (!strcmp(mode, "compute")) {
        compute(NULL);
    } else if (!strcmp(mode, "compute-in-thread")) {
        in_thread(compute, NULL);
    } else if (!strcmp(mode, "open")) {
        open_file(file);
    } else if (!strcmp(mode, "open-in-thread")) {
        in_thread(open_file, file);
    } else if (!strcmp(mode, "join")) {
        in_thread(sleep_long, NULL);
    } else if (!strcmp(mode, "read")) {
        return read(open(file, O_RDWR), &byte, 1);
    } else if (!strcmp(mode, "dlopen")) {
        dlopen(file, RTLD_NOW);
    } else if (!strcmp(mode, "flock")) {
        flock(open(file, O_RDWR | O_CREAT, 0600), LOCK_EX);
        flock(open(file, O_RDWR), LOCK_EX);
    } else if (!strcmp(mode, "recv")) {
        recv(silent_peer(), &byte, 1, 0);
    } else if (!strcmp(mode, "poll")) {
        struct pollfd event = {.fd = silent_peer(), .events = POLLIN};
        poll(&event, 1, -1);
    } else if (!strcmp(mode, "connect")) {
        fill_backlog(file);
    } else if (!strcmp(mode, "stop")) {
        raise(SIGSTOP);
    } else if (!strcmp(mode, "debugged")) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            ptrace(PTRACE_TRACEME, 0, NULL, NULL);
            raise(SIGTRAP);
        }
        sleep_long(NULL);
    } else if (!strcmp(mode, "idle-child")) {
        if (fork() != 0)
            open_file(file);
        sleep_long(NULL);
    } else if (!strcmp(mode, "crash")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        raise(SIGSEGV);
    }
    return 3;
}
