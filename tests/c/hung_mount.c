/* hung_mount FOLDER lookup|fault: mounts a file system that stops answering, as a lost file server does, and
 * hangs in open(): on a file of it, or in a page fault for a path that is mapped from one. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static void reply(int device, const struct fuse_in_header *request, int error, void *body, size_t length)
{
    struct fuse_out_header header = {sizeof header + length, -error, request->unique};
    struct iovec parts[] = {{&header, sizeof header}, {body, length}};
    if (writev(device, parts, 2) < 0)
        _exit(1);
}

/* Has one file, "mapped". Reading it, and looking up any other, get no answer. */
static void serve(int device)
{
    static union {
        struct fuse_in_header header;
        char bytes[1 << 16];
    } request;
    struct fuse_init_out init = {.major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION, .max_write = 4096};
    struct fuse_entry_out file = {.nodeid = 2, .attr_valid = 600, .attr = {.ino = 2, .size = 4096, .mode = S_IFREG | 0444}};
    struct fuse_open_out opened = {0};

    while (read(device, &request, sizeof request) > 0) {
        const struct fuse_in_header *header = &request.header;
        if (header->opcode == FUSE_INIT)
            reply(device, header, 0, &init, sizeof init);
        else if (header->opcode == FUSE_LOOKUP && !strcmp(request.bytes + sizeof *header, "mapped"))
            reply(device, header, 0, &file, sizeof file);
        else if (header->opcode == FUSE_OPEN)
            reply(device, header, 0, &opened, sizeof opened);
        else if (header->opcode == FUSE_ACCESS || header->opcode == FUSE_FLUSH)
            reply(device, header, ENOSYS, NULL, 0);
    }
}

int main(int argc, char **argv)
{
    char options[100];
    int device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    /* In a namespace of its own, so that nobody else comes across it. */
    if (argc != 3 || unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0
        || mount("hung", argv[1], "fuse", 0, options) < 0) {
        perror("hung_mount");
        return 1;
    }
    if (fork() == 0) {
        /* Its end fails every request, and so frees whoever waits. */
        alarm(60);
        serve(device);
        return 0;
    }
    close(device);
    if (chdir(argv[1]) < 0)
        return 1;
    if (!strcmp(argv[2], "lookup"))
        return open("mesh.dat", O_RDONLY);
    return open(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open("mapped", O_RDONLY), 0), O_RDONLY);
}
