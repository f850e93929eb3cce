/* The workloads; docs/performance.md defines them in words.
 *
 * A peer file defines one of POOL, HEAP, CACHE or SHM, includes this header
 * first, and implements the hooks that its section declares below.
 * The program takes two CPU numbers and prints "workload value unit" lines. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define WARM_NS 50e6
#define TIMED_NS 200e6
#define BATCH 4096 /* operations between two readings of the clock */
#define ALONE _Alignas(128) /* starts its own pair of cache lines */

#define CHECK(ok)                                                       \
    do {                                                                \
        if (__builtin_expect(!(ok), 0)) {                               \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #ok); \
            _exit(1);                                                   \
        }                                                               \
    } while (0)

/* The compiler must produce p, and assume that all memory is read and written. */
static inline void keep(const void *p) { __asm__ volatile("" : : "r"(p) : "memory"); }

static int cpus[2];

static inline void pin(int thread)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus[thread], &set);
    CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

static inline double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static inline uint64_t splitmix64(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* The high half of r, scaled to [0, n). */
static inline uint32_t below(uint64_t r, uint32_t n) { return (r >> 32) * n >> 32; }

static inline void *map(size_t size, int flags)
{
    void *p = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(p != MAP_FAILED);
    return p;
}

static inline void report(const char *workload, double value, const char *unit)
{
    printf("%s\t%f\t%s\n", workload, value, unit);
}

/* Does some operations as thread 0 or 1 and says how many. */
typedef int batch_fn(int thread);

static inline double repeat(batch_fn *batch, int thread, double duration)
{
    double start = now(), elapsed;
    uint64_t ops = 0;
    do
        ops += batch(thread);
    while ((elapsed = now() - start) < duration);
    return elapsed / ops;
}

/* Nanoseconds per operation on the calling thread. */
static inline double measure(batch_fn *batch)
{
    repeat(batch, 0, WARM_NS);
    return repeat(batch, 0, TIMED_NS);
}

struct twin {
    batch_fn *batch;
    pthread_barrier_t *start;
    int thread;
    double ns;
};

static inline void *twin_main(void *arg)
{
    struct twin *t = arg;
    pin(t->thread);
    repeat(t->batch, t->thread, WARM_NS);
    pthread_barrier_wait(t->start);
    t->ns = repeat(t->batch, t->thread, TIMED_NS);
    return NULL;
}

/* The same on two threads at once: the harmonic mean, so that a lock which
 * starves one thread is judged by the work that both did. */
static inline double measure_two(batch_fn *batch)
{
    pthread_barrier_t start;
    pthread_t other;
    struct twin a = {batch, &start, 0, 0}, b = {batch, &start, 1, 0};
    CHECK(pthread_barrier_init(&start, NULL, 2) == 0);
    CHECK(pthread_create(&other, NULL, twin_main, &b) == 0);
    twin_main(&a);
    CHECK(pthread_join(other, NULL) == 0);
    pthread_barrier_destroy(&start);
    return 2 / (1 / a.ns + 1 / b.ns);
}

#if defined POOL /* ---------------------------------------------------------- */

#define BLOCK_SIZE 4096
#define BLOCK_COUNT 4096

static bool pool_init(void); /* says whether two threads may share the pool */
static inline void *pool_alloc(int thread);
static inline void pool_free(int thread, void *block);

enum { BURST = 64, RING = 1024 };

static struct {
    ALONE atomic_size_t head;
    ALONE atomic_size_t tail;
    ALONE atomic_bool closed;
    ALONE void *slot[RING];
} ring;

static inline void *take(int thread)
{
    void *block = pool_alloc(thread);
    CHECK(block);
    keep(block);
    return block;
}

static inline void give(int thread, void *block)
{
    pool_free(thread, block);
    keep(NULL);
}

static int pair(int thread)
{
    for (int i = 0; i < BATCH; i++)
        give(thread, take(thread));
    return BATCH;
}

static int burst(int thread)
{
    void *held[BURST];
    for (int i = 0; i < BATCH; i += BURST) {
        for (int k = 0; k < BURST; k++)
            held[k] = take(thread);
        for (int k = 0; k < BURST; k++)
            give(thread, held[k]);
    }
    return BATCH;
}

static int produce(int thread)
{
    size_t head = atomic_load_explicit(&ring.head, memory_order_relaxed);
    for (int i = 0; i < BATCH; i += BURST) {
        while (head - atomic_load_explicit(&ring.tail, memory_order_acquire) == RING) {}
        for (int k = 0; k < BURST; k++)
            ring.slot[head++ % RING] = take(thread);
        atomic_store_explicit(&ring.head, head, memory_order_release);
    }
    return BATCH;
}

static void *consume(void *unused)
{
    pin(1);
    for (size_t tail = 0;;) {
        while (atomic_load_explicit(&ring.head, memory_order_acquire) == tail)
            if (ring.closed && ring.head == tail)
                return unused;
        for (int k = 0; k < BURST; k++)
            give(1, ring.slot[tail++ % RING]);
        atomic_store_explicit(&ring.tail, tail, memory_order_release);
    }
}

static void workloads(void)
{
    bool shareable = pool_init();
    report("pair", measure(pair), "ns");
    report("burst", measure(burst), "ns");
    if (!shareable)
        return;
    report("pair-2t", measure_two(pair), "ns");

    pthread_t consumer;
    CHECK(pthread_create(&consumer, NULL, consume, NULL) == 0);
    report("cross", measure(produce), "ns");
    ring.closed = true;
    CHECK(pthread_join(consumer, NULL) == 0);
}

#elif defined HEAP /* -------------------------------------------------------- */

#include <math.h>

static void heap_init(void);
static inline void *heap_alloc(size_t size);
static inline void heap_free(void *block);

enum { LIVE = 10000, SIZES = 4096, AGEING_BATCHES = 128 };

static void *live[LIVE];
static uint32_t sizes[SIZES];
static uint64_t seed = 1;

static inline void *take(uint64_t r)
{
    void *block = heap_alloc(sizes[r % SIZES]);
    CHECK(block);
    keep(block);
    return block;
}

static int churn(int thread)
{
    (void)thread;
    for (int i = 0; i < BATCH; i++) {
        uint64_t r = splitmix64(&seed);
        void **slot = &live[below(r, LIVE)];
        heap_free(*slot);
        *slot = take(r);
    }
    return BATCH;
}

static void workloads(void)
{
    heap_init();
    for (int k = 0; k < SIZES; k++)
        sizes[k] = lround(exp2(6 + 14.0 * k / (SIZES - 1)));
    for (int i = 0; i < LIVE; i++)
        live[i] = take(splitmix64(&seed));
    for (int i = 0; i < AGEING_BATCHES; i++)
        churn(0);
    report("churn", measure(churn), "ns");
}

#elif defined CACHE /* ------------------------------------------------------- */

static void cache_init(void);
static inline void *cache_get(void *address, size_t length); /* returns a handle */
static inline void cache_put(void *handle);
static size_t cache_misses(void); /* registrations so far */

enum { REGION = 4096, STRIDE = 8192, MOST = 100000 };

static char *base;
static uint32_t regions;
static struct {
    ALONE uint64_t state;
} seeds[2];

static inline void get_put(size_t region)
{
    void *handle = cache_get(base + region * STRIDE, REGION);
    keep(handle);
    cache_put(handle);
}

static int hit(int thread)
{
    for (int i = 0; i < BATCH; i++)
        get_put(below(splitmix64(&seeds[thread].state), regions));
    return BATCH;
}

static void workloads(void)
{
    static const struct {
        uint32_t regions;
        const char *one, *two;
    } steps[] = {
        {1, "hit-1", "hit-1-2t"},
        {1000, "hit-1k", "hit-1k-2t"},
        {MOST, "hit-100k", "hit-100k-2t"},
    };
    cache_init();
    base = map((size_t)MOST * STRIDE, MAP_PRIVATE | MAP_NORESERVE);
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        while (regions < steps[i].regions)
            get_put(regions++);
        seeds[0].state = 1;
        seeds[1].state = 2;
        report(steps[i].one, measure(hit), "ns");
        report(steps[i].two, measure_two(hit), "ns");
        CHECK(cache_misses() == regions);
    }
}

#elif defined SHM /* --------------------------------------------------------- */

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define WINDOW (1 << 20)

static void shm_init(void);        /* before the fork */
static void *shm_attach(int rank); /* after it: returns this process's zeroed window */
/* To and from the start of the other process's window; complete on return. */
static inline void shm_put(const void *from, size_t length);
static inline void shm_get(void *to, size_t length);

enum { COPIES = 16 };

static _Atomic uint64_t *inbox;
static uint64_t serial;
static char *buffer;

static inline void put_word(uint64_t word)
{
    shm_put(&word, sizeof word);
    keep(NULL);
}

static int ping(int thread)
{
    (void)thread;
    for (int i = 0; i < BATCH; i += 2) {
        put_word(++serial);
        while (atomic_load_explicit(inbox, memory_order_acquire) != serial) {}
    }
    return BATCH;
}

static void pong(void)
{
    for (uint64_t word; serial != UINT64_MAX; put_word(serial = word))
        while ((word = atomic_load_explicit(inbox, memory_order_acquire)) == serial) {}
}

static int put_small(int thread)
{
    (void)thread;
    for (int i = 0; i < BATCH; i++)
        put_word(i);
    return BATCH;
}

static int put_large(int thread)
{
    (void)thread;
    for (int i = 0; i < COPIES; i++) {
        shm_put(buffer, WINDOW);
        keep(buffer);
    }
    return COPIES;
}

static int get_large(int thread)
{
    (void)thread;
    for (int i = 0; i < COPIES; i++) {
        shm_get(buffer, WINDOW);
        keep(buffer);
    }
    return COPIES;
}

static void child_died(int signo) { CHECK(signo != SIGCHLD); }

static void workloads(void)
{
    shm_init();
    signal(SIGCHLD, child_died);
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
        pin(1);
        inbox = shm_attach(1);
        pong();
        for (;;)
            pause();
    }
    inbox = shm_attach(0);
    buffer = memset(map(WINDOW, MAP_PRIVATE), 0x5a, WINDOW);

    report("put-8-latency", measure(ping), "ns");
    put_word(UINT64_MAX);
    while (*inbox != UINT64_MAX) {}
    report("put-8-rate", 1e3 / measure(put_small), "M/s");
    report("put-1m", WINDOW / measure(put_large), "GB/s");
    memset(buffer, 0, WINDOW);
    report("get-1m", WINDOW / measure(get_large), "GB/s");
    for (int i = 0; i < WINDOW; i++)
        CHECK(buffer[i] == 0x5a);

    signal(SIGCHLD, SIG_DFL);
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

#else
#error "define POOL, HEAP, CACHE or SHM"
#endif

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    cpus[0] = atoi(argv[1]);
    cpus[1] = atoi(argv[2]);
    pin(0);
    workloads();
    return 0;
}
