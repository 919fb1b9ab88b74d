/* mpi_jobs MODE: MPI jobs that meet other jobs.
 *   family            spawns three children, then two programs that stay connected; one child spawns in turn
 *   spawn COMMAND     spawns that, which is told to abort
 *   accept COUNT      writes a port into the file `port`, and takes that many jobs in turn
 *   connect           joins the job of that port */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (strcmp(argv[1], name) == 0)

static int rank;

/* Every rank of both sides talks to every other. */
static void count_all(const char *what, MPI_Comm other)
{
    MPI_Comm both;
    int size, own, numbers[64], found[64];
    MPI_Intercomm_merge(other, 0, &both);
    MPI_Comm_size(both, &size);
    MPI_Comm_rank(both, &own);
    for (int peer = 0; peer < size; peer++) numbers[peer] = 100 * own + peer;
    MPI_Alltoall(numbers, 1, MPI_INT, found, 1, MPI_INT, both);
    for (int peer = 0; peer < size; peer++) if (found[peer] != 100 * peer + own) MPI_Abort(both, 99);
    printf("%s: %d ranks\n", what, size);
    MPI_Comm_free(&both);
}

static void spawn(char *program, char *mode, int count, MPI_Comm parents)
{
    MPI_Comm children;
    char *arguments[] = {mode, NULL};
    MPI_Comm_spawn(program, arguments, count, MPI_INFO_NULL, 0, parents, &children, MPI_ERRCODES_IGNORE);
    count_all(mode, children);
    MPI_Comm_disconnect(&children);
}

static void spawn_two_programs(char *program)
{
    MPI_Comm children;
    MPI_Info infos[2] = {MPI_INFO_NULL};
    char *first[] = {"program", "a b", NULL}, *second[] = {"program", "$c", NULL};
    MPI_Info_create(&infos[1]);
    MPI_Info_set(infos[1], "wdir", "/usr");
    MPI_Comm_spawn_multiple(2, (char *[]){program, program}, (char **[]){first, second}, (int[]){1, 1}, infos, 0,
                            MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    count_all("program", children);
}

static void describe_program(const char *argument)
{
    int *appnum, found;
    char folder[4096];
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
    printf("program %d got '%s' in %s\n", found ? *appnum : -1, argument, getcwd(folder, sizeof folder));
}

static void accept_jobs(int count)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        if (symlink(port, "port") != 0) MPI_Abort(MPI_COMM_WORLD, 99);
        /* So that all are waiting. */
        sleep(1);
    }
    while (count--) {
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
        count_all("accept", other);
        MPI_Comm_disconnect(&other);
    }
}

static void connect_to_job(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;
    while (readlink("port", port, sizeof port - 1) < 0) usleep(20000);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    count_all("connect", other);
    MPI_Comm_disconnect(&other);
}

int main(int argc, char **argv)
{
    MPI_Comm parent;
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&parent);
    if (IS("abort")) MPI_Abort(MPI_COMM_WORLD, 42);
    if (parent != MPI_COMM_NULL) count_all(argv[1], parent);
    if (IS("family")) spawn(argv[0], "child", 3, MPI_COMM_WORLD), spawn_two_programs(argv[0]);
    if (IS("child") && rank == 2) spawn(argv[0], "grandchild", 1, MPI_COMM_SELF);
    if (IS("child") || IS("grandchild")) MPI_Comm_disconnect(&parent);
    if (IS("program")) describe_program(argv[2]);
    if (IS("spawn")) spawn(argv[2], "abort", 1, MPI_COMM_WORLD);
    if (IS("accept")) accept_jobs(atoi(argv[2]));
    if (IS("connect")) connect_to_job();
    return MPI_Finalize();
}
