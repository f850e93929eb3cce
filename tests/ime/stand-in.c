/* A stand-in for DDN's IME client that does real I/O: `ime:PATH` is the file PATH.
 *
 * By turns it refuses a request, interrupts it, shortens it, and answers before the call returns.
 * Otherwise a new thread does it, so answers come in any order. It aborts on a broken rule. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ime_native.h"

/* Our descriptors are not the kernel's. */
enum { SHIFT = 1000000 };

struct job {
    struct ime_aiocb *block;
    int is_write;
    unsigned turn;
};

static atomic_uint starts, turns;
static pid_t starter;

void ime_native_init(void) { starts++; starter = getpid(); }
int ime_native_finalize(void) { return getpid() == starter ? 0 : (abort(), -1); }
int ime_native_close(int fd) { return close(fd - SHIFT); }
int ime_native_fsync(int fd) { return fsync(fd - SHIFT); }

int ime_native_open(const char *path, int flags, mode_t mode)
{
    if (starts != 1 || strncmp(path, "ime:", 4) != 0)
        abort();
    int fd = open(path + 4, flags | O_CLOEXEC, mode);
    return fd < 0 ? fd : fd + SHIFT;
}

static void *perform(void *argument)
{
    struct job job = *(struct job *)argument;
    struct ime_aiocb *block = job.block;
    struct iovec half = {block->iov[0].iov_base, (block->iov[0].iov_len + 1) / 2};
    int is_short = job.turn % 5 == 0;
    sigset_t all, before;
    free(argument);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = EINTR;
    ssize_t bytes = job.turn % 11 == 0 ? -1 : (job.is_write ? pwritev : preadv)(
        block->fd - SHIFT, is_short ? &half : block->iov, is_short ? 1 : block->iovcnt, block->file_offset);
    int error = bytes < 0 ? errno : 0;
    if (error == EFBIG) /* takes the signal that came with it */
        sigtimedwait(&all, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    block->complete_cb(block, error, bytes);
    return NULL;
}

static int submit(struct ime_aiocb *block, int is_write)
{
    if (block->flags || block->unknown[99] || block->iovcnt < 1 || block->iovcnt > IME_IOV_MAX)
        abort();
    struct job *job = malloc(sizeof *job);
    *job = (struct job){block, is_write, ++turns};
    pthread_t thread;
    if (job->turn % 3 != 0)
        return perform(job), 0;
    if (job->turn % 7 == 0 || pthread_create(&thread, NULL, perform, job) != 0)
        return free(job), errno = EAGAIN, -1;
    return pthread_detach(thread), 0;
}

int ime_native_aio_read(struct ime_aiocb *block) { return submit(block, 0); }
int ime_native_aio_write(struct ime_aiocb *block) { return submit(block, 1); }
