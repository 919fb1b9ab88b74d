/* mpi_features NAME...: what MPI programs ask of a launcher besides starting them. Needs three ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                      \
    do {                                                                      \
        if (!(condition)) {                                                   \
            fprintf(stderr, "FAILED on line %d: %s\n", __LINE__, #condition); \
            exit(99);                                                         \
        }                                                                     \
    } while (0)

static int rank, size;

static int sum(int value, MPI_Comm comm)
{
    int total;
    MPI_Allreduce(&value, &total, 1, MPI_INT, MPI_SUM, comm);
    return total;
}

static void passed(const char *feature)
{
    printf("%s ok %d/%d\n", feature, rank, size);
    fflush(stdout);
}

/* Before MPI_Init. For a subset, rank 1 never makes a communicator. */
static MPI_Session open_session(int is_subset)
{
    MPI_Session session;
    MPI_Group world, group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_rank(world, &rank);
    MPI_Group_size(world, &size);
    MPI_Group_excl(world, is_subset, (int[]){1}, &group);
    if (!is_subset || rank != 1) {
        MPI_Comm_create_from_group(group, "a tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        CHECK(sum(rank, comm) == size * (size - 1) / 2 - is_subset);
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    passed(is_subset ? "subset" : "session");
    return session;
}

static void names(void)
{
    char port[MPI_MAX_PORT_NAME] = "", found[MPI_MAX_PORT_NAME];
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("ocean", MPI_INFO_NULL, port);
    }
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Lookup_name("ocean", MPI_INFO_NULL, found);
    CHECK(strcmp(port, found) == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Unpublish_name("ocean", MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
}

/* Each of the two children gives the number that is its argument. */
static void spawn(char *program, int is_multiple)
{
    char *first[] = {"10", NULL}, *second[] = {"200", NULL};
    MPI_Comm children;
    if (is_multiple) {
        MPI_Comm_spawn_multiple(2, (char *[]){program, program}, (char **[]){first, second}, (int[]){1, 1},
                                (MPI_Info[]){MPI_INFO_NULL, MPI_INFO_NULL}, 0, MPI_COMM_WORLD, &children,
                                MPI_ERRCODES_IGNORE);
    } else {
        MPI_Comm_spawn(program, first, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    }
    CHECK(sum(1, children) == (is_multiple ? 210 : 20));
    MPI_Comm_disconnect(&children);
}

static void mpmd(void)
{
    int *appnum, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
    CHECK(sum(rank, MPI_COMM_WORLD) == size * (size - 1) / 2);
    printf("rank %d is in program %d\n", rank, found ? *appnum : -1);
}

int main(int argc, char **argv)
{
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Comm parent;
    CHECK(argc > 1);
    if (strcmp(argv[1], "subset") == 0) {
        session = open_session(1);
        return MPI_Session_finalize(&session);
    }
    if (strcmp(argv[1], "session") == 0) session = open_session(0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        CHECK(size == 2 && sum(atoi(argv[1]), parent) == 3);
        MPI_Comm_disconnect(&parent);
        return MPI_Finalize();
    }
    for (int i = session == MPI_SESSION_NULL ? 1 : 2; i < argc; i++) {
        if (strcmp(argv[i], "names") == 0) names();
        else if (strcmp(argv[i], "spawn") == 0) spawn(argv[0], 0);
        else if (strcmp(argv[i], "spawn-multiple") == 0) spawn(argv[0], 1);
        else if (strcmp(argv[i], "mpmd") == 0) mpmd();
        else CHECK(!"a known feature");
        passed(argv[i]);
    }
    if (session != MPI_SESSION_NULL) MPI_Session_finalize(&session);
    return MPI_Finalize();
}
