/* signals every|values|stop|stop-twice TARGETS WRAPPER...: starts "WRAPPER... signals report" in a session of its
 * own, and signals it. TARGETS has a letter for each time that a signal is sent: w to the wrapper, g to its
 * process group.
 * signals report [catch]: prints its pid and, with "catch", each signal that it gets. It ends when the current
 * folder has a file "done". */
#include "client.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static pid_t wrapper, program;
static int reports;

static int is_catchable(int signal)
{
    /* The C library keeps those between SIGSYS and SIGRTMIN for itself. */
    return signal != SIGKILL && signal != SIGSTOP && (signal <= SIGSYS || signal >= SIGRTMIN);
}

static void print_signal(int signal, siginfo_t *info, void *context)
{
    const int value = info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
    const char line[] = {'0' + signal / 10, '0' + signal % 10, ' ', '0' + value, '\n'};
    (void)context;
    if (write(1, line, sizeof line) < 0) _exit(99);
}

static int report(int catches)
{
    struct sigaction action = {.sa_sigaction = print_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigfillset(&action.sa_mask);
    for (int signal = 1; catches && signal <= SIGRTMAX; signal++) {
        if (is_catchable(signal)) OK(sigaction(signal, &action, NULL));
    }
    SAY("pid %d", getpid());
    while (access("done", F_OK) != 0) usleep(20000);
    return 0;
}

/* The program's next line, or an empty one if it prints none in time. */
static const char *next_line(int milliseconds)
{
    static char line[64];
    struct pollfd readable = {.fd = reports, .events = POLLIN};
    size_t length = 0;
    while (length < sizeof line - 1 && poll(&readable, 1, milliseconds) == 1) {
        if (read(reports, &line[length], 1) != 1 || line[length] == '\n') break;
        length++;
    }
    line[length] = 0;
    return line;
}

static void expect_signal(int signal, int value)
{
    const char *line = next_line(5000);
    if (strcmp(line, TEXT("%02d %d", signal, value)) != 0)
        FAIL("signal %d with the value %d was due, but the program reported \"%s\"", signal, value, line);
}

/* The driver stays in the session, because the kernel does not stop a group that has no parent there. */
static void start(char **wrapper_words, char *self, int catches)
{
    char *words[32];
    int count = 0, ends[2];
    while (*wrapper_words) words[count++] = *wrapper_words++;
    words[count++] = self;
    words[count++] = "report";
    words[count++] = catches ? "catch" : NULL;
    words[count] = NULL;
    CHECK(pipe2(ends, O_CLOEXEC) == 0 && (wrapper = fork()) >= 0);
    if (wrapper == 0) {
        CHECK(setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && dup2(ends[1], 1) == 1);
        execvp(words[0], words);
        FAIL("cannot run %s", words[0]);
    }
    close(ends[1]);
    reports = ends[0];
    CHECK(sscanf(next_line(20000), "pid %d", &program) == 1 && getpgid(wrapper) == wrapper);
}

static void send_to(char target, int signal)
{
    OK(kill(target == 'g' ? -wrapper : wrapper, signal));
}

static void send_every_signal(const char *targets)
{
    for (int signal = 1; signal <= SIGRTMAX; signal++) {
        for (const char *target = targets; *target && is_catchable(signal); target++) {
            send_to(*target, signal);
            expect_signal(signal, 0);
            if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) {
                usleep(100000);
                send_to(*target, SIGCONT);
                expect_signal(SIGCONT, 0);
            }
            /* Two of a signal that are pending together become one, unless it is a real-time signal. */
            if (targets[1] && signal < SIGRTMIN) SAME("", next_line(50));
        }
    }
}

static void send_values(void)
{
    for (int value = 1; value <= 9; value++) OK(sigqueue(wrapper, SIGRTMIN + 2, (union sigval){.sival_int = value}));
    for (int value = 1; value <= 9; value++) expect_signal(SIGRTMIN + 2, value);
    OK(sigqueue(wrapper, SIGUSR1, (union sigval){.sival_int = 7}));
    expect_signal(SIGUSR1, 7);
}

static int is_stopped(pid_t process)
{
    char state = 0;
    FILE *file = fopen(TEXT("/proc/%d/stat", process), "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static void await_state(pid_t process, const char *name, int stopped)
{
    for (int tries = 0; is_stopped(process) != stopped; tries++) {
        if (tries == 500) FAIL("the %s has not %s", name, stopped ? "stopped" : "continued");
        usleep(10000);
    }
}

/* With `repeats`, the job gets the signal again while it is stopped, as from a second Ctrl-Z. */
static void stop_and_continue(const char *targets, int repeats)
{
    for (const char *target = targets; *target; target++) {
        send_to(*target, SIGTSTP);
        await_state(program, "program", 1);
        await_state(wrapper, "wrapper", 1);
        if (repeats) send_to(*target, SIGTSTP), usleep(100000);
        send_to(*target, SIGCONT);
        await_state(program, "program", 0);
        await_state(wrapper, "wrapper", 0);
        usleep(100000);
        CHECK(!is_stopped(program) && !is_stopped(wrapper));
    }
}

int main(int argc, char **argv)
{
    int status = -1;
    CHECK(argc > 1);
    if (IS("report")) return report(argc > 2);
    CHECK(argc > 2 && argc < 24);
    /* A launcher makes its rank the leader of a group, and a leader cannot start a session. */
    const pid_t driver = fork();
    if (driver != 0) {
        CHECK(driver > 0 && waitpid(driver, &status, 0) == driver);
        return status != 0;
    }
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setsid() > 0);
    start(argv + 3, argv[0], !IS("stop") && !IS("stop-twice"));
    if (IS("every")) send_every_signal(argv[2]);
    else if (IS("values")) send_values();
    else if (IS("stop") || IS("stop-twice")) stop_and_continue(argv[2], IS("stop-twice"));
    else FAIL("there is no case %s", argv[1]);
    SAME("", next_line(300));
    fclose(fopen("done", "w"));
    CHECK(waitpid(wrapper, &status, 0) == wrapper && status == 0);
    SAY("ok 0/1");
    return 0;
}
