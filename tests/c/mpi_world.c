/* mpi_world MODE: uses the parts of MPI that depend on the launcher. Each rank ends with `ok RANK/SIZE`. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size;

static void check(int holds, const char *claim)
{
    if (holds) return;
    fprintf(stderr, "FAILED on rank %d: %s\n", rank, claim);
    MPI_Abort(MPI_COMM_WORLD, 99);
}

static int sum_of(int number, MPI_Comm comm)
{
    int sum;
    MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void appnum(void)
{
    int *number, is_set;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &is_set);
    printf("rank %d has appnum %d\n", rank, is_set ? *number : -1);
}

static void window(void)
{
    MPI_Comm node;
    MPI_Win window;
    MPI_Aint length;
    int *mine, *firsts, unit, first = rank;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Win_allocate_shared(sizeof *mine, sizeof *mine, MPI_INFO_NULL, node, &mine, &window);
    *mine = rank;
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, 0, &length, &unit, &firsts);
    MPI_Bcast(&first, 1, MPI_INT, 0, node);
    check(*firsts == first, "the window is shared");
    printf("rank %d is with rank %d\n", rank, first);
    MPI_Win_free(&window);
}

static void spawn(char *program, MPI_Comm parent)
{
    MPI_Comm other = parent, both;
    char *arguments[] = {"spawn", NULL};
    if (parent == MPI_COMM_NULL)
        MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(other, 0, &both);
    printf("%d in both jobs\n", sum_of(1, both));
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&other);
}

#ifdef MPI_SESSION_NULL
static MPI_Comm comm_of(MPI_Group group, const char *tag)
{
    MPI_Comm comm;
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    return comm;
}

/* Without MPI_Init: the world, and then its even and its odd ranks. */
static int session(void)
{
    MPI_Session session;
    MPI_Group world, half;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_rank(world, &rank);
    MPI_Group_size(world, &size);
    int range[1][3] = {{rank % 2, size - 1, 2}};
    MPI_Group_range_incl(world, 1, range, &half);
    MPI_Comm all = comm_of(world, "all"), some = comm_of(half, rank % 2 ? "odd" : "even");
    const int is_right = sum_of(1, all) == size && sum_of(1, some) == (size + 1 - rank % 2) / 2;
    printf("%s %d/%d\n", is_right ? "ok" : "FAILED", rank, size);
    MPI_Comm_free(&some);
    MPI_Comm_free(&all);
    MPI_Group_free(&half);
    MPI_Group_free(&world);
    return MPI_Session_finalize(&session);
}
#endif

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    MPI_Comm parent;
    setvbuf(stdout, NULL, _IOLBF, 0);
#ifdef MPI_SESSION_NULL
    if (!strcmp(mode, "session")) return session();
#endif
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&parent);
    if (!strcmp(mode, "appnum")) appnum();
    else if (!strcmp(mode, "window")) window();
    else if (!strcmp(mode, "spawn")) spawn(argv[0], parent);
    else if (!strcmp(mode, "shell")) check(rank > 0 || system(argv[2]) == 0, "the command succeeds");
    else check(0, "the mode is known");
    check(sum_of(1, MPI_COMM_WORLD) == size, "every rank is counted");
    if (parent == MPI_COMM_NULL) printf("ok %d/%d\n", rank, size);
    return MPI_Finalize();
}
