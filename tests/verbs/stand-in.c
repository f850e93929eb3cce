/* A libibverbs of our own, for what Soft-RoCE cannot show: odd devices, failing calls and counts.
 *
 * It moves real bytes, at once and within one process. Like mlx5, it frees a place in a send queue
 * only when a completion has been polled, and it uses keys again. It aborts on a broken rule.
 *
 * STAND_IN_DEVICES names the devices, with commas between. A name's start gives its nature:
 *   down     its port is down           holes  a GID table with gaps, RoCE v1 and link-local entries
 *   ipv6     no IPv4 GID                ib     InfiniBand
 *   cramped  no inline data, messages of 64 KiB, and atomics that answer in swapped bytes
 *   tiny     registers 2 MiB at most    null   drops writes unseen, for counting instructions
 *   denied   cannot be opened           locked has room for a page, and one peer's completions
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_query_port
#define MOST 4096
#define REQUIRE(rule) ((rule) ? (void)0 : (fprintf(stderr, "stand-in: not %s\n", #rule), abort()))
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)

/* Tests read and set these while no other thread is in here. */
struct {
    long doorbells, requests, signalled, inlined, registrations, objects;
    long calls_until_failure; /* the call that brings this to zero fails */
    long is_holding;          /* while set, a poll finds nothing */
    long mtu, timeout, retries, service_level, traffic_class, gid_index, is_global; /* the last path's */
} stand_in;

struct region {
    struct ibv_mr mr;
    uint64_t iova;
    unsigned access;
    bool is_dma_buf;
};

struct queue {
    struct ibv_cq cq;
    struct entry {
        struct ibv_wc wc;
        unsigned sends_done; /* zero unless it frees places */
    } *entries;
    unsigned first, count, events, unacknowledged;
    bool is_armed;
};

struct pair {
    struct ibv_qp qp;
    struct ibv_qp_cap cap;
    struct ibv_qp_attr attr;
    unsigned sends, sends_done, first_receive, receives;
    bool is_null;
    struct {
        uint64_t id;
        struct ibv_sge sge;
    } posted[MOST];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device devices[16];
static void *regions[MOST], *pairs[MOST], *queues[MOST];
static unsigned next_pair;

static void unlock(int *held) { pthread_mutex_unlock(&lock); }
static bool is(struct ibv_context *c, const char *nature) { return strstr(c->device->name, nature) == c->device->name; }
static bool fails(void) { return stand_in.calls_until_failure > 0 && --stand_in.calls_until_failure == 0; }

static void *make(size_t bytes)
{
    if (fails())
        return errno = ENOMEM, NULL;
    stand_in.objects++;
    return calloc(1, bytes);
}

static int end(void *object)
{
    stand_in.objects--;
    free(object);
    return 0;
}

/* Enters an object in the first free place of a table from `from` on, and gives that place. */
static unsigned enter(void **table, unsigned from, void *object)
{
    unsigned place = from % MOST;
    while (place == 0 || table[place])
        place = (place + 1) % MOST;
    table[place] = object;
    return place;
}

/* ---- Completions */

static void complete(struct ibv_cq *cq, struct ibv_wc wc, unsigned sends_done)
{
    struct queue *q = (struct queue *)cq;
    REQUIRE(q->count < (unsigned)cq->cqe);
    q->entries[(q->first + q->count++) % cq->cqe] = (struct entry){wc, sends_done};
    if (q->is_armed && cq->channel) {
        q->is_armed = false;
        q->events++;
        REQUIRE(eventfd_write(cq->channel->fd, 1) == 0);
    }
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
    LOCKED;
    struct queue *q = (struct queue *)cq;
    int got = 0;
    for (; got < most && q->count > 0 && !stand_in.is_holding; q->count--) {
        struct entry *entry = &q->entries[q->first];
        q->first = (q->first + 1) % cq->cqe;
        struct pair *p = pairs[entry->wc.qp_num];
        if (p && entry->sends_done)
            p->sends_done = entry->sends_done;
        wc[got++] = entry->wc;
    }
    return got;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    LOCKED;
    ((struct queue *)cq)->is_armed = true;
    return 0;
}

static void take_receive(struct pair *p, enum ibv_wc_status status, uint32_t bytes)
{
    uint64_t id = p->posted[p->first_receive].id;
    p->first_receive = (p->first_receive + 1) % MOST;
    p->receives--;
    complete(p->qp.recv_cq, (struct ibv_wc){.wr_id = id, .status = status, .byte_len = bytes, .qp_num = p->qp.qp_num}, 0);
}

static void break_pair(struct pair *p)
{
    p->qp.state = IBV_QPS_ERR;
    while (p->receives > 0)
        take_receive(p, IBV_WC_WR_FLUSH_ERR, 0);
}

/* ---- Work */

static char *find(struct pair *p, uint32_t key, uint64_t at, size_t bytes, unsigned access)
{
    struct region *r = key < MOST ? regions[key] : NULL;
    if (!r || r->mr.pd != p->qp.pd || (r->access & access) != access || at < r->iova ||
        bytes > r->mr.length || at - r->iova > r->mr.length - bytes)
        return NULL;
    return (char *)r->mr.addr + (at - r->iova);
}

static void deliver(struct pair *to, const char *bytes, uint32_t length, uint32_t header)
{
    struct ibv_sge sge = to->posted[to->first_receive].sge;
    char *into = find(to, sge.lkey, sge.addr, sge.length, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(into && header + length <= sge.length);
    memcpy(into + header, bytes, length);
    take_receive(to, IBV_WC_SUCCESS, header + length);
}

static enum ibv_wc_status perform(struct pair *p, struct ibv_send_wr *wr)
{
    struct ibv_sge sge = *wr->sg_list;
    bool is_out = wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_SEND;
    bool is_inline = wr->send_flags & IBV_SEND_INLINE, is_cramped = is(p->qp.context, "cramped");
    REQUIRE(wr->num_sge == 1 && sge.length > 0 && sge.length <= (is_cramped ? 1u << 16 : 1u << 30));
    REQUIRE(!is_inline || (is_out && sge.length <= p->cap.max_inline_data));
    char *local = is_inline ? (char *)sge.addr : find(p, sge.lkey, sge.addr, sge.length, is_out ? 0 : IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(local);
    if (p->qp.qp_type == IBV_QPT_UD) {
        struct pair *to = pairs[wr->wr.ud.remote_qpn % MOST];
        if (to && to->qp.qp_type == IBV_QPT_UD && to->attr.qkey == wr->wr.ud.remote_qkey && to->receives > 0)
            deliver(to, local, sge.length, 40);
        return IBV_WC_SUCCESS;
    }
    struct pair *to = pairs[p->attr.dest_qp_num % MOST];
    if (!to || to->qp.state != IBV_QPS_RTS || to->attr.dest_qp_num != p->qp.qp_num)
        return IBV_WC_RETRY_EXC_ERR;
    REQUIRE(to->attr.path_mtu == p->attr.path_mtu && to->attr.rq_psn == p->attr.sq_psn);
    REQUIRE(p->attr.max_rd_atomic > 0 && p->attr.max_rd_atomic <= to->attr.max_dest_rd_atomic);
    if (wr->opcode == IBV_WR_SEND) {
        REQUIRE(to->receives > 0);
        deliver(to, local, sge.length, 0);
        return IBV_WC_SUCCESS;
    }
    bool is_read = wr->opcode == IBV_WR_RDMA_READ, is_atomic = !is_out && !is_read;
    unsigned right = is_out ? IBV_ACCESS_REMOTE_WRITE : is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
    char *remote = find(to, is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, sge.length, right);
    if (!remote || !(to->attr.qp_access_flags & right))
        return break_pair(to), IBV_WC_REM_ACCESS_ERR;
    if (!is_atomic)
        return memmove(is_out ? remote : local, is_out ? local : remote, sge.length), IBV_WC_SUCCESS;
    uint64_t *word = (uint64_t *)remote, old = *word, operand = wr->wr.atomic.compare_add;
    *word = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? old + operand : old == operand ? wr->wr.atomic.swap : old;
    *(uint64_t *)local = is_cramped ? __builtin_bswap64(old) : old;
    return IBV_WC_SUCCESS;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    LOCKED;
    struct pair *p = (struct pair *)qp;
    REQUIRE(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR);
    for (stand_in.doorbells++; wr; wr = wr->next) {
        REQUIRE(p->sends - p->sends_done < p->cap.max_send_wr);
        if (fails())
            return *bad = wr, ENOMEM;
        p->sends++;
        stand_in.requests++;
        stand_in.signalled += !!(wr->send_flags & IBV_SEND_SIGNALED);
        stand_in.inlined += !!(wr->send_flags & IBV_SEND_INLINE);
        bool is_dropped = p->is_null && wr->opcode == IBV_WR_RDMA_WRITE;
        enum ibv_wc_status status = qp->state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : is_dropped ? IBV_WC_SUCCESS : perform(p, wr);
        /* The receives go first, so that the cause is not the first failure to be seen. */
        if (status != IBV_WC_SUCCESS)
            break_pair(p);
        if (status != IBV_WC_SUCCESS || wr->send_flags & IBV_SEND_SIGNALED)
            complete(qp->send_cq, (struct ibv_wc){.wr_id = wr->wr_id, .status = status, .qp_num = qp->qp_num}, p->sends);
    }
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    LOCKED;
    struct pair *p = (struct pair *)qp;
    for (; wr; wr = wr->next) {
        REQUIRE(qp->state != IBV_QPS_RESET && p->receives < p->cap.max_recv_wr);
        if (p->receives < 2 && fails()) /* the later ones would all fail alike */
            return *bad = wr, ENOMEM;
        unsigned place = (p->first_receive + p->receives++) % MOST;
        p->posted[place].id = wr->wr_id;
        p->posted[place].sge = *wr->sg_list;
    }
    if (qp->state == IBV_QPS_ERR)
        break_pair(p);
    return 0;
}

/* ---- Devices */

struct ibv_device **ibv_get_device_list(int *count)
{
    LOCKED;
    struct ibv_device **list = calloc(17, sizeof *list);
    char *names = strdup(getenv("STAND_IN_DEVICES") ?: "roce0,roce1"), *rest;
    int n = 0;
    for (char *name = strtok_r(names, ",", &rest); name && n < 16; name = strtok_r(NULL, ",", &rest)) {
        if (strcmp(devices[n].name, name) != 0)
            snprintf(devices[n].name, sizeof devices[n].name, "%s", name);
        list[n] = &devices[n];
        n++;
    }
    free(names);
    if (count)
        *count = n;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    LOCKED;
    if (strstr(device->name, "denied") == device->name)
        return errno = EPERM, NULL;
    struct ibv_context *c = make(sizeof *c);
    if (c)
        *c = (struct ibv_context){
            .device = device,
            .ops = {.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv}};
    return c;
}

int ibv_query_device(struct ibv_context *c, struct ibv_device_attr *attr)
{
    *attr = (struct ibv_device_attr){
        .max_mr_size = is(c, "tiny") ? 2 << 20 : UINT64_MAX,
        .max_cqe = 1000,
        .max_qp_rd_atom = is(c, "cramped") ? 1 : 16,
        .max_qp_init_rd_atom = 16,
        .atomic_cap = IBV_ATOMIC_HCA,
        .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *compat)
{
    struct ibv_port_attr *attr = (struct ibv_port_attr *)compat;
    attr->state = is(c, "down") ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    attr->active_mtu = IBV_MTU_4096;
    attr->gid_tbl_len = 1024;
    attr->max_msg_sz = is(c, "cramped") ? 1 << 16 : 1 << 30;
    attr->lid = is(c, "ib") ? 7 : 0;
    attr->link_layer = is(c, "ib") ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *c, uint32_t port, uint32_t index, struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    /* Even entries are RoCE v1, and odd ones v2. */
    static const char *plain[10] = {"fe80::1", "::ffff:192.0.2.1"}, *ib[10] = {"fe80::1", "fe80::"};
    static const char *ipv6[10] = {"fe80::1", "fe80::1", "2001:db8::1", "2001:db8::1"};
    static const char *holes[10] = {"fe80::1", "fe80::1", [5] = "::ffff:169.254.0.1", [8] = "::ffff:10.0.0.1", "::ffff:10.0.0.1"};
    const char **table = is(c, "ib") ? ib : is(c, "ipv6") ? ipv6 : is(c, "holes") ? holes : plain;
    if (index >= 10 || !table[index])
        return ENODATA;
    entry->gid_type = is(c, "ib") ? IBV_GID_TYPE_IB : index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    return inet_pton(AF_INET6, table[index], entry->gid.raw) != 1;
}

/* ---- Objects */

struct ibv_pd *ibv_alloc_pd(struct ibv_context *c)
{
    LOCKED;
    struct ibv_pd *pd = make(sizeof *pd);
    if (pd)
        pd->context = c;
    return pd;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *start, size_t bytes, uint64_t iova, unsigned access)
{
    LOCKED;
    REQUIRE((iova ^ (uintptr_t)start) % 4096 == 0 && !(is(pd->context, "tiny") && bytes > 2 << 20));
    REQUIRE(access & IBV_ACCESS_LOCAL_WRITE || !(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)));
    if (is(pd->context, "locked") && bytes > 4096)
        return errno = ENOMEM, NULL;
    struct region *r = make(sizeof *r);
    if (!r)
        return NULL;
    unsigned key = enter(regions, 0, r);
    *r = (struct region){{.context = pd->context, .pd = pd, .addr = start, .length = bytes, .lkey = key, .rkey = key}, iova, access, false};
    stand_in.registrations++;
    return &r->mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t bytes, uint64_t iova, unsigned access)
{
    return add_region(pd, start, bytes, iova, access);
}

/* Any file that can be mapped passes for a dma-buf. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access)
{
    char *start = mmap(NULL, offset % 4096 + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset - offset % 4096);
    struct ibv_mr *mr = start == MAP_FAILED ? NULL : add_region(pd, start + offset % 4096, bytes, iova, access);
    if (mr)
        ((struct region *)mr)->is_dma_buf = true;
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    LOCKED;
    size_t skipped = (uintptr_t)mr->addr % 4096;
    if (((struct region *)mr)->is_dma_buf)
        munmap((char *)mr->addr - skipped, skipped + mr->length);
    regions[mr->lkey] = NULL;
    return end(mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *c)
{
    LOCKED;
    struct ibv_comp_channel *channel = make(sizeof *channel);
    if (channel)
        *channel = (struct ibv_comp_channel){.context = c, .fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)};
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    LOCKED;
    close(channel->fd);
    return end(channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *c, int entries, void *context, struct ibv_comp_channel *channel, int vector)
{
    LOCKED;
    REQUIRE(entries <= 1000);
    if (is(c, "locked") && entries > 500)
        return errno = ENOMEM, NULL;
    struct queue *q = make(sizeof *q + entries * sizeof *q->entries);
    if (q)
        *q = (struct queue){{.context = c, .channel = channel, .cqe = entries, .handle = enter(queues, 0, q)}, .entries = (void *)(q + 1)};
    return (struct ibv_cq *)q;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    LOCKED;
    REQUIRE(((struct queue *)cq)->unacknowledged == 0);
    queues[cq->handle] = NULL;
    return end(cq);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
    eventfd_t one;
    if (eventfd_read(channel->fd, &one) != 0)
        return -1;
    LOCKED;
    for (unsigned place = 0; place < MOST; place++) {
        struct queue *q = queues[place];
        if (q && q->cq.channel == channel && q->events > 0)
            return q->events--, q->unacknowledged++, *cq = &q->cq, 0;
    }
    return -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    LOCKED;
    ((struct queue *)cq)->unacknowledged -= count;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wish)
{
    LOCKED;
    if (wish->cap.max_inline_data > (is(pd->context, "cramped") ? 0 : 64))
        return wish->cap.max_inline_data = 128, errno = EINVAL, NULL; /* a provider may round it first */
    struct pair *p = make(sizeof *p);
    if (!p)
        return NULL;
    next_pair = enter(pairs, next_pair + 1, p);
    p->qp = (struct ibv_qp){.context = pd->context, .pd = pd, .send_cq = wish->send_cq, .recv_cq = wish->recv_cq, .qp_num = next_pair, .qp_type = wish->qp_type};
    p->cap = wish->cap;
    p->is_null = is(pd->context, "null");
    return &p->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    LOCKED;
    struct pair *p = (struct pair *)qp;
    if (fails())
        return EINVAL;
    if (attr->qp_state == IBV_QPS_ERR)
        return break_pair(p), 0;
    REQUIRE(attr->qp_state == qp->state + 1);
    unsigned access = mask & IBV_QP_ACCESS_FLAGS ? attr->qp_access_flags : p->attr.qp_access_flags;
    qp->state = attr->qp_state;
    p->attr = *attr;
    p->attr.qp_access_flags = access;
    if (mask & IBV_QP_AV) {
        REQUIRE(attr->ah_attr.is_global || (is(qp->context, "ib") && attr->ah_attr.dlid == 7));
        stand_in.mtu = 128 << attr->path_mtu;
        stand_in.service_level = attr->ah_attr.sl;
        stand_in.traffic_class = attr->ah_attr.grh.traffic_class;
        stand_in.gid_index = attr->ah_attr.grh.sgid_index;
        stand_in.is_global = attr->ah_attr.is_global;
    }
    if (mask & IBV_QP_TIMEOUT) {
        stand_in.timeout = attr->timeout;
        stand_in.retries = attr->retry_cnt;
    }
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    LOCKED;
    pairs[qp->qp_num] = NULL;
    return end(qp);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    LOCKED;
    return make(sizeof(struct ibv_ah));
}

#define ENDS(function, type) int function(struct type *object) { LOCKED; return end(object); }
ENDS(ibv_destroy_ah, ibv_ah)
ENDS(ibv_dealloc_pd, ibv_pd)
ENDS(ibv_close_device, ibv_context)
