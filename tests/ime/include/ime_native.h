/* The header of our stand-in for DDN's IME client. It has the calls and fields that Open MPI and
 * fio use, in a layout of our own: the driver must not depend on it. */
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#define IME_IOV_MAX 300

struct ime_aiocb {
    intptr_t user_context;
    void (*complete_cb)(struct ime_aiocb *block, int error, ssize_t bytes);
    char unknown[100]; /* must be zero */
    uint32_t flags;
    off_t file_offset;
    int iovcnt;
    int fd;
    const struct iovec *iov;
};

void ime_native_init(void);
int ime_native_finalize(void);
int ime_native_open(const char *path, int flags, mode_t mode);
int ime_native_close(int fd);
int ime_native_fsync(int fd);
int ime_native_aio_read(struct ime_aiocb *block);
int ime_native_aio_write(struct ime_aiocb *block);
