/* The few calls of DDN's IME that the driver makes. Only the site's own header knows the layout of
 * a request and the types of the calls, so they stay on this side. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <unistd.h>

#include <ime_native.h>

typedef void Answer(void *context, int error, ssize_t bytes);

struct request {
    struct ime_aiocb block; /* first, so that the callback's pointer is one to the whole */
    Answer *answer;
};

static pid_t starter;

/* A forked child inherits this handler, and none of IME's threads. */
static void finish(void)
{
    if (getpid() == starter)
        ime_native_finalize();
}

static void completed(struct ime_aiocb *block, int error, ssize_t bytes)
{
    ((struct request *)block)->answer((void *)block->user_context, error, bytes);
}

void rdmem_ime_start(void)
{
    starter = getpid();
    ime_native_init();
    atexit(finish);
}

int rdmem_ime_open(const char *path, int flags) { return ime_native_open(path, flags, 0666); }
int rdmem_ime_close(int fd) { return ime_native_close(fd); }
int rdmem_ime_sync(int fd) { return ime_native_fsync(fd); }
size_t rdmem_ime_request_bytes(void) { return sizeof(struct request); }

/* Returns 0 if `answer` will be called, or has been, and otherwise an errno. */
int rdmem_ime_submit(struct request *request, int is_write, int fd, struct iovec *segments, int count,
                     int64_t offset, Answer *answer, void *context)
{
    memset(request, 0, sizeof *request);
    request->answer = answer;
    request->block.fd = fd;
    request->block.iov = segments;
#ifdef IME_IOV_MAX
    /* The transfer is then short, and the queue offers the rest again. */
    if (count > IME_IOV_MAX)
        count = IME_IOV_MAX;
#endif
    request->block.iovcnt = count;
    request->block.file_offset = offset;
    request->block.complete_cb = completed;
    request->block.user_context = (intptr_t)context;
    errno = 0;
    if ((is_write ? ime_native_aio_write(&request->block) : ime_native_aio_read(&request->block)) >= 0)
        return 0;
    return errno ? errno : EIO;
}
