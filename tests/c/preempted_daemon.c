/* Preloaded into Open MPI 5's daemon. Its main thread pauses whenever it has woken PMIx's, as on a busy node. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

void event_active(void *event, int what, short calls)
{
    ((__typeof__(event_active) *)dlsym(RTLD_NEXT, "event_active"))(event, what, calls);
    if (strcmp(program_invocation_short_name, "prted") == 0 && gettid() == getpid()) usleep(20000);
}
