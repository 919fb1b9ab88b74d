/* ulfm RANK...: those ranks are killed, and the others go on together, by Open MPI's fault tolerance. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, size, dead, sum;
    MPI_Comm survivors;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int index = 1; index < argc; index++) if (rank == atoi(argv[index])) usleep(100000), raise(SIGKILL);
    /* Nothing is sent, so only the launcher's word can end these. */
    for (int index = 1; index < argc; index++)
        if (MPI_Recv(&dead, 1, MPI_INT, atoi(argv[index]), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS) return 99;
    MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
    MPI_Comm_size(survivors, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, survivors);
    MPI_Finalize();
    usleep(300000);
    printf("%d survive, with sum %d\n", size, sum);
    return 0;
}
