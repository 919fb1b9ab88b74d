/* Prints when this rank's MPI_Init returned, in nanoseconds since 1970. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

int main(int argc, char **argv)
{
    struct timespec time;
    int size;
    MPI_Init(&argc, &argv);
    clock_gettime(CLOCK_REALTIME, &time);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%ld%09ld of %d\n", (long)time.tv_sec, time.tv_nsec, size);
    return MPI_Finalize();
}
